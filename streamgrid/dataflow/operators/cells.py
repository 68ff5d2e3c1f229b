"""A grid of cubic cells, hashed into a table of fixed size."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from functools import cached_property

from streamgrid.checks import positive, whole
from streamgrid.dataflow.operator import Memory
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.types import XYZ, Unit
from streamgrid.errors import GraphError

# Any cube of SIDE cells a side has, in each of its layers, one cell of each of the CLASSES.
SIDE = 4
CLASSES = SIDE * SIDE
FEWEST_SLOTS, MOST_SLOTS = 64, 2**18
_SIDE_BITS = 2


@dataclass(frozen=True)
class CellTable:
    """Gives each cell of `2**cell_bits` steps a slot, and a tag to tell it from others there.

    A slot is a class and a row. The class is (x + z) % 4 + 4 * ((y + z) % 4) of the cell's indices,
    so that level ground and straight walls fill all classes alike. The other bits of the indices
    are its key. The key's high bits are the tag, and the row is its low bits xor a hash of the tag.
    """

    bits: int
    cell_bits: int
    slots: int

    @classmethod
    def of(cls, cell: float, slots: int, *streams: Stream) -> CellTable:
        """The table for the points of `streams`, with a `cell` in their own units."""
        for stream in streams:
            check_points(stream)
        bits = max(stream.type.fields[axis].width for stream in streams for axis in XYZ)
        step = float(streams[0].type.approximation.resolution)
        cell_bits = round(math.log2(positive("cell", cell) / step))
        if not 1 <= cell_bits <= bits - 3 or not math.isclose(cell, step * 2**cell_bits):
            nearest = step * 2 ** max(min(cell_bits, bits - 3), 1)
            raise GraphError(
                f"cell={cell:g} must be the step of {step:g} times a power of two, from 2 to "
                f"{2 ** (bits - 3):,}. Use cell={nearest:g}, or another resolution."
            )
        most = min(MOST_SLOTS, 8 ** (bits - cell_bits))
        if whole("capacity", slots, FEWEST_SLOTS, most).bit_count() != 1:
            raise GraphError(f"capacity={slots} is impossible. Use a power of two.")
        return cls(bits, cell_bits, int(slots))

    @property
    def index_bits(self) -> int:
        """The bits of a cell's index on one axis."""
        return self.bits - self.cell_bits

    @property
    def row_bits(self) -> int:
        return (self.slots // CLASSES).bit_length() - 1

    @cached_property
    def key(self) -> tuple[tuple[int, int], ...]:
        """The axis and the place in its index of each bit of the key, lowest first."""
        places = range(self.index_bits)
        return tuple((a, p) for p in places for a in (2, 0, 1) if a == 2 or p >= _SIDE_BITS)

    @cached_property
    def mixed(self) -> tuple[int, ...]:
        """For each bit of the tag, the bits of the row that it flips."""
        tag = range(len(self.key) - self.row_bits)
        return tuple(zlib.crc32(b"cell %d" % 3**bit) % 2**self.row_bits for bit in tag)


def check_points(stream: Stream) -> None:
    """Refuses all but whole steps from a fixed origin, which mean the same in every frame."""
    if not isinstance(stream, Stream):
        raise GraphError(f"{stream!r} is not a stream.")
    for number, axis in enumerate(XYZ):
        field = stream.type.fields.get(axis)
        if field is None or field.unit != Unit(0, 1, number) or field.signed or field.count:
            raise GraphError(
                f"{stream.producer.name!r} must have positions x, y and z in whole steps, none "
                "below the origin. Use .floor().clip(0, ...).position()."
            )
    if stream.type.origin is None:
        raise GraphError("cells need an origin that stays. Give source() an origin.")


def occupancy(slots: int, tests: int, sets: int, name: str = "") -> Memory:
    """A bit for each of `slots`. A flip-flop for each word says that it has been written."""
    width = 2 ** ((slots.bit_length() - 1) // 2)
    return Memory(slots // width, width, tests, sets, name=name)
