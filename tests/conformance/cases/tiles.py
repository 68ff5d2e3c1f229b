"""The `tiles` engine, and joins across its order."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick, seeds


@seeds(4)
def case_tiles(rng):
    leaf = pick(rng, 2, 3, 4)
    chunk = leaf * pick(rng, 4, 6, 8)
    points = sg.source(chunk=chunk, leaf=leaf, bits=pick(rng, 5, 16))
    found = sg.knn(
        points,
        k=pick(rng, 1, 3),
        window=pick(rng, 1, 2, 3, (2, 0)),
        deadline=pick(rng, None, 3 * leaf, 4 * leaf),
        units=pick(rng, 1, leaf, 2 * leaf),
    )
    return Case(sg.Graph(found=found), awkward_frames(rng, chunk))


@seeds(1)
def case_tiles_on_two_streams_in_fixed_frames(rng):
    queries = sg.source("queries", chunk=8, chunks=4, bits=8, lanes=2)
    references = sg.source("references", chunk=16, chunks=4, bits=8)
    found = sg.knn(queries, references, k=2, leaf=4, deadline=8, window=2, units=8)
    return Case(sg.Graph(found=found), awkward_frames(rng, 8, most=32))


@seeds(2)
def case_tiles_over_the_whole_window_in_long_rows(rng):
    queries = sg.source("queries", chunk=12, bits=8, lanes=pick(rng, 1, 2))
    references = sg.source("references", chunk=pick(rng, 4, 16), bits=8, lanes=pick(rng, 1, 2))
    found = sg.knn(queries, references, k=2, leaf=2, deadline=None, window=2, units=12)
    return Case(sg.Graph(found=found), awkward_frames(rng, 4))


@seeds(1)
def case_tiles_with_lists_longer_than_the_window(rng):
    found = sg.knn(sg.source(chunk=4, leaf=2, bits=6), k=7, window=1, deadline=None, units=4)
    return Case(sg.Graph(found=found), awkward_frames(rng, 4))


@seeds(2)
def case_tiles_in_rows_that_finish_one_at_a_time(rng):
    leaf = pick(rng, 3, 5)
    points = sg.source(chunk=4 * leaf, leaf=leaf, bits=7)
    found = sg.knn(points, k=pick(rng, 2, 7), deadline=9 * leaf, units=2 * leaf)
    return Case(sg.Graph(found=found), awkward_frames(rng, 4 * leaf))


@seeds(1)
def case_joins_across_orders(rng):
    points = sg.source(chunk=8, leaf=2, deadline=4, bits=6)
    found = sg.knn(points, k=2)
    narrow_side_follows = found.distance2.map(lambda d, x: d.steps() + x.steps(), points.x)
    narrow_side_is_restored = points.map(lambda p, i: p.xyz.steps() + i[1], found.index)
    graph = sg.Graph(a=narrow_side_follows, b=narrow_side_is_restored)
    return Case(graph, awkward_frames(rng, 8))


@seeds(2)
def case_sums_and_a_map_on_queries_from_the_window(rng):
    """The planner moves `scaled`, and both the window and the sorter's points have two readers."""
    points = sg.source(chunk=32, leaf=4, bits=7, deadline=pick(rng, 16, None))
    found = sg.knn(points, k=3, units=pick(rng, 1, 4), distance_bits=9)
    scaled = points.map(lambda p: p.x.steps() * p.y.steps() * 3, name="scaled")
    return Case(sg.Graph(more=found.distance2.sum().steps() - scaled), awkward_frames(rng, 32))
