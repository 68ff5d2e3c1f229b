"""A network's graph: each step of its description, out of the library's operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.dense import dense
from streamgrid.dataflow.operators.gather import Unroll, gather
from streamgrid.dataflow.operators.interpolate import interpolate
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION, rounded_shift
from streamgrid.dataflow.operators.splitting import in_chunks, in_input_order
from streamgrid.dataflow.operators.window_search import nearest_features
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing.expressions import Record, Vector, balanced, maximum, where
from streamgrid.dataflow.tracing.values import Value, as_value
from streamgrid.dataflow.types import XYZ
from streamgrid.training.network.balancing import Folding, foldings, pace
from streamgrid.training.network.description import (
    FRAME,
    SOURCE,
    Attributes,
    Blend,
    CodedPositions,
    Derived,
    Excess,
    Gathering,
    LinearLayer,
    Maximum,
    Mean,
    NeighborSearch,
    Values,
)
from streamgrid.training.network.formats import (
    CODES,
    MEAN_FRACTION,
    LayerIntegers,
    coded,
    output_format,
)
from streamgrid.training.network.inlet import FEATURES, network_points
from streamgrid.training.network.searches import IndexStreams, Searches, in_slots


def network_graph(
    searches: Searches,
    blocks: Mapping[str, LayerIntegers],
    multipliers: int | None,
    folding: str,
    load: bool,
    features: Sequence[str],
) -> Graph:
    """`features` name the attributes of a sensor's packets that are a point's further channels."""
    searches = searches.opened(searches.approximation) if searches.open_frames else searches
    points = network_points(searches, features)
    folded = foldings(searches, multipliers, folding)
    # A stored PointNet2 has buffers for the indices that its samples carry.
    carried = searches.gathers_whole_points
    index = IndexStreams(searches, points, pace(searches, multipliers, folding), carried)
    logits = _Design(searches, index, blocks, folded, load)[searches.description.logits]
    if searches.open_frames:
        return Graph(logits=logits, labels=logits.map(_greatest_place, name="label"))
    if searches.splits_on_chip and searches.description.task == "segment":
        logits = in_input_order(logits, points)
    return Graph(logits=logits)


class _Design(dict[str, Stream]):
    """The stream of each step that gives values. It has one field, a vector."""

    def __init__(
        self,
        searches: Searches,
        index: IndexStreams,
        blocks: Mapping[str, LayerIntegers],
        foldings: Mapping[str, Folding],
        load: bool,
    ) -> None:
        super().__init__()
        self._searches, self._blocks, self._foldings, self._load = searches, blocks, foldings, load
        self._description, self._index = searches.description, index

    def __missing__(self, name: str) -> Stream:
        step = self._description.values(name)
        self[name] = self._in_chunks_of(step.rows, self._built(step), name)
        return self[name]

    def _in_chunks_of(self, rows: str, stream: Stream, name: str) -> Stream:
        chunks = self._searches.chunks(rows)
        if stream.type.chunks == chunks or stream.type.tokens == 1:
            return stream
        if (name := f"{name}.in_{chunks}") not in self:
            self[name] = in_chunks(stream, chunks, name)
        return self[name]

    def _for(self, rows: str, name: str) -> Stream:
        """The values of step `name`, in the chunks of the `rows` that take them."""
        return self._in_chunks_of(rows, self[name], name)

    def _built(self, step: Values) -> Stream:
        match step:
            case Attributes():
                return self._index[SOURCE][FEATURES]
            case CodedPositions():
                return self._coordinates(step)
            case LinearLayer():
                return self._dense(step)
            case Gathering():
                return self._gather(step)
            case Maximum():
                return self[step.of].reduce("max", self._run(step), name=step.name)
            case Mean():
                return _mean(self[step.of], self._run(step), step)
            case Excess():
                return self[step.of].map(_excess, self[step.over], name=step.name)
            case Blend():
                found = self._index.blended(step)
                given = self._for(step.search, step.of)
                return interpolate(found, given, fraction=WEIGHT_FRACTION, name=step.name)
        return self[step.reads[0]]

    def _run(self, step: Derived) -> int | str:
        search = self._description.search(self._description.values(step.of).rows)
        return search.k if search else FRAME

    def _coordinates(self, step: CodedPositions) -> Stream:
        resolution = float(self._searches.approximation.resolution)
        search = self._description.search(step.rows)
        points = (self._neighbours(search) if search else self._index[step.rows])[XYZ]

        def code(point: Record, query: Record | None = None) -> list[Value]:
            lengths = [p.from_zero() for p in point.xyz] if query is None else point.xyz - query.xyz
            return [coded(each.steps(), resolution, step.step) for each in lengths]

        if search and step.relative:
            queries = self._index.at(search.queries, search.name)
            return points.map(code, queries.broadcast(), name=step.name)
        return points.map(code, name=step.name)

    def _dense(self, step: LinearLayer) -> Stream:
        streams = [self._for(step.rows, name) for name in step.inputs]
        own = [self._description.values(name).rows == step.rows for name in step.inputs]
        inputs = [
            each if is_own else each.broadcast() for each, is_own in zip(streams, own, strict=True)
        ]
        if not own[0]:
            lead = streams[own.index(True)]
            inputs[0] = lead.map(lambda _, held: held, inputs[0], name=f"{step.name}.spread")
        bits, relu = output_format(step.slope, step.name == self._description.logits)
        return dense(
            inputs,
            **self._blocks[step.name]._asdict(),
            relu=relu,
            bits=bits,
            weight_bits=step.weight_bits,
            **self._foldings[step.name]._asdict(),
            load=self._load,
            name=step.name,
        )

    def _gather(self, step: Gathering) -> Stream:
        search = self._description.search(step.rows)
        if search and self._searches.gathers_whole_points:
            return self._neighbours(search)[FEATURES]
        indices = self._slots(search) if search else self._index[step.rows].index
        return gather(indices, self._for(step.rows, step.of), name=step.name)

    def _neighbours(self, search: NeighborSearch) -> Stream:
        """Their positions, and with `gathers_whole_points` their features too."""
        name = f"{search.name}.gather"
        if name not in self:
            points = self._index.at(search.references, search.name)
            for step in (
                self._description.all(Gathering) if self._searches.gathers_whole_points else ()
            ):
                if step.rows == search.name:
                    points = points.map(_with_features, self[step.of], name=f"{search.name}.points")
            self[name] = gather(self._slots(search), points, name=name)
        return self[name]

    def _slots(self, search: NeighborSearch) -> Stream:
        """An index for each slot of its lists, which all its gathers share."""
        name = f"{search.name}.gather.slots"
        if name not in self:
            self[name] = Unroll(unshuffled(self._lists(search)), name).output
        return self[name]

    def _lists(self, search: NeighborSearch) -> Stream:
        if search.among is None:
            lists = self._index[search.name].index
        else:
            chosen, name = self._searches.approximation_of(search), f"{search.name}.search"
            found = nearest_features(self[search.among], search.depth, chosen, name)
            lists = in_slots(self._index.paced(found), search)
        averaged = (self._description.values(mean.of) for mean in self._description.all(Mean))
        if all(values.rows != search.name for values in averaged):
            return lists
        # An empty slot repeats the list's first entry, which changes a mean but no maximum.
        return lists.map(lambda i: where(i.is_empty(), i[0], i), name=f"{search.name}.padded")


def _mean(values: Stream, run: int | str, step: Mean) -> Stream:
    """One divider gives the share of a row, by which each channel's sum is multiplied."""
    counted = values.map(lambda each: {"total": each, "rows": 1}, name=f"{step.name}.terms")

    def mean(sums: Record) -> list[Value]:
        share = as_value(2**MEAN_FRACTION) // sums.rows
        shift = MEAN_FRACTION - step.finer
        return [rounded_shift(total * share, shift).clip(*CODES) for total in sums.total]

    return counted.reduce("sum", run, name=f"{step.name}.sum").map(mean, name=step.name)


def _greatest_place(logits: Vector) -> Value:
    """The place of the greatest logit, and of equal ones the first."""

    def better(a: tuple[Value, Value], b: tuple[Value, Value]) -> tuple[Value, Value]:
        return maximum(a[0], b[0]), where(a[0] >= b[0], a[1], b[1])

    return balanced(better, [(logit, as_value(place)) for place, logit in enumerate(logits)])[1]


def _excess(values: Vector, over: Vector) -> Computed:
    return maximum(values - over, 0)


def _with_features(point: Record, features: Vector) -> Computed:
    return {**point, FEATURES: features}
