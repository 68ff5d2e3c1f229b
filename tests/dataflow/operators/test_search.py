"""Both engines against scipy, and the kd-tree's conflicts against a recursive model."""

from functools import reduce
from operator import xor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.driver.decoding import arrays_of
from streamgrid.kernels.evaluate import evaluate
from streamgrid.rtl_templates.verilog import emit

ENGINES = pytest.mark.parametrize("engine", ["tiles", "kdtree"])
SEEDS = st.integers(0, 2**32)
EXACT = sg.Approximation(split="serial", deadline=None, window=1, leaf=2, group=2, resolution=1)


def run(found, frame, **parameters):
    """The outputs, by field, and what the walk counted."""
    encoded, counted = sg.encode(sg.Graph(f=found), frame, parameters), {}
    arrays = arrays_of(encoded, evaluate(encoded.graph, encoded.tokens, counted))
    walk = next((work for name, work in counted.items() if name.endswith(".walk")), None)
    return {name.removeprefix("f_"): values for name, values in arrays.items()}, walk


def lattice(seed, count, side=12):
    return np.random.default_rng(seed).integers(0, side, (count, 3)).astype(float)


def exact_distances2(points, queries, k):
    return np.round(KDTree(points).query(queries, k)[0].reshape(-1, k) ** 2)


@ENGINES
@settings(max_examples=20)
@given(SEEDS, st.integers(1, 70), st.integers(1, 6), st.sampled_from([1, 3, 1000]))
def test_one_chunk_and_no_deadline_equals_scipy(engine, seed, count, k, side):
    points, queries = lattice(seed, count, side), lattice(seed + 1, 10, side)
    streams = sg.source("queries", EXACT, chunk=10), sg.source("points", EXACT, chunk=70)
    found, _ = run(sg.knn(*streams, k=k, engine=engine), {"queries": queries, "points": points})
    assert np.array_equal(found["distance2"], exact_distances2(points, queries, k))
    by_distance_then_row = np.argsort(((queries[:, None] - points) ** 2).sum(2), 1, kind="stable")
    assert np.array_equal(found["index"][:, :count], by_distance_then_row[:, :k])


@ENGINES
@settings(max_examples=15)
@given(SEEDS, st.integers(1, 40), st.integers(1, 6), st.integers(1, 30))
def test_range_search_keeps_the_nearest_within_the_bound(engine, seed, count, k, radius2):
    points = lattice(seed, count, 8)
    stream = sg.source("points", EXACT, chunk=40, engine=engine)
    found, _ = run(sg.range_search(stream, radius=radius2**0.5, k=k), points)
    exact = exact_distances2(points, points, k)
    inside = exact <= radius2
    assert np.array_equal(found["distance2"], np.where(inside, exact, np.inf))
    assert np.array_equal(found["index"] >= 0, inside)
    assert np.array_equal(found["count"], inside.sum(1))
    assert np.array_equal(found["full"], inside.all(1))


@ENGINES
@pytest.mark.parametrize(
    ("radius", "values"),
    [
        (0.3, {}),
        (sg.parameter("r", unit="length"), {"r": 0.3}),
        (sg.parameter("r", sg.fixed(16, 4), unit="length", default=0.3), {}),
        (sg.parameter("r", unit="area"), {"r": 0.3**2}),
    ],
    ids=["number", "length", "default", "area"],
)
def test_a_bound_of_whole_steps_is_not_floored_away(engine, radius, values):
    points = np.array([[0.05, 0, 0], [0.35, 0, 0], [0.45, 0, 0]])
    stream = sg.source("points", EXACT, chunk=4, resolution=0.1, engine=engine)
    found, _ = run(sg.range_search(stream, radius=radius, k=3), points, **values)
    assert found["count"].tolist() == [2, 3, 2]


@ENGINES
def test_a_radius_beyond_the_coordinates_fills_no_empty_slot(engine):
    stream = sg.source("points", EXACT, chunk=4, bits=4, engine=engine)
    found, _ = run(sg.range_search(stream, radius=1e6, k=3), lattice(0, 2))
    assert found["count"].tolist() == [2, 2]


def test_the_step_is_not_in_the_hardware():
    def verilog(step):
        found = sg.range_search(sg.source("points", EXACT, chunk=2, resolution=step), radius=1, k=1)
        files = emit(schedule(sg.Graph(found=found))).files
        return [text for name, text in files.items() if name.endswith(".v")]

    assert verilog(0.1) == verilog(0.25) != []


@pytest.mark.parametrize("window", [2, 3, (2, 0)])
def test_without_a_deadline_the_engines_agree_over_a_window(window):
    stream, points = sg.source("points", EXACT, chunk=12, window=window), lattice(0, 55, 5)
    tiles, kdtree = (run(sg.knn(stream, k=4, engine=e), points)[0] for e in ("tiles", "kdtree"))
    assert np.array_equal(tiles["index"], kdtree["index"])


