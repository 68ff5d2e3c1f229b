"""The frames on one topic of a ROS 1 bag, a ROS 2 folder or an MCAP file."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from streamgrid.cloud.files.bag_storage import (
    Messages,
    Topic,
    reporting_damage,
    storage_at,
    topics_of,
)
from streamgrid.cloud.files.on_demand import OnDemand
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.pointcloud2 import from_message
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_CLOUD = "sensor_msgs/msg/PointCloud2"
_STORES = {"ros1": Stores.ROS1_NOETIC, "cdr": Stores.ROS2_HUMBLE}


def read(path: Path, options: ReadOptions) -> Sequence[PointCloud]:
    storage = storage_at(path)
    topic = _choose(topics_of(storage), options.topic)
    return OnDemand(topic.count, partial(_cloud, Messages(storage, topic)))


def _choose(topics: Mapping[str, Topic], wanted: str | None) -> Topic:
    def listed(some: Sequence[Topic]) -> str:
        return ", ".join(f"{each.name} ({each.count:,} of {each.type})" for each in some) or "none"

    usable = [topic for topic in topics.values() if _holds_frames(topic)]
    if not usable:
        raise InputError(
            "it has no PointCloud2 messages, and no Velodyne or Ouster packets. Its topics: "
            f"{listed(list(topics.values()))}."
        )
    chosen = [each for each in usable if not wanted or each.name.strip("/") == wanted.strip("/")]
    if len(chosen) != 1:
        problem = f"no frames on {wanted!r}" if wanted else "frames on several topics"
        raise InputError(f"it has {problem}. Name one with --topic: {listed(usable)}.")
    return chosen[0]


def _holds_frames(topic: Topic) -> bool:
    return topic.encoding in _STORES and topic.type == _CLOUD


def _cloud(messages: Messages, index: int) -> PointCloud:
    message = _decoded(messages, index)[1]
    try:
        with np.errstate(all="ignore"):
            return from_message(message)
    except InputError as error:
        raise InputError(f"message {index} on {messages.topic.name}: {error}") from None


def _decoded(messages: Messages, index: int) -> tuple[int, Any]:
    """A message's time, and its fields as an object of a class that rosbags generates."""
    time, data = messages.at(index)
    types = _types(messages.topic.encoding)
    decode = types.deserialize_ros1 if messages.topic.encoding == "ros1" else types.deserialize_cdr
    with reporting_damage(messages.storage):
        return time, decode(data, messages.topic.type)


@cache
def _types(encoding: str) -> Typestore:
    return get_typestore(_STORES[encoding])
