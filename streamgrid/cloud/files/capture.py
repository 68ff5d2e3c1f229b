"""Packet captures, `.pcap` and `.pcapng`: the UDP payloads of one LiDAR, read on access."""

from __future__ import annotations

import struct
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import IO, overload

import dpkt

from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.pcap import Captured, DamageError, records
from streamgrid.cloud.files.sensors import recogniser, turns_of
from streamgrid.cloud.lidar.arrivals import Datagram
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.errors import InputError

_IP_HEADER, _UDP_HEADER = 20, 8
# By link type, the bytes of its header, and where that says what follows, if it does.
_LINKS: dict[int, tuple[int, int | None]] = {
    1: (14, 12),  # Ethernet
    113: (16, 14),  # Linux cooked, and its second version
    276: (20, 0),
    **dict.fromkeys([0, 108], (4, None)),  # loopback
    **dict.fromkeys([12, 14, 101, 228], (0, None)),  # raw IP
}
_IPV4, _VLAN_TAGS = b"\x08\x00", (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
# Fragments of a datagram are given up when so many later datagrams are incomplete too, or after
# this time, so that they never join a later datagram that has the same number.
_OPEN_DATAGRAMS, _FRAGMENT_NANOSECONDS = 64, 10**9


class _Stream(Sequence[Datagram]):
    """The datagrams from one address to one port, as the pieces of the file that hold them."""

    def __init__(self, path: Path) -> None:
        self.sizes: Counter[int] = Counter()
        self.total_bytes = self._lidar_bytes = 0
        self._path, self._times = path, array("q")
        self._pieces, self._ends = array("q"), array("q", [0])

    def add(self, time: int, pieces: list[tuple[int, int]], size: int, is_lidar: bool) -> None:
        """`pieces` are offsets and lengths, which begin with the UDP header."""
        self._times.append(time)
        self._pieces.extend(number for piece in pieces for number in piece)
        self._ends.append(len(self._pieces))
        self.sizes[size] += 1
        self.total_bytes += size
        self._lidar_bytes += size * is_lidar

    @property
    def is_lidar(self) -> bool:
        """Other traffic may have a packet of a sensor's size by chance, but not most of them."""
        return 2 * self._lidar_bytes > self.total_bytes

    def __len__(self) -> int:
        return len(self._times)

    @overload
    def __getitem__(self, index: int) -> Datagram: ...
    @overload
    def __getitem__(self, index: slice) -> list[Datagram]: ...
    def __getitem__(self, index: int | slice) -> Datagram | list[Datagram]:
        chosen = range(len(self))[index]
        if not isinstance(chosen, int):
            return [self[number] for number in chosen]
        pieces, data = self._pieces[self._ends[chosen] : self._ends[chosen + 1]], b""
        with self._path.open("rb") as file:
            for offset, length in zip(pieces[::2], pieces[1::2], strict=True):
                file.seek(offset)
                data += file.read(length)
        return self._times[chosen], data[_UDP_HEADER:]


@dataclass
class _Fragments:
    """One IP datagram's pieces by their offset in it, each with its offset in the file.

    The first of them came at `time`.
    """

    time: int
    pieces: dict[int, tuple[int, bytes]] = field(default_factory=dict)
    size: int | None = None

    def whole(self) -> bool:
        return self.size == sum(len(data) for _, data in self.pieces.values())


def read(path: Path, options: ReadOptions) -> Recording:
    streams: dict[str, _Stream] = defaultdict(lambda: _Stream(path.absolute()))
    is_lidar, losses = recogniser(path, options), list[str]()
    with path.open("rb") as file:
        for time, source, fragments in _datagrams(_ip_packets(file, losses), losses):
            pieces = [fragments.pieces[offset] for offset in sorted(fragments.pieces)]
            data = b"".join(piece for _, piece in pieces)
            name, payload = f"{ip_address(source)}:{int.from_bytes(data[2:4])}", data[_UDP_HEADER:]
            places = [(at, len(piece)) for at, piece in pieces]
            streams[name].add(time, places, len(payload), is_lidar(payload))
    if not any(stream.is_lidar for stream in streams.values()) and losses:
        raise InputError(f"it holds no whole packet of a known LiDAR: {' And '.join(losses)}")
    for loss in losses:
        warnings.warn(f"{path}: {loss}", stacklevel=2)
    return turns_of(_chosen(dict(streams), options.topic), path, options)


def _chosen(streams: dict[str, _Stream], topic: str | None) -> _Stream:
    """The one sensor's stream. With no known one it is the largest, for the error to describe."""
    if not streams:
        raise InputError("it holds no UDP packets over IPv4, which is what a LiDAR sends.")
    named = {n: s for n, s in streams.items() if topic is None or str(topic) in (n, *n.split(":"))}
    lidars = {name: stream for name, stream in named.items() if stream.is_lidar}
    if named and len(lidars) <= 1:
        return max((lidars or named).values(), key=lambda stream: stream.total_bytes)
    largest = sorted((lidars or streams).items(), key=lambda each: -each[1].total_bytes)
    listed = ", ".join(
        f"{name} ({len(stream):,} packets of {stream.sizes.most_common(1)[0][0]:,} bytes)"
        for name, stream in largest[:12]
    )
    problem = f"it holds {len(lidars)} sensors" if lidars else f"it has no stream {topic!r}"
    raise InputError(f"{problem}. Choose one with --topic ADDRESS:PORT: {listed}.")


def _datagrams(
    packets: Iterable[Captured], losses: list[str]
) -> Iterator[tuple[int, bytes, _Fragments]]:
    """Each whole UDP datagram, when its last fragment came, and from which address."""
    waiting: dict[tuple[bytes, bytes, int], _Fragments] = {}
    incomplete = snapped = 0
    for time, _, at, packet, sent in packets:
        header, size, identity, place = struct.unpack_from("!BxHHH", packet)
        start = 4 * (header & 15)
        if packet[9] != dpkt.ip.IP_PROTO_UDP:
            continue
        # The header alone cannot tell, since some Velodynes overstate their position packets.
        if len(packet) < min(size, sent):
            snapped += 1
            continue
        key, offset = (packet[12:16], packet[16:20], identity), 8 * (place & dpkt.ip.IP_OFFMASK)
        fragments = _Fragments(time)
        if place & ~dpkt.ip.IP_DF:
            if key in waiting and abs(time - waiting[key].time) > _FRAGMENT_NANOSECONDS:
                del waiting[key]
                incomplete += 1
            fragments = waiting.setdefault(key, fragments)
        fragments.pieces[offset] = at + start, packet[start:size]
        if not place & dpkt.ip.IP_MF:
            fragments.size = offset + len(packet[start:size])
        if fragments.whole():
            if waiting.get(key) is fragments:
                del waiting[key]
            yield time, key[0], fragments
        elif len(waiting) > _OPEN_DATAGRAMS:
            del waiting[next(iter(waiting))]
            incomplete += 1
    if snapped:
        losses.append(
            f"left out {snapped:,} packets that were cut short when captured. Record whole ones, "
            "as with tcpdump -s 0."
        )
    if incomplete := incomplete + len(waiting):
        losses.append(
            f"left out {incomplete:,} packets that lack some of their IP fragments. A capture that "
            "is filtered by port keeps only the first of each."
        )


def _ip_packets(file: IO[bytes], losses: list[str]) -> Iterator[Captured]:
    """The records that hold IPv4, each from its IP header on."""
    unknown = Counter[int]()
    try:
        for time, link, offset, data, size in records(file):
            if link not in _LINKS:
                unknown[link] += 1
                continue
            header = _link_header(link, data)
            if len(data) >= header + _IP_HEADER and data[header] >> 4 == 4:
                yield Captured(time, link, offset + header, data[header:], size - header)
    except DamageError as damage:
        losses.append(
            f"it is cut short or damaged at byte {damage.args[0]:,} of {file.seek(0, 2):,}. Copy "
            "it again, or leave out an incomplete last turn with --limit."
        )
    for link, count in unknown.items():
        losses.append(
            f"left out {count:,} frames of the unknown link type {link}. Capture on Ethernet, or "
            "on any."
        )


def _link_header(link: int, frame: bytes) -> int:
    """Its length, with any VLAN tags; that of the whole frame if it does not carry IPv4."""
    size, at = _LINKS[link]
    if at is None:
        return size
    while frame[at : at + 2] in _VLAN_TAGS:
        size, at = size + 4, size + 2
    return size if frame[at : at + 2] == _IPV4 else len(frame)
