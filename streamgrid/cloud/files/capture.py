"""Packet captures, `.pcap` and `.pcapng`: the UDP payloads of one LiDAR, read on access."""

from __future__ import annotations

import struct
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from typing import IO, overload

import dpkt

from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.lidar.arrivals import Datagram
from streamgrid.cloud.lidar.recording import is_lidar_packet, metadata_file, turns_of
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.errors import InputError

_UDP_HEADER = 8
# By link type, the bytes before the IP header. Ethernet's vary with its VLAN tags.
_ETHERNET = 1
_LINK_HEADERS = {0: 4, 12: 0, 14: 0, 101: 0, 108: 4, 113: 16, 228: 0, 276: 20}
# Fragments of a datagram are given up when so many later datagrams are incomplete too.
_OPEN_DATAGRAMS = 64


class _Stream(Sequence[Datagram]):
    """The datagrams from one address to one port, as the pieces of the file that hold them."""

    def __init__(self, path: Path) -> None:
        self.sizes: Counter[int] = Counter()
        self.is_lidar = False
        self._path, self._times = path, array("q")
        self._pieces, self._ends = array("q"), array("q", [0])

    def add(self, time: int, pieces: list[tuple[int, int]], payload: bytes) -> None:
        """`pieces` are offsets and lengths, which begin with the UDP header."""
        self._times.append(time)
        self._pieces.extend(number for piece in pieces for number in piece)
        self._ends.append(len(self._pieces))
        self.sizes[len(payload)] += 1
        self.is_lidar = self.is_lidar or is_lidar_packet(payload)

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
    """One IP datagram's pieces by their offset in it, each with its offset in the file."""

    pieces: dict[int, tuple[int, bytes]] = field(default_factory=dict)
    size: int | None = None

    def whole(self) -> bool:
        return self.size == sum(len(data) for _, data in self.pieces.values())


def read(path: Path, options: ReadOptions) -> Recording:
    streams: dict[str, _Stream] = defaultdict(lambda: _Stream(path))
    with path.open("rb") as file:
        for time, source, fragments in _datagrams(path, file):
            pieces = [fragments.pieces[offset] for offset in sorted(fragments.pieces)]
            data = b"".join(piece for _, piece in pieces)
            name = f"{ip_address(source)}:{int.from_bytes(data[2:4])}"
            streams[name].add(time, [(at, len(piece)) for at, piece in pieces], data[_UDP_HEADER:])
    return turns_of(_chosen(dict(streams), path, options), path, options)


def _chosen(streams: dict[str, _Stream], path: Path, options: ReadOptions) -> _Stream:
    if not streams:
        raise InputError("it holds no UDP packets over IPv4, which is what a LiDAR sends.")
    topic = options.topic
    named = {n: s for n, s in streams.items() if topic is None or str(topic) in (n, *n.split(":"))}
    lidars = {name: stream for name, stream in named.items() if stream.is_lidar}
    described = metadata_file(path, options)
    if named and (not lidars or (described and described.suffix.lower() == ".toml")):
        lidars = lidars or named
        return max(lidars.values(), key=lambda s: sum(size * n for size, n in s.sizes.items()))
    if len(lidars) == 1:
        return next(iter(lidars.values()))
    listed = ", ".join(
        f"{name} ({len(stream):,} packets of {stream.sizes.most_common(1)[0][0]:,} bytes)"
        for name, stream in islice((lidars or streams).items(), 12)
    )
    problem = f"it holds {len(lidars)} sensors" if lidars else f"it has no stream {topic!r}"
    raise InputError(f"{problem}. Choose one with --topic ADDRESS:PORT: {listed}.")


def _datagrams(path: Path, file: IO[bytes]) -> Iterator[tuple[int, bytes, _Fragments]]:
    """Each whole UDP datagram, when its last fragment came, and from which address."""
    waiting: dict[tuple[bytes, bytes, int], _Fragments] = {}
    incomplete = 0
    for time, at, packet in _ip_packets(path, file):
        header, size, identity, place = struct.unpack_from("!BxHHH", packet)
        start = 4 * (header & 15)
        if header >> 4 != 4 or packet[9] != dpkt.ip.IP_PROTO_UDP:
            continue
        if len(packet) < size:
            raise InputError(
                f"its packets were cut short when captured, to {len(packet):,} of {size:,} bytes. "
                "Record whole ones, as with tcpdump -s 0."
            )
        key, offset = (packet[12:16], packet[16:20], identity), 8 * (place & dpkt.ip.IP_OFFMASK)
        fragments = (
            waiting.setdefault(key, _Fragments()) if place & ~dpkt.ip.IP_DF else _Fragments()
        )
        fragments.pieces[offset] = at + start, packet[start:size]
        if not place & dpkt.ip.IP_MF:
            fragments.size = offset + size - start
        if fragments.whole():
            waiting.pop(key, None)
            yield time, key[0], fragments
        elif len(waiting) > _OPEN_DATAGRAMS:
            del waiting[next(iter(waiting))]
            incomplete += 1
    if incomplete := incomplete + len(waiting):
        warnings.warn(
            f"{path}: left out {incomplete:,} packets that lack some of their IP fragments. A "
            "capture that is filtered by port keeps only the first of each.",
            stacklevel=2,
        )


def _ip_packets(path: Path, file: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Each record's time in nanoseconds, and its bytes from the IP header on, with their offset."""
    try:
        reader = dpkt.pcap.UniversalReader(file)
    except (ValueError, dpkt.Error) as error:
        raise InputError(
            "it is not a pcap or pcapng file, or is cut short in its header."
        ) from error
    link = reader.datalink()
    if link != _ETHERNET and link not in _LINK_HEADERS:
        raise InputError(f"its link type {link} is unknown. Capture on Ethernet, or on any.")
    size, start, cut = path.stat().st_size, file.tell(), False
    try:
        for seconds, record in reader:
            end = file.tell()
            skipped = _ethernet_header(record) if link == _ETHERNET else _LINK_HEADERS[link]
            packet = record[skipped:]
            is_ip = len(packet) >= 20 and packet[0] >> 4 == 4
            if cut := end == size and is_ip and len(packet) < int.from_bytes(packet[2:4]):
                break
            if is_ip:
                # The reader does not say where a record's bytes lie among its header and options.
                file.seek(start)
                at = start + file.read(end - start).rindex(record)
                yield round(seconds * 10**9), at + skipped, packet
            start = end
    except (ValueError, struct.error, dpkt.Error):
        cut = True
    if cut or start < size - 4096:
        warnings.warn(
            f"{path} is cut short or damaged at byte {start:,} of {size:,}, so its last turn is "
            "incomplete. Leave that out with --limit, or copy the file again.",
            stacklevel=2,
        )


def _ethernet_header(frame: bytes) -> int:
    """Its length; that of the whole frame if it does not carry IPv4."""
    size = 14
    while frame[size - 2 : size] in (b"\x81\x00", b"\x88\xa8"):
        size += 4
    return size if frame[size - 2 : size] == b"\x08\x00" else len(frame)
