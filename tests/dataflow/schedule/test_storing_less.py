"""What the planner moves, sums and shares takes less memory, and changes no result."""

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan
from streamgrid.dataflow.schedule.plan import schedule

ATTRIBUTES = {"shade": sg.fixed(4)}


def cloud():
    rng = np.random.default_rng(0)
    return sg.PointCloud(rng.normal(size=(150, 3)), attributes={"shade": rng.integers(0, 16, 150)})


def searched(**settings):
    points = sg.source(chunk=32, leaf=4, deadline=16, bits=8, attributes=ATTRIBUTES)
    return points, sg.knn(points, k=4, **settings)


def both_ways(graph, later=0):
    """The planner's plan, once its results are found to be those of the graph as written."""
    written, ours = (sg.run(graph, cloud(), backend="cycle", as_written=w) for w in (True, False))
    for name, values in written.outputs.items():
        np.testing.assert_array_equal(ours.outputs[name], values, name)
    assert ours.report["memory_bits"]["total"] < written.report["memory_bits"]["total"]
    assert ours.report["cycles"]["simulated"] <= written.report["cycles"]["simulated"] + later
    return ours.plans[0]


def test_a_map_of_the_points_reads_the_queries_that_the_window_gives():
    points, found = searched()
    height = points.map(lambda p: p.z.steps() - p.x.steps()).map(abs, name="height")
    plan = both_ways(sg.Graph(out=found.map(lambda f, h: f.distance2.steps() + h, height)))
    assert "reorder" not in plan.graph.stages
    assert max(plan.depths[b.name] for b in plan.buffers if b.writer == "height") <= 16
    assert [b.banks for b in plan.buffers if len(b.edges) > 1 and "slab" in b.writer] == [2]


def test_a_map_that_widens_another_field_runs_after_its_reordering():
    points, found = searched()
    wide = points.shade.map(lambda shade: shade << 20, name="wide")
    plan = both_ways(sg.Graph(out=found.map(lambda f, w: f.distance2.steps() + w, wide)), later=2)
    assert plan.graph.stages["wide"].producers == {"in0": "reorder"}


def test_a_map_that_another_stage_reads_stays():
    points, found = searched()
    low = points.z.map(lambda z: z.steps() >> 3, name="low")
    plan = both_ways(sg.Graph(out=found.map(lambda f, z: f.distance2.steps() + z, low), too=low))
    assert plan.graph.stages["low"].producers == {"in0": "points"}


@pytest.mark.parametrize(
    ("read", "is_summed"),
    [
        (lambda d: d.mean(), True),
        (lambda d: d[:3].sum(), False),
        (lambda d: d.sum() - d[0], False),
        (lambda d: d[0] + d[0] + d[1] + d[2], False),
    ],
)
def test_units_sum_their_lists_if_nothing_else_of_them_is_read(read, is_summed):
    plan = both_ways(sg.Graph(out=searched()[1].distance2.map(read)))
    assert ("distance2" not in plan.graph.stages["knn.scan"].live) == is_summed


def test_distance_bits_leave_out_only_what_does_not_fit():
    def lists(**settings):
        found = searched(**settings)[1]
        graph = sg.Graph(d=found.distance2.map(lambda d: d.steps()), i=found.index)
        return sg.run(graph, cloud(), backend="cycle").outputs

    full, narrow = lists(), lists(distance_bits=9)
    fits = full["d"] < 2**9
    assert 0.2 < fits.mean() < 0.9
    np.testing.assert_array_equal(narrow["i"], np.where(fits, full["i"], -1))
    np.testing.assert_array_equal(narrow["d"][fits], full["d"][fits])


def test_a_buffer_in_two_banks_refuses_an_odd_depth():
    plan = schedule(sg.Graph(out=searched()[1]))
    (window,) = (buffer.name for buffer in plan.buffers if buffer.banks == 2)
    with pytest.raises(sg.InputError, match="must be even"):
        plan.with_depths({window: plan.depths[window] + 1})


@pytest.mark.parametrize(
    "settings", [{"slack": 0.1, "near": 0.3}, {"k": 5, "slack": 0.03, "near": 0}]
)
def test_denoise_keeps_the_same_points_with_narrow_distances(settings):
    scene = street_scan(0, beams=16, columns=200)
    full, narrow = (
        sg.run("denoise", scene, backend="cycle", settings={**settings, "range_bound": each})
        for each in (None, "auto")
    )
    assert narrow.plans[0].graph.stages["knn.scan"].operator.distance_bits < 34
    assert 0 < full.outputs["keep"].mean() < 1
    np.testing.assert_array_equal(narrow.outputs["keep"], full.outputs["keep"])


def test_denoise_refuses_a_frame_beyond_its_range():
    scene, settings = street_scan(0, beams=4, columns=50), {"slack": 0.3, "range_bound": 1}
    with pytest.raises(sg.InputError, match=r"too far .* range_bound=1\."):
        sg.run("denoise", scene, backend="cycle", settings=settings)
