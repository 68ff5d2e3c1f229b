import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.rebuilding import with_searches
from streamgrid.driver.beats import port_of


def numbered(keep, points=None):
    points = np.zeros((len(keep), 3)) if points is None else points
    return sg.PointCloud(points, attributes={"row": np.arange(len(keep)), "keep": keep.astype(int)})


def survivors(chunk=8, **settings):
    attributes = {"row": sg.fixed(10), "keep": sg.fixed(1)}
    points = sg.source(chunk=chunk, split="serial", attributes=attributes, **settings)
    return points.filter(lambda p: p.keep == 1)


@given(st.lists(st.booleans(), max_size=24), st.sampled_from([2, 8, 24]), st.integers(1, 24))
def test_each_run_keeps_its_first_survivors_and_the_rest_are_counted(flags, size, capacity):
    capacity, rows = min(capacity, size), np.flatnonzero(flags)
    kept = survivors(chunks=3 if size > 8 else None).row.compact(capacity, size)
    (out,) = sg.Backend().run(sg.Graph(kept=kept), [numbered(np.array(flags))])
    wanted = [row for run in range(24) for row in rows[rows // size == run][:capacity]]
    assert out["kept"].tolist() == wanted
    assert out["compact_overflow"].tolist() == [len(rows) - len(wanted)]


def test_later_stages_run_at_the_survivors_rate():
    def period(points):
        lists = sg.knn(points, k=2, leaf=4, units=1, window=1, deadline=8)
        return sg.Backend().plan(sg.Graph(lists=lists.distance2), [numbered(np.ones(4))]).period

    assert period(survivors(64)) == 4 * period(survivors(64).compact(16))


def test_overflow_is_reported_with_a_warning_and_for_each_frame():
    points = survivors()
    graph = sg.Graph(few=points.row.compact(3), all=points.row.compact(8))
    frames = [numbered(np.arange(20) % step == 0) for step in (1, 4, 2)]
    result = sg.run(graph, frames, backend="cycle")
    assert result.outputs["compact_overflow"].tolist() == [5 + 5 + 1, 0, 1 + 1]
    assert result.report["overflow"] == {"compact_overflow": 13, "compact_2_overflow": 0}
    (warning,) = result.report["warnings"]
    assert "compact_overflow" in warning and "13 valid tokens" in warning
    assert sg.run(graph, frames[1:2], backend="cycle").report["warnings"] == []


def test_an_index_still_names_its_row():
    cloud = numbered(np.arange(30) % 3 == 0, np.random.default_rng(0).normal(size=(30, 3)))
    lists = sg.knn(survivors(), k=2, leaf=4, deadline=None).index
    (out,) = sg.Backend().run(sg.Graph(all=lists, few=lists.compact(3)), [cloud])
    np.testing.assert_array_equal(out["few"], out["all"][::3])


def test_an_output_without_pixels_has_the_same_tokens_in_narrower_beats():
    rows = survivors().row
    graph = sg.Graph(placed=rows.compact(), bare=rows.compact(pixels=False))
    out = sg.run(
        graph, [numbered(np.arange(20) % n == 1) for n in (3, 1, 7)], backend="cycle"
    ).outputs
    assert out["bare"].tolist() == out["placed"].tolist() == [*range(1, 20, 3), 1, 8, 15]
    assert out["bare_offsets"].tolist() == [0, 7, 7, 10] and "bare_rows" not in out
    assert [port_of(stage).beat_bytes for stage in graph.outputs] == [8, 4]


def test_a_graph_with_other_searches_has_the_same_outputs():
    graph = sg.Graph(few=sg.knn(survivors(), k=2, leaf=4).distance2.compact(3))
    rebuilt = with_searches(graph, lambda search: search)
    assert [stage.name for stage in rebuilt.outputs] == ["few", "compact_overflow"]


def test_only_the_same_compaction_joins():
    points = survivors()
    points.x.compact(4).map(lambda a, b: a - b, points.y.compact(4))
    points.x.compact(4).map(lambda a, b: a - b, points.x.reduce("min").broadcast())
    for other in (points.filter(lambda p: p.row > 3).x.compact(4), points.x.top_k(4)):
        with pytest.raises(sg.GraphError, match="stand for other points"):
            points.x.compact(4).map(lambda a, b: a - b, other)
    with pytest.raises(sg.GraphError, match="stand for other points"):
        points.x.compact(8).map(lambda a, b: a - b, points.x)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda points: points.compact(0), "capacity=0"),
        (lambda points: points.compact(9), "capacity=9"),
        (lambda points: points.compact(2.5), "capacity=2.5"),
        (lambda points: points.compact(2, 3), "groups of 3"),
        (lambda points: points.compact(2, "frame"), "chunks=N"),
        (lambda points: points.compact().map(abs), "give it a capacity"),
        (lambda _: sg.knn(survivors(chunks=2), k=2, leaf=4).compact(2, "frame"), "its chunk"),
        (lambda points: sg.Graph(lists=sg.knn(points, leaf=4).compact(pixels=False)), "its token"),
        (lambda points: sg.Graph(compact_overflow=points.x.compact(2)), "clashes"),
    ],
)
def test_bad_uses_name_the_stage(write, message):
    with pytest.raises(sg.GraphError, match=f"^stage '.*{message}"):
        write(survivors())
