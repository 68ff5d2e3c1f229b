"""What a stream carries: fixed-point fields, a rate and an order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.windows import Window
from streamgrid.errors import GraphError

if TYPE_CHECKING:
    from streamgrid.dataflow.operator import Operator

XYZ = ("x", "y", "z")
SLOT = "slot"
VALID = "valid"
# With their number, what chooses the tokens of a run that was a neighbour list.
NEIGHBOURS = "neighbours"
# Kernels compute in int64.
MAX_WIDTH = 63


def width_of(low: int, high: int) -> int:
    """Bits that hold `low..high`, in two's complement if `low` is negative."""
    if low < 0:
        return max((~low).bit_length(), max(high, 0).bit_length()) + 1
    return max(high.bit_length(), 1)


def check_field_name(name: object) -> None:
    """Refuses a name that is reserved, or that cannot be part of a Verilog name."""
    if not isinstance(name, str) or not re.fullmatch(r"\w{1,64}", name, re.ASCII):
        raise GraphError(f"{name!r} cannot name a field. Use letters, digits and _.")
    if name in (SLOT, VALID):
        raise GraphError(f"the field name {name!r} is reserved. Use another.")


@dataclass(frozen=True)
class Index:
    """A neighbour's place among the tokens that `of` made: `(offset + before) * chunk + slot`.

    `offset` is its chunk less the chunk of the token that holds the index.
    """

    of: Operator
    chunk: int
    before: int
    after: int


@dataclass(frozen=True)
class Unit:
    """What a raw integer means: `raw * 2**-fraction * step**power`.

    A position has an `axis`, and counts from that axis's origin. The raw value `empty` marks an
    unfilled slot.
    """

    fraction: int = 0
    power: int = 0
    axis: int | None = None
    flag: bool = False
    index: Index | None = None
    empty: int | None = None

    def __str__(self) -> str:
        if self.axis is not None:
            return f"a position in {XYZ[self.axis]}"
        names = {0: "a flag" if self.flag else "a plain number", 1: "a length", 2: "an area"}
        return names.get(self.power, f"a length to the power {self.power}")


@dataclass(frozen=True)
class Field:
    """Raw integers in `low..high`: one, or a vector of `count`."""

    low: int
    high: int
    unit: Unit = Unit()
    count: int | None = None

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def width(self) -> int:
        """Bits of one element."""
        return width_of(self.low, self.high)

    @property
    def bits(self) -> int:
        """Bits of all elements."""
        return self.width * (self.count or 1)


def fixed(bits: int, fraction: int = 0, *, signed: bool = False, count: int | None = None) -> Field:
    """A number format of `bits` in all, `fraction` of them after the binary point.

    With `count` it is a vector of that many.
    """
    bits, fraction = whole("bits", bits, most=MAX_WIDTH - 1), whole("fraction", fraction, -64, 64)
    count = None if count is None else whole("count", count, most=4096)
    low = -(2 ** (bits - 1)) if signed else 0
    return Field(low, low + 2**bits - 1, Unit(fraction), count)


@dataclass(frozen=True)
class Order:
    """Whose points a stream's slots hold: those of the tokens that `of` made.

    With a `shuffle` each chunk is permuted, and a `slot` field has each token's place before that.

    If `of` made its tokens from others, these are in order `parent`. A period of both then falls
    into `groups` equal runs, and each run here comes from the matching run there. With 0 groups,
    only whole frames match. `chosen_by` is whatever decides the token at each place of a run, and
    `ranks` says that the tokens are sorted numbers alone, which belong to no point. `fanout` is the
    length of a neighbour list that became a run.
    """

    of: Operator
    shuffle: Operator | None = None
    parent: Order | None = field(default=None, repr=False, compare=False)
    groups: int = 0
    chosen_by: tuple[object, ...] = field(default=(), repr=False, compare=False)
    ranks: bool = False
    fanout: int = 1

    def behind(self, runs: int = 0) -> Order:
        """The earliest order in which each of a period's `runs` stands for the same points.

        With 0 runs that is asked of whole frames, and is the order of a source.
        """
        order = self
        while order.parent and (runs == 0 or (order.groups and order.groups % runs == 0)):
            order = order.parent
        return order


@dataclass(frozen=True)
class StreamType:
    """A period holds `chunks` chunks of `chunk` tokens, which move `lanes` at a time.

    With `open_frames` a frame is any number of periods; otherwise it is one. `filtered` says that
    a point which came in may have no valid token here, and `at_frame_end` that only the last period
    of an open frame has valid tokens. `approximation` is the source's, and the default of the
    operators that read the stream. `origin` is that of its positions in steps, if it is fixed.
    """

    fields: Mapping[str, Field]
    chunk: int
    order: Order
    approximation: Approximation
    chunks: int = 1
    lanes: int = 1
    open_frames: bool = True
    filtered: bool = False
    at_frame_end: bool = False
    origin: tuple[int, ...] | None = None

    @property
    def tokens(self) -> int:
        """Tokens in a period."""
        return self.chunk * self.chunks

    @property
    def shuffled(self) -> bool:
        """Whether each chunk is permuted, so that tokens have a `slot` field."""
        return self.order.shuffle is not None

    def made_into(self, maker: Operator, run: int | None, *chosen_by: object) -> Order:
        """The order of tokens that `maker` makes from each `run` of these, or from whole frames."""
        groups = self.tokens // run if run else 0
        return Order(maker, parent=self.order, groups=groups, chosen_by=chosen_by)

    def window_members(self, window: Window, tokens: int) -> np.ndarray:
        """`window.members` for each chunk of `tokens` tokens.

        With frames of fixed chunks these may be many frames, so kernels can take a batch at once.
        """
        if self.open_frames:
            return window.members(tokens // self.chunk)
        return np.tile(window.members(self.chunks), (tokens // self.tokens, 1))

    def only(self, names: Iterable[str]) -> StreamType:
        """A copy with only those of its fields that are among `names`."""
        kept = set(names)
        return replace(self, fields={n: f for n, f in self.fields.items() if n in kept})


def token_bits(fields: Mapping[str, Field]) -> int:
    """The width of a token with these fields and its valid bit."""
    return 1 + sum(f.bits for f in fields.values())


@dataclass(frozen=True)
class Counted:
    """What a kernel observed, where work depends on the data.

    `activity` is for the whole frame, and replaces the declared counts of the same names. `cycles`
    is the work in each period; any beyond the operator's `busy_cycles` stalls the design.

    A `Holding` operator gives `held`: the cycles that it takes at each of the frame's hold points.
    `most_held` is the most that such a frame could take, if parameters set a limit of their own.
    """

    activity: Mapping[str, int]
    cycles: np.ndarray | None = None
    held: np.ndarray | None = None
    most_held: int | None = None


@dataclass
class Tokens:
    """One frame of a stream, as kernels see it: int64 arrays of raw values, one row a token.

    The fields of an invalid token mean nothing, except its slot.
    """

    valid: np.ndarray
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    counted: Counted | None = None

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.fields[name]

    def take(self, rows: np.ndarray) -> Tokens:
        """The tokens in `rows`, in that order."""
        return Tokens(self.valid.take(rows), {n: v.take(rows, 0) for n, v in self.fields.items()})

    def only(self, names: Iterable[str]) -> Tokens:
        """The same tokens with only the fields `names`."""
        return Tokens(self.valid, {name: self.fields[name] for name in names})
