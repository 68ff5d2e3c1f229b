"""Where a sensor's numbers lie in its packet. The host's decoder and the RTL both follow this."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import numpy as np

from streamgrid.checks import positive, whole
from streamgrid.errors import InputError

MAX_PACKET_BYTES = 65_507
# The receiver decides on a packet while the next comes in, which must take it this long.
LEAST_PACKET_BEATS = 32


class Part(StrEnum):
    """A packet holds blocks, and a block holds a record for each beam that fired."""

    PACKET = "packet"
    BLOCK = "block"
    RECORD = "record"


@dataclass(frozen=True)
class Bits:
    """An unsigned little-endian number, which starts at `byte` of the packet, block or record."""

    part: Part
    byte: int
    bits: int

    @property
    def bytes(self) -> range:
        return range(self.byte, self.byte + -(-self.bits // 8))


@dataclass(frozen=True, kw_only=True)
class PacketLayout:
    """A UDP payload is a `header`, `blocks` blocks and a `footer`, all measured in bytes.

    A block is a `block_header`, `firings` columns of `beams` records, and a `block_footer`. A
    record has one of `ranges` and `intensities` for each return. With `paired`, two blocks in a row
    hold the two returns of the same firings instead, and a lone return stands in both.

    angle: of a block's first firing, clockwise in `angle_steps` to a turn.
    turn: counts turns. With it, `angle` is a column's number; without it, `time` orders packets.
    status: 0 in a block that holds nothing.
    signature: fields and their possible values, which tell these packets from others of one size.
    """

    beams: int
    blocks: int
    record_bytes: int
    header: int = 0
    footer: int = 0
    block_header: int = 0
    block_footer: int = 0
    firings: int = 1
    paired: bool = False
    ranges: tuple[Bits, ...]
    range_unit: float
    intensities: tuple[Bits, ...]
    angle: Bits
    angle_steps: int
    time: Bits
    time_unit: float
    turn: Bits | None = None
    status: Bits | None = None
    signature: tuple[tuple[Bits, tuple[int, ...]], ...] = ()

    def __post_init__(self) -> None:
        for name in ("beams", "blocks", "record_bytes", "firings"):
            whole(name, getattr(self, name), most=512)
        for name in ("header", "footer", "block_header", "block_footer"):
            whole(name, getattr(self, name), 0)
        whole("angle_steps", self.angle_steps, 16, 2**18)
        positive("range_unit", self.range_unit)
        positive("time_unit", self.time_unit)
        whole("the packet's size", self.size, LEAST_PACKET_BEATS * self.bus_bytes, MAX_PACKET_BYTES)
        if not 1 <= self.returns <= 2 or len(self.intensities) != len(self.ranges):
            raise InputError("a pixel has one or two returns, each with a range and an intensity.")
        whole("record_bytes", self.record_bytes, len(self.ranges))
        if self.paired and self.blocks % 2:
            raise InputError(f"blocks={self.blocks} cannot be paired. Use an even number.")
        self._check_fields("range", (Part.RECORD,), 24, *self.ranges)
        self._check_fields("intensity", (Part.RECORD,), 16, *self.intensities)
        self._check_fields("angle", (Part.BLOCK,), 18, self.angle)
        self._check_fields("status", (Part.BLOCK,), 32, self.status)
        self._check_fields("time", (Part.PACKET, Part.BLOCK), 64, self.time)
        self._check_fields("turn", (Part.PACKET, Part.BLOCK), 32, self.turn)
        self._check_fields("signature", (Part.PACKET,), 32, *(bits for bits, _ in self.signature))

    def _check_fields(
        self, name: str, parts: tuple[Part, ...], widest: int, *fields: Bits | None
    ) -> None:
        for field in filter(None, fields):
            if field.part not in parts:
                raise InputError(f"{name} lies in a {' or a '.join(parts)}, not a {field.part}.")
            whole(f"the bits of {name}", field.bits, most=widest)
            last = self.bytes_of(field.part) - len(field.bytes)
            whole(f"the byte of {name} in its {field.part}", field.byte, 0, last)

    @property
    def records(self) -> int:
        """Records in a block."""
        return self.firings * self.beams

    @property
    def block_bytes(self) -> int:
        return self.block_header + self.records * self.record_bytes + self.block_footer

    @property
    def size(self) -> int:
        return self.header + self.blocks * self.block_bytes + self.footer

    def bytes_of(self, part: Part) -> int:
        sizes = {Part.PACKET: self.size, Part.BLOCK: self.block_bytes}
        return sizes.get(part, self.record_bytes)

    @property
    def bus_bytes(self) -> Literal[1, 4]:
        """The width of `s_axis_packets`: a word, if every part is whole words."""
        parts = (self.header, self.footer, self.block_header, self.block_footer, self.record_bytes)
        aligned = not any(size % 4 for size in parts)
        return 4 if aligned and self.record_bytes >= 4 * len(self.ranges) else 1

    @property
    def beats(self) -> int:
        return self.size // self.bus_bytes

    @property
    def returns(self) -> int:
        return len(self.ranges) * (1 + self.paired)

    @property
    def columns(self) -> int:
        """Columns in a packet."""
        return self.blocks * self.firings // (1 + self.paired)

    @property
    def pixels(self) -> int:
        """Returns that a packet has room for."""
        return self.columns * self.beams * self.returns

    @property
    def column_blocks(self) -> np.ndarray:
        """The block that holds each column's angle."""
        return np.arange(self.columns) // self.firings * (1 + self.paired)

    @property
    def greatest_angle(self) -> int:
        """A measured angle may round up to a whole turn, where a column's number cannot."""
        return self.angle_steps - (self.turn is not None)

    def column_words(self) -> np.ndarray:
        """Where each column starts among a packet's returns, counted in the order of its bytes."""
        firing = np.arange(self.columns) % self.firings
        return (self.column_blocks * self.records + firing * self.beams) * len(self.ranges)

    def row_words(self, lasers: np.ndarray) -> np.ndarray:
        """The same from a column's start, for each return of each of `lasers` in turn."""
        second = self.records if self.paired else 1
        return (lasers[:, None] * len(self.ranges) + np.arange(self.returns) * second).ravel()

    def starts(self, part: Part) -> np.ndarray:
        """The first byte of each such part of a packet."""
        blocks = self.header + np.arange(self.blocks) * self.block_bytes
        if part is not Part.RECORD:
            return blocks if part is Part.BLOCK else np.zeros(1, np.int64)
        records = self.block_header + np.arange(self.records) * self.record_bytes
        return (blocks[:, None] + records).ravel()

    def read(self, packets: np.ndarray, field: Bits) -> np.ndarray:
        """`field` in each part that has it, for packets given as rows of bytes."""
        starts = self.starts(field.part)
        value = np.zeros((len(packets), len(starts)), np.int64)
        for byte in reversed(field.bytes):
            value = value << 8 | packets[:, starts + byte]
        return value & 2 ** min(field.bits, 63) - 1

    def write(self, packets: np.ndarray, field: Bits, values: np.ndarray | int) -> None:
        """The inverse of `read`, into bits that are still 0."""
        kept = np.asarray(values, np.int64) & 2 ** min(field.bits, 63) - 1
        for i, byte in enumerate(field.bytes):
            packets[:, self.starts(field.part) + byte] |= (kept >> 8 * i & 255).astype(np.uint8)

    def by_block(self, packets: np.ndarray, field: Bits) -> np.ndarray:
        """A packet's or a block's field, once for each block."""
        return np.broadcast_to(self.read(packets, field), (len(packets), self.blocks))

    def filled_blocks(self, packets: np.ndarray) -> np.ndarray:
        """Which blocks hold measurements."""
        filled = self.read(packets, self.angle) <= self.greatest_angle
        return filled if self.status is None else filled & (self.read(packets, self.status) != 0)

    def is_signed(self, packets: np.ndarray) -> np.ndarray:
        """Which packets have the signature."""
        signed = np.ones(len(packets), bool)
        for field, values in self.signature:
            signed &= (self.read(packets, field) == values).any(axis=1)
        return signed

    def fits(self, payload: bytes) -> bool:
        """Whether `payload` has this size and signature."""
        packet = np.frombuffer(payload, np.uint8)[None]
        return len(payload) == self.size and bool(self.is_signed(packet)[0])
