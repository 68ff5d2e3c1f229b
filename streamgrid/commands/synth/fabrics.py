"""What each family of FPGAs is made of, as Yosys's libraries describe it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamgrid.dataflow.multiplier import Multiplier

# What Yosys adds to the cost of a RAM for the logic around it.
_RAM_OVERHEAD = 2


@dataclass(frozen=True)
class Ram:
    """One shape of a RAM cell. Yosys takes the shape of least `cost`."""

    depth: int
    width: int
    cost: float
    luts: int = 0
    blocks: int = 0

    def cells(self, shape: MemoryShape) -> int:
        """The rows of a deep memory can lie side by side in a cell, if each is written alone."""
        rows, lane = math.ceil(shape.depth / self.depth), self.width
        if self.blocks and (self.width % 9 == 0 or not shape.is_written):
            lane = 9 if shape.is_written else 1
        return math.ceil(rows * math.ceil(shape.width / lane) * lane / self.width)


class MemoryShape(NamedTuple):
    depth: int
    width: int
    is_written: bool


@dataclass(frozen=True)
class Fabric:
    """A product with fewer than `least_product` bits is made of LUTs.

    A DSP that is `signed_only` has one bit less for unsigned numbers, and for all but the highest
    piece of wider ones. A block RAM that is not `read_first` needs logic to act as if it were.
    """

    family: str
    lut_inputs: int
    multiplier: Multiplier
    rams: Sequence[Ram]
    least_product: int = 0
    signed_only: bool = False
    read_first: bool = False
    # Whether a flip-flop shares its cell with a LUT, which it takes even if it has no logic.
    shares_cells: bool = False
    # Whether its chain only carries, so that LUTs must add, and invert what is subtracted.
    inverts_in_luts: bool = False
    # Whether a LUT can be a shift register.
    shifts_in_luts: bool = False

    def chain_luts(self, bits: int, varying: int, *, compares: bool) -> int:
        """The LUTs beside a carry chain of `bits`, in `varying` of which no operand is constant."""
        if self.lut_inputs == 6:
            # A comparison takes two LUTs for each six inputs, and adding a constant takes none.
            return 2 * math.ceil((bits + varying) / 6) if compares else max(varying, 1)
        if self.inverts_in_luts:
            return int(compares)
        return bits + bits % 2

    def product(self, a: int, b: int, result: int, *, signed: bool) -> Counter[str]:
        """For factors of `a` and `b` bits, if `result` bits of their product are read."""
        if min(a, b) < 2 or min(result, a + b) < self.least_product:
            return Counter(luts=a * b * 3 // 2 if min(a, b) > 1 else 0)
        sign = self.signed_only and not signed
        wide = self._places(max(a, b) + sign, self.multiplier.wide)
        narrow = self._places(min(a, b) + sign, self.multiplier.narrow)
        places = [i + j for i in wide for j in narrow if i + j < result - 1]
        # Only the DSPs that are signed can add up their pieces themselves.
        adders = 0 if self.signed_only else sum(min(result, a + b) - at for at in places[1:])
        return Counter(dsps=len(places), luts=adders)

    def memory(self, shape: MemoryShape) -> Counter[str]:
        """In the cheapest of its RAM cells, or in flip-flops or LUTs if that costs less."""
        depth, width, is_written = shape
        in_logic = depth * width * (1 if is_written else 2**-self.lut_inputs)

        def cost(ram: Ram) -> float:
            rows = math.ceil(depth / ram.depth)
            return ram.cost * ram.cells(shape) + (rows - 1) * width / 2 + rows // 2 + _RAM_OVERHEAD

        ram = min((ram for ram in self.rams if is_written or ram.blocks), key=cost)
        if in_logic <= cost(ram):
            rows = depth if is_written else math.ceil(depth / 2**self.lut_inputs)
            luts = width * self._multiplexer(rows) + (rows if is_written else rows * width)
            flops = width * (1 + depth * is_written)
            return Counter(luts=round(luts) * bool(width), flip_flops=flops, lone_flip_flops=flops)
        rows, cells = math.ceil(depth / ram.depth), ram.cells(shape)
        luts = cells * ram.luts + round(width * self._multiplexer(rows)) + rows * (rows > 1)
        flops = 0 if ram.blocks else width
        if ram.blocks and is_written and not self.read_first:
            # The write waits a cycle, and a read of that word takes it from there.
            address = (depth - 1).bit_length()
            luts, flops = luts + width + address, 2 * width + address + 2
        blocks = cells * ram.blocks
        return Counter(luts=luts, flip_flops=flops, lone_flip_flops=flops, block_rams=blocks)

    def _multiplexer(self, inputs: int) -> float:
        """The LUTs that pick one of so many bits."""
        return (
            math.ceil((inputs - 1) / 3) if self.lut_inputs == 6 else min(inputs - 1, inputs * 0.8)
        )

    def _places(self, bits: int, most: int) -> list[int]:
        """The lowest bit of each piece. A last piece of one bit takes no DSP."""
        step = self.multiplier.narrow - self.signed_only
        cuts = max(math.ceil((bits - most) / step), 0)
        return [place for place in range(0, cuts * step + 1, step) if bits - place > 1]


def _blocks(bits: int, widths: Sequence[int], cost: int, blocks: int = 1) -> list[Ram]:
    """From 9 bits on, a word has one more for each 8."""
    return [Ram(bits // 2 ** (width.bit_length() - 1), width, cost, 0, blocks) for width in widths]


_XILINX_BLOCKS = [
    *_blocks(2**14, (1, 2, 4, 9, 18, 36), 129),
    *_blocks(2**15, (1, 2, 4, 9, 18, 36, 72), 257, blocks=2),
]

ECP5 = Fabric(
    "ecp5",
    4,
    Multiplier(18, 18),
    [Ram(16, 4, 4, luts=6), *_blocks(2**14, (1, 2, 4, 9, 18, 36), 128)],
)
ICE40 = Fabric(
    "ice40",
    4,
    Multiplier(16, 16),
    _blocks(2**12, (2, 4, 8, 16), 64),
    least_product=11,
    shares_cells=True,
    inverts_in_luts=True,
)
XC7 = Fabric(
    "xc7",
    6,
    Multiplier(25, 18),
    [Ram(32, 6, 8, luts=4), Ram(64, 3, 8, luts=4), *_XILINX_BLOCKS],
    least_product=9,
    signed_only=True,
    read_first=True,
    shifts_in_luts=True,
)
ULTRASCALE = Fabric(
    "xcup",
    6,
    Multiplier(27, 18),
    [Ram(32, 14, 16, luts=8), Ram(64, 7, 16, luts=8), *_XILINX_BLOCKS],
    least_product=9,
    signed_only=True,
    read_first=True,
    shifts_in_luts=True,
)
