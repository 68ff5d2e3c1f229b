"""The `kdtree` engine, and range search on both engines."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick, seeds


@seeds(3)
def case_kdtree(rng):
    group = pick(rng, 2, 3, 4)
    chunk = group * pick(rng, 4, 6)
    points = sg.source(chunk=chunk, engine="kdtree", bits=pick(rng, 5, 16))
    found = sg.knn(
        points,
        k=pick(rng, 1, 3),
        window=pick(rng, 1, 2, 3, (2, 0)),
        deadline=pick(rng, 5, 12, 30),
        group=group,
        banks=pick(rng, 1, 2, 4),
        elision=pick(rng, 0, 1, 2, 9),
        units=pick(rng, group, 2 * group),
    )
    return Case(sg.Graph(found=found), awkward_frames(rng, chunk))


@seeds(1)
def case_kdtree_range_on_two_streams_in_a_grid(rng):
    cells = sg.Approximation(split="balanced", grid=(3, 2, 1), window=(2, 2), bits=8)
    queries = sg.source("queries", cells, chunk=32, lanes=2)
    references = sg.source("references", cells, chunk=11)
    found = sg.range_search(
        queries, references, radius=1.0, k=3, engine="kdtree", deadline=14, group=2, banks=2
    )
    return Case(sg.Graph(found=found), awkward_frames(rng, 8, most=60))


@seeds(1)
def case_range_by_tiles_and_kdtree_without_indices(rng):
    points = sg.source(chunk=4, leaf=2, deadline=6, bits=6)
    radius = sg.parameter("radius", sg.fixed(12, 2), unit="length")
    tiles = sg.range_search(points, radius=radius, k=2)
    shuffled = tiles.count.map(lambda _, point: point.xyz, points)
    kdtree = sg.range_search(shuffled, radius=radius, k=2, engine="kdtree", group=2, banks=2)
    graph = sg.Graph(tiles=tiles, counts=kdtree.count)
    return Case(graph, awkward_frames(rng, 4), {"radius": 1.0})


@seeds(1)
def case_kdtree_groups_that_take_turns_at_one_window(rng):
    """Three replicas, with two jobs a chunk. The other search's pace leaves them time to wait."""
    points = sg.source(chunk=12, engine="kdtree", bits=6)
    found = sg.knn(points, k=2, deadline=6, group=2, banks=2, units=6)
    slow = sg.knn(points, k=1, engine="tiles", leaf=2, deadline=None, window=1, units=1)
    return Case(sg.Graph(found=found, slow=slow), awkward_frames(rng, 12))
