"""The frames on one topic of a ROS 1 bag, a ROS 2 folder or an MCAP file."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from streamgrid.cloud.files.bag_storage import (
    Messages,
    Topic,
    reporting_damage,
    storage_at,
    topics_of,
)
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.pointcloud2 import from_message
from streamgrid.cloud.files.sensors import is_lidar_packet, turns_of
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.lidar.arrivals import Datagram
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_CLOUD = "sensor_msgs/msg/PointCloud2"
_VELODYNE = "velodyne_msgs/msg/VelodyneScan"
_OUSTER = [f"{name}/msg/PacketMsg" for name in ("ouster_ros", "ouster_msgs", "ouster_sensor_msgs")]
# Older ROS 2 bags do not define their own types.
_DEFINITIONS = {
    "velodyne_msgs/msg/VelodynePacket": "time stamp\nuint8[1206] data",
    _VELODYNE: "std_msgs/Header header\nVelodynePacket[] packets",
} | dict.fromkeys(_OUSTER, "uint8[] buf")
_STORES = {"ros1": Stores.ROS1_NOETIC, "cdr": Stores.ROS2_HUMBLE}


def read(path: Path, options: ReadOptions) -> Sequence[PointCloud]:
    storage = storage_at(path)
    topics = topics_of(storage)
    topic = _choose(topics, options.topic)
    messages = Messages(storage, topic)
    if topic.type == _CLOUD:
        return Lazy(range(topic.count), partial(_cloud, messages))
    if topic.type == _VELODYNE:
        scans = _VelodyneScans(messages)
        return turns_of(Lazy(range(scans.starts[-1]), scans.packet), path, options)
    # The driver publishes the metadata beside the packets, in the sensor's namespace.
    described = topics.get(re.sub("[^/]*$", "metadata", topic.name, count=1))
    is_text = described and described.type == "std_msgs/msg/String"
    metadata = _decoded(Messages(storage, described), 0)[1].data if described and is_text else None
    return turns_of(
        Lazy(range(topic.count), partial(_ouster_packet, messages)), path, options, metadata
    )


def _choose(topics: Mapping[str, Topic], wanted: str | None) -> Topic:
    def listed(some: Sequence[Topic]) -> str:
        return ", ".join(f"{each.name} ({each.count:,} of {each.type})" for each in some) or "none"

    usable = [topic for topic in topics.values() if _holds_frames(topic)]
    if not usable:
        raise InputError(
            "it has no PointCloud2 messages, and no Velodyne or Ouster packets. Its topics: "
            f"{listed(list(topics.values()))}."
        )
    if wanted:
        chosen = [each for each in usable if each.name.strip("/") == wanted.strip("/")]
    else:  # A driver publishes the same frames twice: as packets, and as clouds.
        chosen = [each for each in usable if each.type == _CLOUD] or usable
    if len(chosen) != 1:
        problem = f"no frames on {wanted!r}" if wanted else "frames on several topics"
        raise InputError(f"it has {problem}. Name one with --topic: {listed(usable)}.")
    return chosen[0]


def _holds_frames(topic: Topic) -> bool:
    is_ouster = topic.type in _OUSTER and "imu" not in topic.name.rpartition("/")[2]
    return topic.encoding in _STORES and (topic.type in (_CLOUD, _VELODYNE) or is_ouster)


def _cloud(messages: Messages, index: int) -> PointCloud:
    message = _decoded(messages, index)[1]
    try:
        with np.errstate(all="ignore"):
            return from_message(message)
    except InputError as error:
        raise InputError(f"message {index} on {messages.topic.name}: {error}") from None


def _ouster_packet(messages: Messages, index: int) -> Datagram:
    time, message = _decoded(messages, index)
    payload = message.buf.tobytes()
    # Older drivers publish their whole buffer, which has one byte to spare.
    return time, payload[:-1] if len(payload) % 2 and is_lidar_packet(payload[:-1]) else payload


class _VelodyneScans:
    """Numbers the packets through all messages. Each message has many, with their own times."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._last: tuple[int, list[Datagram]] = (-1, [])
        counts = (len(self._packets_of(scan)) for scan in range(messages.topic.count))
        self.starts = [0, *accumulate(counts)]

    def packet(self, index: int) -> Datagram:
        scan = bisect_right(self.starts, index) - 1
        return self._packets_of(scan)[index - self.starts[scan]]

    def _packets_of(self, scan: int) -> list[Datagram]:
        last, packets = self._last
        if scan != last:
            time, message = _decoded(self._messages, scan)
            packets = [
                (packet.stamp.sec * 10**9 + packet.stamp.nanosec or time, packet.data.tobytes())
                for packet in message.packets
            ]
            self._last = scan, packets
        return packets


def _decoded(messages: Messages, index: int) -> tuple[int, Any]:
    """A message's time, and its fields as an object of a class that rosbags generates."""
    time, data = messages.at(index)
    types = _types(messages.topic.encoding)
    decode = types.deserialize_ros1 if messages.topic.encoding == "ros1" else types.deserialize_cdr
    with reporting_damage(messages.storage):
        return time, decode(data, messages.topic.type)


@cache
def _types(encoding: str) -> Typestore:
    types = get_typestore(_STORES[encoding])
    for name, definition in _DEFINITIONS.items():
        types.register(get_types_from_msg(definition, name))
    return types