def planted(points, rows, size, place, axis=None):
    """The subtree that `size - 1` places around `place` hold: place, row, axis and children."""
    if not rows:
        return None
    if axis is None:
        axis = np.ptp(points[rows], axis=0).argmax()
    rows, half = sorted(rows, key=lambda row: points[row, axis]), size // 2
    if len(rows) < half:
        return planted(points, rows, half, place - half // 2)
    left = planted(points, rows[: half - 1], half, place - half // 2)
    right = planted(points, rows[half:], half, place + half // 2)
    return place, rows[half - 1], axis, left, right


def walk(node, points, query, best, k):
    """Yields each node that it wants, and is told whether to visit it."""
    if node is None or not (yield node):
        return
    _, row, axis, left, right = node
    best[:] = sorted([*best, (((points[row] - query) ** 2).sum(), row)])[:k]
    gap = query[axis] - points[row, axis]
    yield from walk(left if gap < 0 else right, points, query, best, k)
    if len(best) < k or gap**2 <= best[-1][0]:
        yield from walk(right if gap < 0 else left, points, query, best, k)


def modelled(points, k, chosen):
    """The lists of a chunk of 32 slots, with the conflicts and the subtrees skipped."""
    axis = np.ptp(points, axis=0).argmax()
    first, *rest = np.argsort(points[:, axis], kind="stable").tolist()
    root = (0, first, axis, None, planted(points, rest, 32, 16, axis))
    lists, conflicts, skipped = [[] for _ in points], 0, 0
    for start in range(0, len(points), chosen.group):
        rows = range(len(points))[start : start + chosen.group]
        walks = [walk(root, points, points[row], lists[row], k) for row in rows]
        wanted = {each: next(each) for each in walks}
        for _ in range(chosen.deadline):
            granted = {}
            for each, (place, *_) in list(wanted.items()):
                bank = reduce(xor, (place >> shift & 3 for shift in (0, 2, 4)))
                served = granted.setdefault(bank, place) == place
                skips = not served and 0 < place & -place < 2**chosen.elision
                conflicts, skipped = conflicts + (not served), skipped + skips
                if served or skips:
                    try:
                        wanted[each] = each.send(served)
                    except StopIteration:
                        del wanted[each]
    indices = [[row for _, row in best] + [-1] * (k - len(best)) for best in lists]
    return indices, conflicts, skipped


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 32), st.integers(3, 30), st.integers(0, 4), st.sampled_from([1, 4, 8]))
def test_conflicts_are_those_of_a_recursive_model(seed, count, deadline, elision, group):
    rules = {"deadline": deadline, "elision": elision, "group": group, "banks": 4}
    stream, points = sg.source("points", EXACT, chunk=32, **rules), lattice(seed, count)
    found, work = run(sg.knn(stream, k=3, engine="kdtree"), points)
    events = (work.activity["bank_conflicts"], work.activity["subtrees_elided"])
    assert (found["index"].tolist(), *events) == modelled(points, 3, stream.type.approximation)


HURRIED = sg.source("points", EXACT, chunk=128, engine="kdtree", deadline=20, group=4, banks=2)


def test_units_change_the_time_and_no_result():
    searches = [sg.knn(HURRIED, k=3, units=units) for units in (4, 8, 64)]
    first, *others = (run(found, lattice(0, 300))[0]["index"] for found in searches)
    assert all(np.array_equal(first, other) for other in others)
    periods = [schedule(sg.Graph(found=found)).period for found in searches]
    assert periods[0] > periods[1] > periods[2]


def test_conflicts_that_stall_cost_cycles_and_no_neighbours():
    (alone, _), (wide, quick), (narrow, slow) = (
        run(sg.knn(HURRIED, k=3, elision=None, **rules), lattice(0, 300))
        for rules in ({"group": 1}, {"banks": 64}, {"banks": 1})
    )
    assert np.array_equal(alone["index"], wide["index"])
    assert np.array_equal(alone["index"], narrow["index"])
    assert slow.activity["subtrees_elided"] == 0
    assert slow.activity["bank_conflicts"] > quick.activity["bank_conflicts"]
    assert len(slow.cycles) == 3
    assert (slow.cycles > quick.cycles).all()


def test_true_cycles_equal_the_static_schedule_when_every_walk_takes_the_deadline():
    static, stalling = (sg.knn(HURRIED, k=3, group=1, elision=e) for e in (1, None))
    _, work = run(stalling, np.ones((128, 3)))
    assert work.cycles.tolist() == [static.producer.busy_cycles()]


@pytest.mark.parametrize("setting", ["deadline", "elision"])
def test_rtl_for_a_time_that_depends_on_the_data_is_refused(setting):
    found = sg.knn(sg.source(chunk=4, engine="kdtree", **{setting: None}), k=1)
    with pytest.raises(sg.GraphError, match=f"{setting}=none.*--backend cycle"):
        emit(schedule(sg.Graph(found=found)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k=0"),
        ({"radius": 0}, "radius=0"),
        ({"radius": np.nan}, "radius=nan"),
        ({"radius": sg.parameter("r")}, "radius is a plain number"),
        ({"window": (1, 1, 1)}, "not a window"),
        ({"group": 0}, "group=0"),
        ({"group": 3}, "multiple of group=3"),
        ({"units": 6}, "units=6 must be a multiple of group=4"),
        ({"banks": 3}, "power of two"),
        ({"elision": -1}, "elision=-1"),
        ({"deadline": 0}, "deadline=0"),
        ({"deadline": 2}, "deadline=2 is too short"),
        ({"deadline": 1.5}, "deadline=1.5"),
        ({"deadline": "100%"}, "deadline=100%"),
        ({"deadline": "25%"}, "deadline=0.25 is a share"),
    ],
)
def test_bad_settings_are_refused_with_the_stage(arguments, message):
    search = sg.range_search if "radius" in arguments else sg.knn
    with pytest.raises(sg.GraphError, match=f"^stage '(knn|range).*{message}"):
        search(HURRIED, **{"k": 3, **arguments})
