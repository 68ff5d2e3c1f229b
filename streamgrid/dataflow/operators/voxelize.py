"""One token for each occupied voxel: floor to cells, sort by Morton key, and merge equal keys."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from streamgrid.checks import positive
from streamgrid.cloud.approximation import AUTO
from streamgrid.dataflow.logic import Logic
from streamgrid.dataflow.operator import Memory, Read, Schedule, blaming
from streamgrid.dataflow.operators.reduce import mean_of
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.operators.sort import KeySorter, merge_window, ways_of
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import Record, elementwise
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import MAX_WIDTH, XYZ, Field, Unit
from streamgrid.errors import GraphError

COUNT = "count"
MAX_CELL_BITS = (MAX_WIDTH - 1) // 3
MAX_COUNT = 2**16 - 1
# From a token's address until its merged state can be read back.
MERGE_LATENCY = 3


class MergeVoxels(KeySorter):
    """Sorts each chunk of `cells` by Morton key, and walks the last `ways` chunks in that order.

    A token hands its count and attributes on to the next one of its cell, and becomes invalid.
    So a voxel is merged for as long as it recurs within the window, and leaves with its last
    point, or on reaching `most` points. `terms` says of each attribute whether to keep the "sum",
    the "min", the "max" or the "first", which is that of the least `first_by` if this is given.
    """

    def __init__(
        self,
        cells: Stream,
        terms: Mapping[str, str],
        first_by: str | None,
        ways: int,
        name: str,
        most: int = MAX_COUNT,
        chosen_by: object = None,
    ) -> None:
        super().__init__(name, keys=cells, tokens=cells)
        given = cells.type
        self.run, self.ways, self.terms, self.first_by = given.chunk, ways, terms, first_by
        widths = {axis: given.fields[axis].width for axis in XYZ}
        if (widest := max(widths.values())) > MAX_CELL_BITS:
            raise self.refuse(
                f"cells have {widest} bits on an axis, and a Morton key holds "
                f"{MAX_CELL_BITS}. Use larger voxels, or fewer bits."
            )
        # The axis and the bit of a cell behind each bit of the key, from the lowest.
        self.morton = [(axis, bit) for bit in range(widest) for axis in XYZ if bit < widths[axis]]
        self.key = Field(0, 2 ** len(self.morton) - 1)
        reach = given.chunk if ways == 1 else most if given.open_frames else given.tokens
        self.most = min(most, reach)
        fields = {axis: given.fields[axis] for axis in XYZ} | {COUNT: Field(0, self.most)}
        for field, how in terms.items():
            fields[field] = self._sum(field) if how == "sum" else given.fields[field]
        order = given.made_into(self, given.chunk, MergeVoxels, chosen_by or cells.producer, ways)
        self.type = replace(given, fields=fields, order=order, lanes=1, filtered=True)

    def _sum(self, name: str) -> Field:
        field = self.inputs["tokens"].type.fields[name]
        low, high = min(field.low, 0) * self.most, max(field.high, 0) * self.most
        total = Field(low, high, Unit(field.unit.fraction, field.unit.power), field.count)
        if total.width > MAX_WIDTH:
            raise self.refuse(f"the sum of {name!r} needs {total.width} bits; {MAX_WIDTH} fit.")
        return total

    def attributes(self, live: Set[str]) -> list[str]:
        """Those that have to be merged to give the `live` fields."""
        needs_order = any(self.terms.get(name) == "first" for name in live)
        return [n for n in self.terms if n in live or (needs_order and n == self.first_by)]

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"keys": set(XYZ), "tokens": set(self.attributes(live))}

    @property
    def merged_words(self) -> int:
        return self.ways * self.type.tokens

    @property
    def wait(self) -> int:
        """Cycles by which the newer chunks may hold up a token of the oldest."""
        return (self.ways - 1) * self.run

    def busy_cycles(self) -> int:
        walk = self.wait + max(self.run, MERGE_LATENCY if self.ways > 1 else 0)
        return max(self.sorted_words, self.type.chunks * walk)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        fetches = self.fetches(period)
        reads = {
            "keys": self.key_reads(period),
            "tokens": Read.window("tokens", fetches, ((self.ways * self.run, 1),), self.run),
        }
        leaves = fetches.shifted(self.ways - 1).delayed(self.wait + MERGE_LATENCY + (self.ways > 1))
        return Schedule(reads, leaves.each((self.run, 1)))

    def _bits(self, names: Sequence[str] | Set[str]) -> int:
        return sum(self.type.fields[name].bits for name in names)

    def memories(self, live: Set[str]) -> list[Memory]:
        if self.ways == 1:
            return super().memories(live)
        tokens, state = self.type.tokens, self._bits([COUNT, *self.attributes(live)])
        held = (self.ways - 1) * tokens
        return [
            *super().memories(live),
            Memory(self.ways * self.run, state, held, held),
            Memory(self.run, 1 + self._bits(live), tokens, tokens),
        ]

    def _accumulator(self, live: Set[str]) -> Logic:
        state, key = self._bits([COUNT, *self.attributes(live)]), self.key.width
        result = Logic(self._bits(live)) if self.ways == 1 else Logic(select_bits=state)
        return Logic(state + 2 * key, add_bits=state, select_bits=state + key, timers=2) + result

    def built_from(self, live: Set[str]) -> Logic:
        return super().built_from(live) + self._accumulator(live)

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        events = Counter(super().activity(live))
        return events + Counter(self._accumulator(live).events(self.merged_words))


def voxelize(
    points: Stream,
    voxel: float | Sequence[float],
    *,
    keep: str | Mapping[str, str] = "first",
    first_by: str | None = None,
    window: int | Sequence[int] | None = None,
    name: str = "voxelize",
) -> Stream:
    """A token for each cell of `floor(point / voxel)`: its centre, `count` and attributes.

    `voxel` is a whole number of the source's steps, or one for each of x, y and z. `keep` is
    "first", "mean", "sum", "min" or "max", for all attributes or for each by name. The first point
    is the earliest in the stream, or the one with the least value of the attribute `first_by`. A
    voxel is merged for as long as it recurs within `window` chunks, by default the source's; after
    a longer gap it comes out again.
    """
    with blaming(name):
        sizes = _sizes(points, voxel)
        ways = ways_of(merge_window(points, window))
        kept = _kept(points, keep, first_by)
    fields = points.type.fields
    lowest: dict[str, int] = {}
    # A fixed origin may lie within a cell.
    origin = zip(XYZ, points.type.origin or (0, 0, 0), strict=True)
    phases = {a: steps % sizes[a] * (fields[a].unit.axis is not None) for a, steps in origin}

    def cells_of(point: Record) -> Computed:
        cells = {axis: _cell(point[axis], sizes[axis], phases[axis]) for axis in XYZ}
        lowest.update({axis: min(cell.node.low, 0) for axis, cell in cells.items()})
        return {**point, **{a: c - lowest[a] if lowest[a] else c for a, c in cells.items()}}

    def finished(merged: Record) -> Computed:
        centres = {
            a: _centre(merged[a], lowest[a] * sizes[a] - phases[a], sizes[a], fields[a].unit)
            for a in XYZ
        }
        means = {
            field: elementwise(mean_of, merged[field], merged[COUNT], fields[field])
            for field, how in kept.items()
            if how == "mean"
        }
        return {**merged, **centres, **means}

    cells = unshuffled(points).map(cells_of, name=f"{name}.cells", lanes=1)
    terms = {field: "sum" if how == "mean" else how for field, how in kept.items()}
    merged = MergeVoxels(
        cells, terms, first_by, ways, f"{name}.merge", chosen_by=(points.producer, sizes)
    )
    merged.origin_multiple = 1 if points.type.origin else math.lcm(*sizes.values())
    return merged.output.map(finished, name=name)


def _sizes(points: Stream, voxel: float | Sequence[float]) -> dict[str, int]:
    """A voxel's steps along each axis."""
    for axis, field in points[XYZ].type.only(XYZ).fields.items():
        if field.unit.power != 1 or field.count:
            raise GraphError(f"type mismatch: {axis} must be one position or one length.")
    lengths = list(voxel) if isinstance(voxel, list | tuple | np.ndarray) else [voxel] * 3
    if len(lengths) != 3:
        raise GraphError(f"voxel={voxel} is impossible. Give one size, or one for x, y and z.")
    sizes = [_steps(points, positive("voxel", length)) for length in lengths]
    if not points.type.origin and math.lcm(*sizes) > 2**points.type.approximation.bits:
        raise GraphError(
            f"the grids of voxel={voxel} meet only every {math.lcm(*sizes):,} steps, which is more "
            "than the source's bits cover. Give the source more bits, or a fixed origin."
        )
    return dict(zip(XYZ, sizes, strict=True))


