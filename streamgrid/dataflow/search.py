"""Neighbour search over a sliding window of chunks, on whichever engine is set."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from streamgrid import plugins
from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.windows import Window
from streamgrid.dataflow.operator import Operator, blaming
from streamgrid.dataflow.operators.source import overridden
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.types import MAX_WIDTH, SLOT, XYZ, Field, Index, StreamType, Unit
from streamgrid.errors import GraphError

ENGINES = {"tiles": "streamgrid.dataflow.operators.tiles:tiles"}
MAX_K = 256


@dataclass(frozen=True, eq=False)
class Search:
    """What an engine is asked for. An engine is a function from this to a stream.

    `references` is `queries` itself in a search within one stream. `units` is the number of
    distance units, which changes timing and never a result.
    """

    name: str
    queries: Stream
    references: Stream
    k: int
    approximation: Approximation
    units: int

    @property
    def window(self) -> Window:
        return self.approximation.chunk_window()

    @property
    def coordinate_bits(self) -> int:
        """The width of the difference between any two coordinates, without its sign."""
        fields = [s.type.fields[axis] for s in (self.queries, self.references) for axis in XYZ]
        return max(max(f.high for f in fields) - min(f.low for f in fields), 1).bit_length()

    def result_type(self, queries: StreamType) -> StreamType:
        """Lists of `distance2` and `index` in the order of `queries`; all ones is an empty slot."""
        given, window = self.references.type, self.window
        far = 2 ** (2 * self.coordinate_bits + 2) - 1
        nowhere = 2 ** (window.span * given.chunk).bit_length() - 1
        place = Index(given.order.of, given.chunk, window.before, window.after)
        fraction = 2 * given.fields["x"].unit.fraction
        fields = {
            "distance2": Field(0, far, Unit(fraction, 2, empty=far), self.k),
            "index": Field(0, nowhere, Unit(index=place, empty=nowhere), self.k),
        }
        if queries.shuffled:
            fields[SLOT] = queries.fields[SLOT]
        return replace(queries, fields=fields, lanes=1)


def knn(
    queries: Stream,
    references: Stream | None = None,
    *,
    k: int = 16,
    approximation: Approximation | None = None,
    units: int | None = None,
    name: str = "knn",
    **settings: Any,
) -> Stream:
    """Each query's `k` nearest references, as vectors `distance2` and `index`, nearest first.

    Ties go to the earlier point in the stream. Without `references` the queries search each
    other, and find themselves too. The approximation defaults to the source's, and `settings`
    override it.
    """
    with blaming(name):
        searched = queries if references is None else references
        chosen = overridden(approximation or searched.type.approximation, settings)
        units = whole("units", chosen.leaf if units is None else units, most=4096)
        search = Search(name, queries, searched, whole("k", k, most=MAX_K), chosen, units)
        _check(search)
        found = plugins.find("engine", chosen.engine, ENGINES)(search)
    return found.output if isinstance(found, Operator) else found


def _check(search: Search) -> None:
    queries, references = search.queries[XYZ].type, search.references[XYZ].type
    if (queries.chunks, queries.open_frames) != (references.chunks, references.open_frames):
        raise GraphError("rate mismatch: queries and references must have the same chunks.")
    for axis in XYZ:
        mine, theirs = queries.fields[axis], references.fields[axis]
        like_x = replace(references.fields["x"].unit, axis=theirs.unit.axis)
        if mine.unit != theirs.unit or theirs.unit != like_x or mine.count or theirs.count:
            raise GraphError(
                f"type mismatch: {axis} must be one number in one unit, with the same fraction "
                "bits in queries and references. Use .floor()."
            )
    fields = search.result_type(queries).fields
    if fields["distance2"].width + fields["index"].width > MAX_WIDTH:
        raise GraphError(
            f"a distance and an index need more than {MAX_WIDTH} bits together. "
            "Use fewer bits, or a smaller chunk or window."
        )
