"""Neighbour search over a sliding window of chunks, on whichever engine is set."""

from __future__ import annotations

import zlib
from dataclasses import replace
from functools import partial

from streamgrid import plugins
from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.joins import check_frame_ends
from streamgrid.dataflow.operator import Operator, blaming
from streamgrid.dataflow.operators.source import overridden
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import Record, Vector, minimum, parameter, where
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import MAX_WIDTH, XYZ, Field, fixed
from streamgrid.errors import GraphError
from streamgrid.settings import Setting

ENGINES = {
    "tiles": "streamgrid.dataflow.operators.tiles:tiles",
    "kdtree": "streamgrid.dataflow.operators.kdtree:kdtree",
    "image": "streamgrid.dataflow.operators.image:image",
}
EXACT = "exact"
MAX_K = 256
MAX_UNITS = 4096


def knn(
    queries: Stream,
    references: Stream | None = None,
    *,
    k: int = 16,
    approximation: Approximation | None = None,
    units: int | None = None,
    name: str = "knn",
    with_points: bool = False,
    with_exact: bool = False,
    distance_bits: int | None = None,
    **settings: Setting,
) -> Stream:
    """Each query's `k` nearest references, as vectors `distance2` and `index`, nearest first.

    Ties go to the earlier point in the stream. Without `references` the queries search each
    other, and find themselves too. The approximation defaults to the source's, and `settings`
    override it. `with_points` adds the query's own x, y and z. `with_exact` adds the flag `exact`
    of the `image` engine, which is set only where the list is proved to be the exact one.
    With `distance_bits`, a neighbour whose raw `distance2` needs more bits may be left out, which
    makes the `tiles` engine smaller.
    """
    with blaming(name):
        search = _asked(name, queries, references, k, approximation, units, settings)
        if distance_bits is not None:
            search = replace(search, distance_bits=whole("distance_bits", distance_bits, 3))
        return _run(replace(search, with_points=with_points, with_exact=with_exact))


def range_search(
    queries: Stream,
    references: Stream | None = None,
    *,
    radius: float | Value,
    k: int = 16,
    approximation: Approximation | None = None,
    units: int | None = None,
    name: str = "range",
    with_points: bool = False,
    with_exact: bool = False,
    **settings: Setting,
) -> Stream:
    """As `knn`, but only references within `radius`, the bound included; other slots are empty.

    `count` is the number of filled slots, and `full` says that there may be more than `k`.
    `radius` is a number in the user's units, or a `parameter`: a length, or an area for its square.
    Either way the host sends it with each frame, in that frame's steps.
    """
    with blaming(name):
        search = _asked(name, queries, references, k, approximation, units, settings)
        radius2 = _squared(radius, search.result_type(queries.type).fields["distance2"])
        found = _run(
            replace(search, radius2=radius2, with_points=with_points, with_exact=with_exact)
        )
        radius2 = _squared(radius, found.type.fields["distance2"])

    def within(lists: Record) -> Computed:
        inside = lists.distance2 <= radius2
        kept = {f: where(inside, lists[f], _empty(lists[f][0])) for f in ("distance2", "index")}
        count = Vector(flag.steps() for flag in inside).sum()
        asked = {f: lists[f] for f in (*XYZ * with_points, *(EXACT,) * with_exact)}
        return {**kept, "count": count, "full": inside[-1], **asked}

    return found.map(within, name=f"{name}.within")


def _squared(radius: float | Value, distance2: Field) -> Value:
    """The greatest raw distance within `radius`, which is never that of an empty slot."""
    fraction, power = distance2.unit.fraction, distance2.unit.power
    if power not in (0, 2):
        raise GraphError("type mismatch: a radius needs coordinates that are lengths or numbers.")
    is_square = not isinstance(radius, Value) or radius.unit.power == power == 2
    if not isinstance(radius, Value):
        length = positive("radius", radius)
        radius = parameter(
            f"radius2_{zlib.crc32(repr((length, fraction)).encode()):08x}",
            fixed(MAX_WIDTH - 1, fraction),
            unit="area" if power else "number",
            default=length * length,
        )
    assert isinstance(radius, Value)
    if radius.unit.axis is not None or not (is_square or 2 * radius.unit.power == power):
        way_out = "unit='length'), or unit='area' for its square" if power else "unit='number')"
        raise GraphError(
            f"type mismatch: the radius is {radius.unit}. Use parameter(..., {way_out}."
        )
    area = (radius if is_square else radius * radius).floor(fraction)
    return minimum(area, Value(nodes.constant(distance2.high - 1), area.unit))


def _empty(like: Value) -> Value:
    assert like.unit.empty is not None
    return Value(nodes.constant(like.unit.empty), like.unit)


def _asked(
    name: str,
    queries: Stream,
    references: Stream | None,
    k: int,
    approximation: Approximation | None,
    units: int | None,
    settings: dict[str, Setting],
) -> Search:
    searched = queries if references is None else references
    chosen = overridden(approximation or searched.type.approximation, settings)
    count = whole("units", chosen.leaf if units is None else units, most=MAX_UNITS)
    k = whole("k", k, most=MAX_K)
    search = Search(name, queries, searched, k, chosen, count, units_free=units is None)
    _check(search)
    return search


def _run(search: Search) -> Stream:
    """Its engine's stream, whose last stage then stands for the whole search."""
    found = plugins.find("engine", search.approximation.engine, ENGINES)(search)
    stream = found.output if isinstance(found, Operator) else found
    if search.with_exact and EXACT not in stream.names:
        raise GraphError(f"engine={search.approximation.engine} proves no list exact; image does.")
    if search.with_points and "x" not in stream.names:
        points, name = search.queries[XYZ], f"{search.name}.points"
        stream = stream.map(lambda lists, point: {**lists, **point}, points, name=name)
    stream.producer.recipe = partial(answered, search)
    return stream


def answered(search: Search) -> Operator:
    """The last stage of the engine that answers `search`."""
    with blaming(search.name):
        _check(search)
        return _run(search).producer


def _check(search: Search) -> None:
    queries, references = search.queries[XYZ].type, search.references[XYZ].type
    if (queries.chunks, queries.open_frames) != (references.chunks, references.open_frames):
        raise GraphError("rate mismatch: queries and references must have the same chunks.")
    check_frame_ends(queries, references)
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
