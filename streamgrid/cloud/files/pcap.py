"""The records of a `.pcap` or `.pcapng` file, each with its place in the file.

dpkt's own readers do not give that place, take every interface for the first, and end quietly
where a file is cut short. So only its headers are used.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import IO, NamedTuple

import dpkt
from dpkt import pcap, pcapng

from streamgrid.errors import InputError

_MOST_RECORD_BYTES = 2**24
_SECTION = pcapng.PCAPNG_BT_SHB.to_bytes(4)
_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
# The interface, the two halves of the time, and the lengths as captured and as sent.
_PACKET_BLOCKS = {pcapng.PCAPNG_BT_EPB: "8xIIIII", pcapng.PCAPNG_BT_PB: "8xH2xIIII"}


class Captured(NamedTuple):
    """A frame of the `link` type, at `time` in nanoseconds. It was sent with `size` bytes."""

    time: int
    link: int
    offset: int
    data: bytes
    size: int


class DamageError(Exception):
    """The file holds no whole record from byte `args[0]` on."""


class _Interface(NamedTuple):
    link: int
    tick: Fraction
    epoch: int


def records(file: IO[bytes]) -> Iterator[Captured]:
    """Every whole record. Raises `DamageError` after them, unless the file ends there."""
    magic = file.read(4)
    file.seek(0)
    if magic == _SECTION:
        return _pcapng_records(file)
    if len(magic) == 4 and int.from_bytes(magic) not in pcap.MAGIC_TO_PKT_HDR:
        raise InputError("it is not a pcap or pcapng file. If it is compressed, unpack it.")
    return _pcap_records(file)


def _exactly(file: IO[bytes], count: int, start: int) -> bytes:
    """The next `count` bytes of the record that begins at `start`."""
    if not 0 <= count <= _MOST_RECORD_BYTES or len(data := file.read(count)) < count:
        raise DamageError(start)
    return data


def _pcap_records(file: IO[bytes]) -> Iterator[Captured]:
    head = _exactly(file, pcap.FileHdr.__hdr_len__, 0)
    magic = int.from_bytes(head[:4])
    kind = pcap.MAGIC_TO_PKT_HDR[magic]
    link = (pcap.LEFileHdr if kind.__hdr_fmt__[0] == "<" else pcap.FileHdr)(head).linktype
    tick = 1 if magic in (pcap.TCPDUMP_MAGIC_NANO, pcap.PMUDPCT_MAGIC_NANO) else 1000
    while first := file.read(1):
        start = file.tell() - 1
        header = kind(first + _exactly(file, kind.__hdr_len__ - 1, start))
        if header.caplen == 0:
            # A recorder that crashed may leave zeros to the end of its file.
            raise DamageError(start)
        time, offset = header.tv_sec * 10**9 + header.tv_usec * tick, file.tell()
        # The upper half of the link type tells of checksums at the frames' ends.
        yield Captured(
            time, link & 0xFFFF, offset, _exactly(file, header.caplen, start), header.len
        )


def _pcapng_records(file: IO[bytes]) -> Iterator[Captured]:
    order, interfaces, time = "<", list[_Interface](), 0
    while first := file.read(1):
        start = file.tell() - 1
        block = first + _exactly(file, 11, start)
        if block[:4] == _SECTION:
            order, interfaces = _ORDERS.get(block[8:], order), []
        kind, length = struct.unpack_from(f"{order}II", block)
        block += _exactly(file, length - 12, start)
        if block[-4:] != block[4:8]:
            raise DamageError(start)
        try:
            if kind == pcapng.PCAPNG_BT_IDB:
                interfaces.append(_interface(block, order))
            if kind == pcapng.PCAPNG_BT_SPB:
                # Such a block has no time, and takes that of the one before it.
                at, link, (size,) = 12, interfaces[0].link, struct.unpack(f"{order}I", block[8:12])
                kept = size
            elif kind in _PACKET_BLOCKS:
                fields = struct.unpack_from(order + _PACKET_BLOCKS[kind], block)
                number, high, low, kept, size = fields
                at, (link, tick, epoch) = 28, interfaces[number]
                time = (epoch + round((high << 32 | low) * tick)) % 2**63
            else:
                continue
        except (dpkt.Error, struct.error, IndexError, ValueError) as error:
            raise DamageError(start) from error
        yield Captured(time, link, start + at, block[at:-4][:kept], size)


def _interface(block: bytes, order: str) -> _Interface:
    kinds = {"<": pcapng.InterfaceDescriptionBlockLE, ">": pcapng.InterfaceDescriptionBlock}
    described = kinds[order](block)
    options = {option.code: option.data for option in described.opts}
    (power,) = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, [6])
    (seconds,) = struct.unpack(f"{order}q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8)))
    tick = Fraction(10**9, (2 if power & 128 else 10) ** (power & 127))
    return _Interface(described.linktype, tick, seconds * 10**9)
