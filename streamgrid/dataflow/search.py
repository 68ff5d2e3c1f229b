"""What a search asks of its engine, and the lists that come back."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace

from streamgrid.cloud.approximation import Approximation, window_of
from streamgrid.cloud.windows import Window
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import SLOT, XYZ, Field, Index, StreamType, Unit
from streamgrid.errors import GraphError


@dataclass(frozen=True, eq=False)
class Search:
    """What an engine is asked for. An engine is a function from this to a stream.

    `references` is `queries` itself in a search within one stream. `units` is the number of
    distance units, which changes timing and never a result; with `units_free` it is only a default.
    `radius2` is set in a range search. An engine may use it to skip work, and whatever it returns
    from beyond is emptied afterwards. `with_points` and `with_exact` are as in `knn`; an engine
    may leave out the points, which are then joined to its lists. So is `distance_bits`, which an
    engine may ignore.
    """

    name: str
    queries: Stream
    references: Stream
    k: int
    approximation: Approximation
    units: int
    units_free: bool = False
    radius2: Value | None = None
    with_points: bool = False
    with_exact: bool = False
    distance_bits: int | None = None

    @property
    def deadline(self) -> int | None:
        """The deadline in steps, or None for an exact search."""
        deadline = self.approximation.deadline
        if isinstance(deadline, float):
            raise GraphError(
                f"deadline={deadline:g} is a share of a full search, which is profiled only for a "
                "pipeline's own approximation. Use --set deadline=..., or give a number of steps."
            )
        return deadline

    @property
    def window(self) -> Window:
        return window_of(self.approximation)

    @property
    def coordinate_bits(self) -> int:
        """The width of the difference between any two coordinates, without its sign."""
        fields = [s.type.fields[axis] for s in (self.queries, self.references) for axis in XYZ]
        return max(max(f.high for f in fields) - min(f.low for f in fields), 1).bit_length()

    def result_type(
        self, queries: StreamType, window: Window | None = None, distance_bits: int | None = None
    ) -> StreamType:
        """Lists of `distance2` and `index` in the order of `queries`; all ones is an empty slot.

        By default they reach across the approximation's window, and hold any distance.
        """
        given, window = self.references.type, window or self.window
        far = 2 ** (distance_bits or 2 * self.coordinate_bits + 2) - 1
        nowhere = 2 ** (window.span * given.chunk).bit_length() - 1
        place = Index(given.order.of, given.chunk, window.before, window.after)
        unit = given.fields["x"].unit
        fields = {
            "distance2": Field(0, far, Unit(2 * unit.fraction, 2 * unit.power, empty=far), self.k),
            "index": Field(0, nowhere, Unit(index=place, empty=nowhere), self.k),
        }
        if queries.shuffled:
            fields[SLOT] = queries.fields[SLOT]
        return replace(queries, fields=fields, lanes=1)


def key_bits(lists: StreamType, live: Set[str]) -> int:
    """The bits of a list's entry: a distance, and below it the index if that is read."""
    return sum(lists.fields[name].width for name in {"distance2", *(live & {"index"})})
