"""The topics and serialised messages of a ROS 1 bag, a ROS 2 folder or an MCAP file."""

from __future__ import annotations

import os
import threading
from array import array
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Protocol

from mcap.reader import make_reader
from rosbags import rosbag1, rosbag2
from rosbags.typesys.msg import normalize_msgtype

from streamgrid.cloud.files.formats import is_recording
from streamgrid.cloud.files.paths import files_in
from streamgrid.errors import InputError

_LONGEST_SKIP = 64  # messages to read past, rather than open the file again
_RECENT = 4  # messages to keep, since two turns may share a packet

Message = tuple[int, bytes]
"""When it was recorded, in nanoseconds, and its bytes."""


@dataclass(frozen=True)
class Topic:
    """`type` is as in ROS 2, such as sensor_msgs/msg/PointCloud2; `encoding` is ros1 or cdr."""

    name: str
    type: str
    encoding: str
    count: int


class Storage(Protocol):
    @property
    def repair(self) -> str:
        """The command that saves what is left of a recording that was cut short."""

    def topics(self) -> Iterator[Topic]:
        """A topic comes once for each of its publishers and files."""

    def messages(self, topic: str, start: int) -> Iterator[Message]:
        """Those from the time `start` on, always in the same order."""


@dataclass(frozen=True)
class _Bag:
    path: Path
    reader: type[rosbag1.Reader] | type[rosbag2.Reader]
    encoding: str
    repair: str

    def topics(self) -> Iterator[Topic]:
        with self.reader(self.path) as bag:
            for each in bag.connections:
                yield Topic(each.topic, each.msgtype, self.encoding, each.msgcount)

    def messages(self, topic: str, start: int) -> Iterator[Message]:
        with self.reader(self.path) as bag:
            connections = [each for each in bag.connections if each.topic == topic]
            yield from ((time, data) for _, time, data in bag.messages(connections, start))


@dataclass(frozen=True)
class _Mcap:
    paths: Sequence[Path]
    repair: str = "mcap recover"

    def topics(self) -> Iterator[Topic]:
        for path in self.paths:
            with path.open("rb") as file:
                reader = make_reader(file)
                summary = reader.get_summary()
                if summary and summary.statistics and summary.channels and summary.schemas:
                    counts = summary.statistics.channel_message_counts
                    found = [
                        (summary.schemas.get(channel.schema_id), channel, counts.get(number, 0))
                        for number, channel in summary.channels.items()
                    ]
                else:  # a summary is optional
                    seen, counts = {}, Counter[int]()
                    for schema, channel, _ in reader.iter_messages(log_time_order=False):
                        seen[channel.id] = schema, channel
                        counts[channel.id] += 1
                    found = [(*seen[number], count) for number, count in counts.items()]
            for schema, channel, count in found:
                name = schema.name if schema else "no type"
                name = normalize_msgtype(name) if "/" in name else name
                yield Topic(channel.topic, name, channel.message_encoding, count)

    def messages(self, topic: str, start: int) -> Iterator[Message]:
        for path in self.paths:
            with path.open("rb") as file:
                reader = make_reader(file, validate_crcs=True)
                # Without an index, the library would hold the whole file in order to sort it.
                in_order = bool((summary := reader.get_summary()) and summary.chunk_indexes)
                found = reader.iter_messages([topic], starting_at=start, log_time_order=in_order)
                yield from ((message.log_time, message.data) for _, _, message in found)


def storage_at(path: Path) -> Storage:
    if path.suffix.lower() == ".mcap" and path.is_file():
        return _Mcap([path])
    if path.suffix.lower() == ".bag" and path.is_file():
        return _Bag(path, rosbag1.Reader, "ros1", "rosbag reindex")
    if path.is_file():
        if len(files_in(path.parent, [".db3"])) > 1 or not is_recording(path.parent):
            raise InputError(
                "a .db3 file is read as part of its ROS 2 bag. Give that folder; if it has no "
                "metadata.yaml, `ros2 bag reindex` makes one."
            )
        path = path.parent
    if parts := files_in(path, [".mcap"]):
        return _Mcap(parts)
    return _Bag(path, rosbag2.Reader, "cdr", "ros2 bag reindex")


@contextmanager
def reporting_damage(storage: Storage) -> Iterator[None]:
    """The libraries meet damage with errors of every kind, those of SQLite and zstd among them."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".")[:200] or type(error).__name__
        if "not supported" in cause:
            raise InputError(f"{cause}. Upgrade rosbags, or convert it to MCAP.") from error
        raise InputError(
            f"it is cut short or damaged ({cause}). Copy it again or, if the recording was "
            f"interrupted, run `{storage.repair}` on it."
        ) from error


def topics_of(storage: Storage) -> dict[str, Topic]:
    """The topics that have messages, by name."""
    topics: dict[str, Topic] = {}
    with reporting_damage(storage):
        for topic in storage.topics():
            earlier = topics[topic.name].count if topic.name in topics else 0
            topics[topic.name] = replace(topic, count=earlier + topic.count)
    return {name: topic for name, topic in sorted(topics.items()) if topic.count}


@dataclass
class _Cursor:
    """`following` gives the messages from number `index` on, and is right up to number `end`."""

    owner: Messages
    following: Iterator[Message]
    index: int
    end: int
    recent: deque[Message] = field(default_factory=lambda: deque(maxlen=_RECENT))
    process: int = field(default_factory=os.getpid)


# Only the topic last read stays open. A forked process or another thread opens it anew.
_open = threading.local()


class Messages:
    """One topic's messages by number. Reading them in order takes one pass over the file."""

    def __init__(self, storage: Storage, topic: Topic) -> None:
        self.storage, self.topic = storage, topic
        self._times = array("q")  # of the messages seen so far

    def at(self, index: int) -> Message:
        cursor, _open.cursor = getattr(_open, "cursor", None), None
        if cursor is None or not self._leads_to(cursor, index):
            cursor = self._cursor_for(index)
        with reporting_damage(self.storage):
            while cursor.index <= index:
                if (message := next(cursor.following, None)) is None:
                    raise EOFError(f"it has {cursor.index:,} of its {self.topic.count:,} messages")
                if cursor.index == len(self._times):
                    self._times.append(message[0])
                cursor.recent.append(message)
                cursor.index += 1
        _open.cursor = cursor if cursor.index < cursor.end else None
        return cursor.recent[index - cursor.index]

    def _leads_to(self, cursor: _Cursor, index: int) -> bool:
        is_own = cursor.owner is self and cursor.process == os.getpid()
        is_near = index >= len(self._times) or index - cursor.index <= _LONGEST_SKIP
        return is_own and is_near and cursor.index - len(cursor.recent) <= index < cursor.end

    def _cursor_for(self, index: int) -> _Cursor:
        if not _LONGEST_SKIP < index < len(self._times):
            return _Cursor(self, self.storage.messages(self.topic.name, 0), 0, self.topic.count)
        # Times may repeat, and may step back where a recording goes on in another file.
        start = min(self._times[index:])
        passed = sum(time >= start for time in self._times[:index])
        following = islice(self.storage.messages(self.topic.name, start), passed, None)
        return _Cursor(self, following, index, len(self._times))
