"""Each model on a case whose counts are derived in its comments."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.commands.compare.baselines.cache import lines_of, misses
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.off_chip import Cached
from streamgrid.commands.compare.baselines.traffic import UNBOUNDED, Asked
from streamgrid.commands.compare.baselines.trees import walked
from streamgrid.commands.compare.command import compare
from streamgrid.sim.cost.technology import load_technology

# A point is 48 bits on chip, and 64 on a port. A distance is 34 bits.
POINT, BEAT, DISTANCE = 48, 64, 34
DRAM, LINE_BITS = load_technology().dram, 256


def on_a_line(*runs):
    x = np.concatenate([np.arange(*run) for run in runs])
    return np.stack([x, 0 * x, 0 * x], 1) + 0.5


def points():
    return sg.source(split="serial", chunk=16, resolution=1, leaf=4, deadline=None)


def spread(k=2):
    """Its output is one distance, which takes a beat of 64 bits."""
    return sg.Graph(far=sg.knn(points(), k=k, units=4).distance2.map(lambda d: d[-1]))


class TwoLines(Cached):
    def capacity(self):
        return 2 * LINE_BITS


@pytest.fixture(scope="module")
def clusters():
    """Two leaves of 8, cut at x = 1000. Only the query on the cut looks into the other leaf."""
    designs = ["unsplit", "cached", "double_buffered", TwoLines]
    return compare(spread, on_a_line((0, 8), (1000, 1008)), designs=designs).report["designs"]


def test_unsplit(clusters):
    row = clusters["unsplit"]
    assert row["activity"]["distance_evaluations"] == 17 * 8
    assert row["activity"]["node_visits"] == 16
    # Query i of a leaf squares its points up to i + 1, after which its worst is 1 away. It also
    # squares i + 2, since the test of reach takes a negative difference a step short.
    assert row["activity"]["distances_squared"] == 2 * sum(min(i + 3, 8) for i in range(8))
    assert row["dram_bits"] == 2 * 16 * BEAT
    # It is faster than ours, so it holds one frame of points, and one root. Between stages wait
    # one list and one distance, each with a valid bit.
    assert row["cycles"] < clusters["streamgrid"]["cycles"]
    assert row["memory_bits"] == 16 * POINT + (16 + 2) + 3 * DISTANCE + 2
    # The frame comes in at a point a cycle; then four units share the distances and nodes.
    assert row["cycles"] == 16 + (17 * 8 + 16) // 4
    # Four bursts each way, each of which opens a row in its channel.
    bursts = 4 * (DRAM.read_pj + DRAM.write_pj + 2 * DRAM.activation_pj)
    for design in (row, clusters["streamgrid"]):
        assert design["breakdown"]["energy_pj"]["dram"] == pytest.approx(bursts)
    assert row["quality"] == {"recall": 1}


def test_a_cache_that_holds_the_frame_adds_no_traffic(clusters):
    assert clusters["cached"]["dram_bits"] == clusters["unsplit"]["dram_bits"]


def test_a_small_cache(clusters):
    # The frame is lines 0, 1, 2, and the leaves lie on (0, 1) and (1, 2). The reads are
    # 8 x (0, 1), (1, 2), (0, 1), 7 x (1, 2), so lines 0, 1, 2, 0, 1, 2 miss.
    row = clusters["TwoLines"]
    assert row["activity"]["cache_misses"] == 6
    # One line of the three spills in each pass: the load, the build's three, and the queries'.
    assert row["dram_bits"] == 2 * 16 * BEAT + (6 + 5) * LINE_BITS


def test_double_buffered(clusters):
    # The lists go out from the search, and come back in to the map.
    assert clusters["double_buffered"]["dram_bits"] == 2 * 16 * BEAT + 2 * 16 * 2 * DISTANCE


def test_tigris():
    # Two leaves of 128, with 129 and 128 queries. A row of 4 reads them 33 and 32 times.
    cloud = on_a_line((0, 128), (1000, 1128))
    row = compare(spread, cloud, designs="tigris").report["designs"]["tigris"]
    assert row["activity"]["distance_evaluations"] == 257 * 128
    assert row["activity"]["point_reads"] == 65 * 128
    assert row["cycles"] == 256 + 65 * 128
    assert row["dram_bits"] == 2 * 256 * BEAT


def test_quicknn():
    # Two buckets of 256. The two queries by the cut each miss one of their 3 neighbours.
    report = compare(spread, on_a_line((0, 512)), designs="quicknn", settings={"k": 3}).report
    row = report["designs"]["quicknn"]
    assert row["activity"]["distance_evaluations"] == 512 * 256
    assert row["quality"] == {"recall": pytest.approx(1 - 2 / (512 * 3))}
    # Besides the ports, each point goes to its bucket and comes back once.
    assert row["dram_bits"] == 2 * 512 * BEAT + 2 * 512 * POINT
    assert row["cycles"] == 512 + 512 * 256 // 4


def test_isolated_and_split():
    # Of 3 neighbours on a line, each of the 2 x 3 queries by a chunk's border has one beyond it.
    report = compare(spread, on_a_line((0, 64)), designs=["isolated", "split"], settings={"k": 3})
    designs = report.report["designs"]
    assert designs["isolated"]["quality"] == {"recall": pytest.approx(1 - 6 / (64 * 3))}
    assert designs["split"]["quality"] == {"recall": 1}
    assert {row["activity"]["distance_units"] for row in designs.values()} == {4}


@pytest.fixture(scope="module")
def layer():
    """16 points with 4 neighbours each, a layer of 3 x 6 on 2 x 3 multipliers, and a maximum."""

    def pooled():
        cloud = points()
        members = sg.gather(sg.knn(cloud, k=4, units=4).index, cloud)
        inputs = members.map(lambda p: p.xyz.steps())
        scaling = {"multiplier": 1, "shift": 0, "relu": True}
        features = sg.dense(inputs, np.ones((6, 3), np.int8), **scaling, multipliers=6)
        return sg.Graph(pooled=features.reduce("max", 4))

    designs = ["pointacc", "mesorasi"]
    return compare(pooled, on_a_line((0, 16)), designs=designs).report["designs"]


def test_pointacc(layer):
    row = layer["pointacc"]
    assert row["activity"]["distance_evaluations"] == 16 * 16
    assert row["activity"]["multiply_accumulates"] == 16 * 4 * 3 * 6
    # 2 x 2 tiles of weights each see 64 tokens, and the array fills once.
    assert row["cycles"] == 16 + 2 * 2 * 64 + 2 + 3
    # The lists, with our 6-bit indices, go out and in. The gather reads the points once more.
    assert row["dram_bits"] == 2 * 16 * BEAT + 2 * 16 * 4 * 6 + 16 * POINT


def test_mesorasi(layer):
    row = layer["mesorasi"]
    assert row["activity"]["distance_evaluations"] == 16 * 16
    assert row["activity"]["multiply_accumulates"] == 16 * 3 * 6
    assert row["cycles"] == 16 + 2 * 2 * 16 + 2 + 3
    assert row["dram_bits"] == 2 * 16 * BEAT + 2 * 16 * 4 * 4


def test_mesorasi_runs_no_layer_more_often_for_a_sample_that_is_gathered():
    def thinned():
        cloud = points()
        centres = sg.sample(cloud, 4)
        own = sg.gather(centres.index, cloud).map(lambda p: p.xyz.steps())
        found = sg.knn(centres, cloud, k=2, leaf=4, units=4).distance2
        return sg.Graph(found=found, features=sg.dense(own, np.ones((6, 3), np.int8)))

    row = compare(thinned, on_a_line((0, 16)), designs="mesorasi").report["designs"]["mesorasi"]
    assert row["activity"]["multiply_accumulates"] == 4 * 3 * 6


def test_gscore_and_an_unsplit_sort():
    def ordered():
        seen = points().filter(lambda p: p.x.steps() < 512)
        return sg.Graph(order=sg.sort(seen.x, "x", index="row").row)

    report = compare(ordered, on_a_line((0, 1024)), designs=["gscore", "unsplit"]).report
    gscore, unsplit = report["designs"]["gscore"], report["designs"]["unsplit"]
    # Half survive. Their keys and 10-bit rows go out and in, and they leave in 16-bit beats.
    assert gscore["dram_bits"] == 1024 * BEAT + 2 * 512 * (16 + 10) + 512 * 16
    assert unsplit["dram_bits"] == 1024 * (BEAT + 16)
    # Beside some words between stages, two frames of keys and rows, since one would be too slow.
    assert 0 < unsplit["memory_bits"] - 2 * 1024 * (16 + 10) < 256
    assert gscore["cycles"] == 1024 + 512


def test_a_stream_that_passes_a_search_waits_a_frame():
    def tagged():
        cloud = sg.source(
            split="serial", chunk=16, resolution=1, deadline=None, attributes={"tag": sg.fixed(8)}
        )
        far = sg.knn(cloud, k=2).distance2.map(lambda d: d[-1].steps())
        return sg.Graph(sum=far + cloud.tag)

    cloud = sg.PointCloud(on_a_line((0, 256)), attributes={"tag": np.arange(256)})
    row = compare(tagged, cloud, designs="unsplit").report["designs"]["unsplit"]
    assert 0 < row["breakdown"]["memory_bits"]["buffers"] - 256 * (POINT + 8) < 512


def test_frames_overlap_but_the_first_does_not():
    ledger = Ledger(load_technology(), bandwidth=1)
    for follows in (False, True):
        for ledger.phase, cycles in enumerate((10, 30)):
            ledger.busy(f"unit {cycles}", cycles)
            ledger.dram(8 * 20)
        ledger.end_frame(follows)
    assert ledger.cycles == (20 + 30) + (20 + 20)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 200),
    st.integers(1, 9),
    st.sampled_from([2, 8, 128]),
    st.sampled_from([1, 30, UNBOUNDED]),
    st.booleans(),
)
def test_walks_are_exact(count, k, bucket, bound, among_themselves):
    rng = np.random.default_rng(count)
    references = rng.integers(-8, 8, (count, 3))
    queries = references if among_themselves else rng.integers(-9, 9, (20, 3))
    distances = ((queries[:, None] - references) ** 2).sum(2)
    padded = np.hstack([distances, np.full((len(queries), k), UNBOUNDED)])
    exact = np.sort(np.where(padded < bound, padded, UNBOUNDED))[:, :k]
    assert np.array_equal(walked(Asked(queries, references, k, bound), bucket).found, exact)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=60), st.integers(0, 6))
def test_misses_are_those_of_a_plain_lru_list(lines, capacity):
    held, missed = [], []
    for line in lines:
        missed += [line] * (line not in held)
        held = [line, *(other for other in held if other != line)][:capacity]
    assert misses(np.array(lines, np.int64), capacity).tolist() == missed


def test_a_read_may_straddle_lines():
    lines = lines_of(np.array([250, 0, 512]), np.array([10, 256, 600]), LINE_BITS)
    assert lines.tolist() == [0, 1, 0, 2, 3, 4]
