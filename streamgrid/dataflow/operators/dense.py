"""A fully connected layer on each token, as a folded array of multipliers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, blaming
from streamgrid.dataflow.operators.gather import spread
from streamgrid.dataflow.operators.layer import Layer
from streamgrid.dataflow.operators.rounding import WEIGHT_BITS, output_range
from streamgrid.dataflow.operators.tiling import MAX_ROWS, TREE_RADIX, Tiling, tables_of
from streamgrid.dataflow.stream import Broadcast, Computed, Stream, Token
from streamgrid.dataflow.table import Table
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.dataflow.tracing.expressions import Record
from streamgrid.dataflow.types import MAX_WIDTH, SLOT, Field, check_field_name, token_bits
from streamgrid.errors import GraphError

DEFAULT_MULTIPLIERS = 16
MAX_MULTIPLIERS = 4096
MAX_REUSE = 16
# No tool takes a much wider signal, and a token must fit in one.
MAX_TOKEN_BITS = 60_000
# The results of so many passes shift through one register. It is a power of two.
SEGMENT_PASSES = 16


def dense(
    stream: Stream | Sequence[Stream | Broadcast],
    weights: ArrayLike,
    bias: ArrayLike = 0,
    *,
    multiplier: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    relu: bool = False,
    leak: ArrayLike | None = None,
    bits: int = 8,
    weight_bits: int = WEIGHT_BITS,
    multipliers: int | None = None,
    rows: int | None = None,
    reuse: int = 1,
    load: bool = False,
    field: str = "features",
    name: str = "dense",
) -> Stream:
    """`weights @ x + bias` for each token, as the vector `field`. Weights have `weight_bits`.

    `x` is the raw integers of all the fields of `stream`, or of a list of streams, end to end.
    With `multiplier` and `shift`, which may differ by output, a sum is scaled by
    `multiplier / 2**shift`, rounded, and saturated to `bits`; otherwise it comes out whole.
    A negative sum takes `leak` in place of `multiplier`, if that is given, which is a leaky ReLU.

    At most `multipliers` multiply-accumulate units are built, in `rows` if those are given, and
    each weight that is read serves `reuse` tokens. These change timing and never a result. With
    `load`, the numbers are not part of the design, but come in on `s_axis_weights`.
    """
    with blaming(name):
        check_field_name(field)
        if (multiplier is None) != (shift is None):
            raise GraphError("give both multiplier and shift, or neither for raw accumulators.")
        scaling = (
            {}
            if multiplier is None or shift is None
            else {"multiplier": multiplier, "shift": shift}
        )
        if leak is not None:
            if relu or not scaling:
                raise GraphError("leak goes with multiplier and shift, and in place of relu.")
            scaling["leak"] = leak
        channels = {"bias": bias, **scaling}
        layer = Layer.checked(weights, weight_bits, channels, bits, bool(relu), bool(load))
        return Dense(_joined(stream, name), layer, multipliers, field, name, rows, reuse).output


def _joined(given: Stream | Sequence[Stream | Broadcast], name: str) -> Stream:
    """One stream with the fields of all, in order. It is wiring, and no logic."""
    first, *others = given if isinstance(given, list | tuple) and given else [given]
    if not isinstance(first, Stream):
        raise GraphError(f"{first!r} is not a stream. Give one, or a list that starts with one.")

    def side_by_side(*tokens: Token) -> Computed:
        parts = [p for t in tokens for p in (t.values() if isinstance(t, Record) else [t])]
        return {f"part{i}": part for i, part in enumerate(parts)}

    return first.map(side_by_side, *others, name=f"{name}.inputs") if others else first


class Dense(Operator):
    """Takes `reuse` tokens together, which have their turns with each word of weights, one a cycle.

    A token has `tiling.cycles` turns.
    """

    def __init__(
        self,
        tokens: Stream,
        layer: Layer,
        multipliers: int | None,
        field: str,
        name: str,
        rows: int | None = None,
        reuse: int = 1,
    ) -> None:
        super().__init__(name, tokens=tokens)
        self.layer, self.field = layer, field
        given = tokens.type
        parts = [given.fields[part] for part in tokens.names]
        self._check(parts)
        self.operand = Field(min(0, *(p.low for p in parts)), max(1, *(p.high for p in parts)))
        self.sums = layer.sums(self.operand)
        scaled = self.sums.width + layer.multiplier_bits + 1
        if scaled > MAX_WIDTH:
            raise self.refuse(
                f"inputs of {self.operand.width} bits need {scaled} inside, above the limit of "
                f"{MAX_WIDTH}. Drop bits first, with .floor() or .clip()."
            )
        low, high = (0 if layer.relu else self.sums.low), self.sums.high
        if layer.requantises:
            low, high = output_range(layer.bits, layer.relu)
        fields = {field: Field(low, high, count=layer.outputs), **given.only([SLOT]).fields}
        self.type = replace(given, fields=fields, lanes=1)
        widest = max(fields[field].bits, layer.inputs * self.operand.width)
        if widest > MAX_TOKEN_BITS:
            raise self.refuse(
                f"a token needs {widest:,} bits, above the limit of {MAX_TOKEN_BITS:,}. "
                "Use fewer channels, or requantise them to fewer bits."
            )
        self.reuse = whole("reuse", reuse, most=MAX_REUSE)
        if given.tokens % self.reuse:
            raise self.refuse(f"reuse={reuse} must divide the {given.tokens} tokens of a period.")
        self._multipliers_free = multipliers is None and rows is None
        wanted = DEFAULT_MULTIPLIERS if multipliers is None else multipliers
        wanted = whole("multipliers", wanted, most=MAX_MULTIPLIERS)
        rows = None if rows is None else whole("rows", rows, most=min(wanted, MAX_ROWS))
        self.tiling = Tiling.of(layer, wanted, rows)

    def _check(self, parts: Sequence[Field]) -> None:
        count = sum(part.count or 1 for part in parts)
        if count != self.layer.inputs:
            raise self.refuse(
                f"type mismatch: the weights take {self.layer.inputs} inputs, but a token has "
                f"{count} numbers. Weights are outputs x inputs."
            )
        if any(part.unit.axis is not None for part in parts):
            raise self.refuse(
                "type mismatch: a position counts from the frame's origin. Subtract another "
                "position first, or use .steps()."
            )
        if any(part.unit.index for part in parts):
            raise self.refuse("type mismatch: an index is not a number. Select the other fields.")

    def foldings(self) -> Sequence[int]:
        if not self._multipliers_free:
            return ()
        inputs, outputs = self.layer.inputs, self.layer.outputs
        wanted = [*range(1, inputs), *range(inputs, inputs * outputs + 1, inputs)]
        return sorted(
            {Tiling.of(self.layer, n).multipliers for n in wanted if n <= MAX_MULTIPLIERS}
        )

    def fold(self, folding: int) -> None:
        self.tiling = Tiling.of(self.layer, folding)

    def tables(self) -> tuple[Table, Table]:
        return tables_of(self.layer, self.tiling)

    def loaded_tables(self, live: Set[str]) -> Sequence[Table]:
        return self.tables() if self.layer.loaded else ()

    @property
    def latency(self) -> int:
        """Cycles from a read to its first write."""
        return (self.tiling.cycles - 1) * self.reuse + 1 + self.depth

    @property
    def depth(self) -> int:
        """Cycles after a token's last turn: operand, product, tree, sum, requantiser and result."""
        return 4 + self.tiling.levels + (3 if self.layer.requantises else 0)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"tokens": {*self.inputs["tokens"].names, *(live & {SLOT})}}

    def busy_cycles(self) -> int:
        return self.type.tokens * self.tiling.cycles

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        starts, reuse = arriving["tokens"].from_zero(), self.reuse
        if self.type.chunk % reuse:
            starts = Timing.even(period, self.type.tokens // reuse)
        elif reuse > 1 or -greatest_delay(starts, starts.shifted(1))[0] < self.tiling.cycles:
            starts = spread(period, self.type.chunks, self.type.chunk // reuse)
        reads = Read.in_order("tokens", starts.each((reuse, 0)))
        return Schedule({"tokens": reads}, starts.each((reuse, 1)).delayed(self.latency))

    def memories(self, live: Set[str]) -> list[Memory]:
        sweeps = self.type.tokens // self.reuse
        return [
            Memory(table.depth, table.width, table.depth * sweeps, 0, holds_weights=True)
            for table in self.tables()
        ]

    def _parts(self) -> tuple[Logic, Logic, Logic]:
        """One multiplier with its share of the tree, a row's accumulator, and its requantiser."""
        layer, operand, sums = self.layer, self.operand.width, self.sums.width
        product, scaled = operand + layer.weight.width, sums + layer.multiplier_bits
        multiplier = Logic(
            gated_bits=product * (1 + (1 - 1 / self.tiling.columns) / (TREE_RADIX - 1)),
            add_bits=product,
            multiply_bit_pairs=operand * layer.weight.width,
        )
        accumulator = Logic(gated_bits=sums, add_bits=sums, select_bits=sums)
        if not layer.requantises:
            return multiplier, accumulator, Logic()
        registers = layer.multiplier_bits + scaled + sums + layer.bits
        shifter = scaled * scaled.bit_length()
        # The factor stays, but its product follows the accumulator through every step.
        accumulator += Logic(multiply_bit_pairs=sums * layer.multiplier_bits)
        requantiser = Logic(gated_bits=registers, add_bits=sums, select_bits=shifter)
        return multiplier, accumulator, requantiser

    def built_from(self, live: Set[str]) -> Logic:
        multiplier, accumulator, requantiser = self._parts()
        tiling, waiting = self.tiling, self.sums.width * (self.reuse - 1) * (self.tiling.steps > 1)
        row = multiplier * tiling.columns + accumulator + requantiser
        row += gated(waiting, (self.reuse - 1) * (waiting > 0)) + Logic(select_bits=waiting)
        row += Logic(clock_gates=2 + tiling.levels + 4 * self.layer.requantises)
        operands, results = tiling.columns * self.operand.width, self.type.fields[self.field].bits
        choices = (self.reuse * self.layer.inputs - tiling.columns) * self.operand.width
        held = gated(operands) + gated(results, -(-tiling.passes // SEGMENT_PASSES)) * self.reuse
        held += Logic(self.depth * token_bits(self.type.only(live & {SLOT}).fields))
        held += Logic(select_bits=choices + results * (self.reuse - 1))
        control = counters(tiling.steps, tiling.cycles, tiling.passes, *[self.reuse] * 3)
        return (
            row * tiling.rows
            + held
            + control
            + Logic(control_bits=self.depth + 3 * tiling.levels + 5, timers=2)
        )

    def arithmetic(self) -> dict[str, int]:
        """The events of its rows in a period, which any array of multipliers would have."""
        multiplier, accumulator, requantiser = self._parts()
        outputs, steps = self.type.tokens * self.layer.outputs, self.tiling.steps
        products = outputs * self.layer.inputs
        # A sum that waits for its next turn is written once more.
        waiting = Logic(gated_bits=outputs * (steps - 1) * self.sums.width * (self.reuse > 1))
        work = multiplier * products + (accumulator * steps + requantiser) * outputs + waiting
        return {"multiply_accumulates": products, **work.in_turns().events()}

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """Each turn also loads its operands, and each result shifts through a segment."""
        operands = self.tiling.cycles * self.tiling.columns * self.operand.width
        results = self.type.fields[self.field].bits * min(self.tiling.passes, SEGMENT_PASSES)
        moves = Logic(gated_bits=operands + results).events(self.type.tokens)
        return Counter(self.arithmetic()) + Counter(moves)

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"multipliers": self.tiling.multipliers}