def _steps(points: Stream, voxel: float) -> int:
    step = points.type.approximation.resolution
    size = 0 if step == AUTO else round(min(voxel / float(step), 2.0**62))
    if size < 1 or not math.isclose(size * float(step), voxel, rel_tol=1e-9):
        raise GraphError(
            f"voxel={voxel:g} must be a whole number of steps, and the source has "
            f"resolution={step}. Use source(resolution={voxel:g}), or a whole fraction of that."
        )
    if size > 2**points.type.approximation.bits:
        raise GraphError(f"voxel={voxel:g} is more than the source's bits cover. Use more bits.")
    return size


def _kept(points: Stream, keep: str | Mapping[str, str], first_by: str | None) -> dict[str, str]:
    """What to keep of each attribute."""
    fields = {name: points.type.fields[name] for name in points.names if name not in XYZ}
    asked = keep if isinstance(keep, Mapping) else {}
    for how in asked.values() if isinstance(keep, Mapping) else [keep]:
        if how not in ("first", "mean", "sum", "min", "max"):
            raise GraphError(f"keep={how} is impossible. Use min, max, first, mean or sum.")
    for name in [*asked, *([first_by] if first_by else [])]:
        if name not in fields:
            raise GraphError(f"there is no attribute {name!r}, only {', '.join(fields) or 'none'}.")
    if first_by and (fields[first_by].count or asked.get(first_by, "first") != "first"):
        raise GraphError(f"first_by={first_by} must be one number, of which the first is kept.")
    if COUNT in fields:
        raise GraphError(f"it adds a field {COUNT!r}, which the points have. Rename that in a map.")
    default = keep if isinstance(keep, str) else "first"
    kept = {name: "first" if name == first_by else asked.get(name, default) for name in fields}
    for name, field in fields.items():
        if field.unit.index:
            raise GraphError(f"{name!r} is an index, which a voxel cannot keep. Leave it out.")
        if kept[name] == "sum" and field.unit.axis is not None:
            raise GraphError(f"{name!r} is a position, which has no sum. Keep its mean.")
    return kept


def _cell(coordinate: Value, size: int, phase: int) -> Value:
    steps = coordinate.steps() + phase if phase else coordinate.steps()
    if coordinate.unit.axis is not None and coordinate.unit.fraction > 0:
        # A position of whole steps is the middle of its step.
        steps += 0.5
    steps = steps.floor()
    return steps.divide(size, 0) if size & (size - 1) else steps >> size.bit_length() - 1


def _centre(cell: Value, start: int, size: int, like: Unit) -> Value:
    """The middle of a cell, where cell 0 begins `start` steps from the origin."""
    halves = 2 * start + size - (like.axis is not None)
    fraction = halves % 2
    node = nodes.multiply(cell.node, nodes.constant(size << fraction))
    if halves:
        node = nodes.add(node, nodes.constant(halves >> 1 - fraction))
    return Value(node, Unit(fraction, 1, like.axis))
