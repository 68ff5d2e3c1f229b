import numpy as np
import pytest
from PIL import Image

import streamgrid as sg
from streamgrid.report.pictures import draw_cloud

POINTS = np.random.default_rng(0).normal(size=(60, 3))
RED = np.tile(np.uint8([255, 0, 0]), (60, 1))


def colours(path):
    return {colour for _, colour in Image.open(path).convert("RGB").getcolors(2**24)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("points", "values"),
    [
        (POINTS[:0], None),
        (POINTS[:1], np.array([True])),
        (POINTS, np.arange(60) * 2**40),
        (POINTS, np.full(60, np.inf)),
    ],
)
def test_any_cloud_and_title_can_be_drawn(tmp_path, points, values):
    draw_cloud(points, r"$\nosuch$", tmp_path / "cloud.png", values)
    assert len(colours(tmp_path / "cloud.png")) > 1


def test_a_run_is_coloured_by_its_result_and_a_plan_by_the_inputs_colours(tmp_path):
    cloud = sg.PointCloud(POINTS, attributes={"color": RED})
    graph = sg.Graph(high=sg.source(chunk=8).z > 0)
    sg.plan(graph, cloud, tmp_path)
    assert (255, 0, 0) in colours(tmp_path / "cloud.png")
    sg.run(graph, cloud, tmp_path, backend="cycle")
    first_two_classes = {(31, 119, 180), (255, 127, 14)}
    assert first_two_classes <= colours(tmp_path / "cloud.png")


def test_a_pipelines_own_picture_stands_for_the_cloud(tmp_path):
    sg.run("voxelize", sg.PointCloud(POINTS, attributes={"color": RED}), tmp_path, backend="cycle")
    assert [path.name for path in tmp_path.glob("*.png")] == ["voxels.png"]
    assert (255, 0, 0) in colours(tmp_path / "voxels.png")
