import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamgrid import Approximation, Graph, PointCloud, Split, knn, source
from streamgrid.cloud.approximation import split_of
from streamgrid.cloud.grids import Balanced, Grid
from streamgrid.cloud.splits import BUNDLED, Morton, slots_of
from streamgrid.cloud.windows import GridWindow, cell_strides
from streamgrid.driver.encoding import Placed, encode
from streamgrid.errors import GraphError, InputError
from streamgrid.sim.backend import Backend

GRIDS = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 3))


def cloud(points, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (points, 3))


@pytest.mark.parametrize("name", BUNDLED)
@pytest.mark.parametrize("points", [cloud(0), cloud(1), np.ones((20, 3)), cloud(100)], ids=len)
def test_every_split_holds_each_point_once(name, points):
    rows = slots_of(split_of(Approximation(split=name)), points, 32)
    assert sorted(rows[rows >= 0]) == list(range(len(points)))


def test_morton_interleaves_the_bits_of_the_cells():
    cells = np.random.default_rng(0).integers(2**21, size=(300, 3))
    cells[:2] = [[0, 0, 0], [2**21, 0, 0]]
    keys = [
        sum(
            (min(c, 2**21 - 1) >> i & 1) << 3 * i + a for a, c in enumerate(cell) for i in range(21)
        )
        for cell in cells.tolist()
    ]
    assert (Morton().order(cells.astype(float)) == np.argsort(keys, kind="stable")).all()


def test_an_even_grid_equals_a_histogram():
    points = cloud(500)
    counts = (Grid((4, 3, 2)).arrange(points, 64).reshape(4, 3, 2, 64) >= 0).sum(-1)
    assert (counts == np.histogramdd(points, (4, 3, 2))[0]).all()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(GRIDS, st.integers(1, 300))
def test_a_balanced_grid_cuts_at_equal_counts(cells, count):
    points, split = cloud(count) ** 3, Balanced(cells)
    chunks = split.chunk_of(points)
    assert np.ptp(np.bincount(chunks, minlength=split.chunks)) <= 1
    for axis, stride in enumerate(cell_strides(cells)):
        part, cell = np.divmod(chunks // stride, cells[axis])
        order = np.lexsort((points[:, axis], part))
        assert (np.diff((part * cells[axis] + cell)[order]) >= 0).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(GRIDS, st.tuples(*[st.integers(1, 3)] * 3))
def test_a_grid_window_is_a_box_of_cells(cells, size):
    size = tuple(map(min, size, cells))
    window, strides = GridWindow.on(cells, size), cell_strides(cells)
    table = window.members(np.prod(cells))
    for cell in np.ndindex(cells):
        sides = [
            {1: {i}, 2: {i, i + 1 if i + 1 < n else i - 1}, 3: {i - 1, i, i + 1} & set(range(n))}[s]
            for i, n, s in zip(cell, cells, size, strict=True)
        ]
        own = np.dot(cell, strides)
        seen = own + np.flatnonzero(table[own]) - window.before
        assert set(seen) == {np.dot(each, strides) for each in itertools.product(*sides)}


def test_search_in_the_papers_grid_is_exact_within_each_2x2_window():
    points = cloud(150)
    stream = source(split="grid", grid=(3, 3, 1), window=(2, 2), chunk=32, deadline=None)
    (found,) = Backend().run(Graph(near=knn(stream, k=3).index), [points])
    cells = np.minimum((points - points.min(0)) / np.ptp(points, axis=0) * 3, 2)[:, :2].astype(int)
    for row, cell in enumerate(cells):
        inside = np.flatnonzero(np.isin(cells - np.minimum(cell, 1), (0, 1)).all(1))
        distances = np.linalg.norm(points[inside] - points[row], axis=1)
        assert set(found["near"][row]) == set(inside[np.argsort(distances)[:3]])


def test_a_full_cell_names_the_capacity_needed():
    graph = Graph(out=source(split="grid", chunk=16))
    with pytest.raises(InputError, match=r"has 40 points.*chunk=48"):
        encode(graph, np.ones((40, 3)))


@pytest.mark.parametrize("name", ["grid", "balanced"])
@pytest.mark.parametrize("points", [cloud(5000), cloud(5000) ** 5, np.ones((900, 3))])
def test_a_grid_that_is_not_given_is_fitted_to_the_input(name, points):
    chosen = Approximation(split=name).resolved([PointCloud(points)])
    assert len(slots_of(split_of(chosen), points, chosen.chunk)) <= 2.5 * len(points)


def test_frames_that_come_only_once_are_resolved_like_a_list():
    frames, given = PointCloud(500 * cloud(600), [0, 100, 600]), Approximation(split="grid")
    chosen = given.resolved(frames.frames())
    assert chosen == given.resolved(list(frames.frames()))
    assert chosen.resolution == 0.02


def test_a_split_with_no_order_is_named():
    class Unfinished(Split):
        pass

    with pytest.raises(InputError, match="Unfinished needs an order"):
        slots_of(Unfinished(), cloud(3), 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"split": "grid", "grid": (3, 3, 1), "window": (2, 2, 2)}, "not a window of grid"),
        ({"split": "grid", "grid": (3, 3, 1), "window": (4, 2)}, "not a window of grid"),
        ({"split": "grid", "grid": (3, 3, 1), "window": (0, 2)}, "window=0"),
        ({"split": "morton", "window": (2, 2, 2)}, "not a window of this split"),
        ({"split": "grid", "grid": 3}, "grid=3"),
        ({"split": "balanced", "grid": (3, 0, 1)}, "grid=0"),
        ({"split": "grid", "grid": (3, 3), "chunks": 4}, "9 cells"),
        ({"split": "grid", "grid": (30, 30, 30), "chunk": 16}, "would buffer"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises((InputError, GraphError), match=message):
        source(**given)


def test_a_host_places_points_itself():
    points = np.array([[0.0, 0, 0], [1, 0, 0], [np.nan, 0, 0], [7, 0, 0], [9, 0, 0]])
    references = source("references", chunk=2, leaf=2, window=1, resolution=0.5)
    queries = source("queries", chunk=2, leaf=2, resolution=0.5)
    graph = Graph(near=knn(queries, references, k=1).index)
    frame = {
        "references": Placed(points, np.array([3, 2, 3, 0])),
        "queries": Placed(points, np.array([0, -1, 1, 4])),
    }
    assert Backend().run(graph, [frame])[0]["near"].ravel().tolist() == [3, 0, -1, -1, 3]
    assert encode(graph, frame).placements["references"].skipped == 3


@pytest.mark.parametrize("rows", [[5], [-2], [0.5], [[0, 1]]])
def test_a_bad_placement_is_refused(rows):
    with pytest.raises(InputError, match="placement for source 'points'"):
        encode(Graph(out=source()), Placed(cloud(5), np.array(rows)))
