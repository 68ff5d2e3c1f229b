"""Sources that are joined stay in step, and an image keeps its missing pixels."""

import numpy as np
import pytest

import streamgrid as sg

LINE = np.arange(12.0)[:, None] * [1, 0, 0]


def cloud(points, missing=()):
    points = np.array(points)
    points[list(missing)] = np.nan
    return sg.PointCloud(points, attributes={"id": np.arange(len(points)) + 1})


def ids(name, **settings):
    return sg.source(name, attributes={"id": sg.fixed(8)}, **{"chunk": 4} | settings).id


def run(stream, frame):
    return sg.Backend().run(sg.Graph(out=stream), [frame])[0]["out"].tolist()


@pytest.mark.parametrize("split", ["serial", "axis", "morton", "auto"])
def test_joined_sources_meet_row_by_row(split):
    frame = {"a": cloud(LINE, [1]), "b": cloud(-LINE[:10], [4])}
    found = run(100 * ids("a", split=split) + ids("b", split=split), frame)
    assert found == [0 if row in (1, 4, 10, 11) else 101 * (row + 1) for row in range(12)]


def test_sources_that_are_split_differently_are_refused_unless_the_host_places_them():
    total = ids("a", split="serial") + ids("b", split="axis")
    with pytest.raises(sg.GraphError, match="stage 'add': it joins source 'b'"):
        run(total, cloud(-LINE))
    placed = {"a": cloud(LINE[:3]), "b": sg.Placed(cloud(LINE), np.array([11, 0, 5]))}
    assert run(total, placed) == [13, 3, 9]


def test_a_slower_source_serves_the_same_rows_whatever_is_missing():
    total = ids("a") + (100 * ids("b", chunk=1)).broadcast()
    frame = {"a": cloud(-LINE[:8], [1]), "b": cloud(LINE[:2])}
    assert run(total, frame) == [101, 0, 103, 104, 205, 206, 207, 208]


@pytest.mark.parametrize("split", ["serial", "auto"])
def test_a_pixel_that_is_missing_or_out_of_range_keeps_its_slot(split):
    points = np.random.default_rng(0).permutation(np.arange(40.0))[:, None] * [1, 0, 0]
    pixels = ids("a", split=split, max_range=35) + 0
    above = pixels.stencil(lambda w: w[0, 0], (3, 1), width=5, border="zero")
    there = (points[:, 0] <= 35) & (np.arange(40) != 2)
    expected = np.r_[[0] * 5, np.arange(1, 36) * there[:35]] * there
    assert run(above, cloud(points, [2])) == expected.tolist()


def test_a_vast_frame_that_stays_almost_empty_is_refused():
    with pytest.raises(sg.InputError, match=r"16,777,216 slots .* Use chunks=1,"):
        run(ids("a", chunk=512, chunks=32768), cloud(LINE))


def test_a_command_takes_placed_clouds():
    placed = sg.Placed(cloud(LINE), np.array([11, -1, 0, 5, 5]))
    result = sg.run(sg.Graph(most=ids("a").reduce("max")), [placed, placed], backend="cycle")
    assert result.outputs["most"].tolist() == [12, 6] * 2
    assert result.report["frames"][0]["skipped"] == 9

    frame = {"a": placed, "b": sg.Placed(cloud(-LINE), np.arange(5))}
    result = sg.run(sg.Graph(sums=(ids("a") + ids("b")).reduce("sum")), frame, backend="cycle")
    assert result.outputs["sums"].tolist() == [13 + 4 + 10, 11]
    with pytest.raises(sg.InputError, match="takes plain clouds"):
        sg.run("voxelize", placed, backend="cycle")


def test_a_pipeline_on_auto_does_not_sort_its_image():
    def above(approximation):
        pixels = ids("a", approximation=approximation)
        return sg.Graph(out=pixels.stencil(lambda w: w[0, 0], (3, 1), width=5, border="zero"))

    points = np.random.default_rng(0).permutation(np.arange(200.0))[:, None] * [1, 0, 0]
    result = sg.run(above, cloud(points), settings={"chunk": 4}, backend="cycle")
    assert result.outputs["out"][5:].tolist() == list(range(1, 196))
