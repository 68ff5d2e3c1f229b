"""`render=chip`, against the float renderer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.host import quick_backend
from streamgrid.pipelines.splat import Camera, Splat, psnr, render
from streamgrid.pipelines.splat.chip.views import View
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.pipelines.splat.projection import pixel_boxes, project

SCENE = knot_scene(0, 600)
SMALL = {"width": 40, "tile": (32, 32), "chunk": 128}


def run(scene=SCENE, backend="cycle", **settings):
    return sg.run("splat", scene, backend=backend, settings=SMALL | settings)


def changed(scene, points=None, **attributes):
    points = scene.points if points is None else points
    return sg.PointCloud(points, attributes=scene.attributes | attributes)


def test_a_real_scene_is_within_its_quality_and_keeps_the_lanes_busy(data):
    report = sg.run("splat", data / "splats/playbot.ply", backend="cycle", settings={"width": 256})
    report, activity = report.report, report.report["activity"]
    assert report["quality"]["psnr"] >= 40
    assert (
        activity["blended_fragments"]
        >= activity["blending_lanes"] * report["cycles"]["simulated"] / 2
    )


def test_rtl_draws_the_kernels_pixels_in_the_models_cycles():
    small = {"width": 20, "height": 12, "tile": (16, 16), "chunk": 16, "lanes": 1, "degree": 0}
    scene = changed(knot_scene(0, 100), sh=SCENE["sh"][:100, :1])
    scene["scale"][:2] = [[9, 0, 0], [-np.inf] * 3]
    scene["opacity"][0] = -2
    rtl, model = (
        run(scene, backend, **small, background=(1, 0.5, 0)) for backend in ("rtl", "cycle")
    )
    assert rtl.report["mismatches"] == 0 and rtl.report["quality"]["psnr"] > 35
    assert np.array_equal(rtl.outputs["image"], model.outputs["image"])
    assert rtl.report["cycles"] == model.report["cycles"]
    assert not any(stage.get("declared") for stage in rtl.report["stages"])


@pytest.mark.parametrize("degree", range(4))
def test_colour_follows_the_view_up_to_each_degree(degree):
    sh = np.random.default_rng(0).normal(0, 0.25, (600, (degree + 1) ** 2, 3))
    sh[:, 1 : degree**2] /= 4
    scene = changed(SCENE, sh=sh)
    result = run(scene, eye=(4, -3, -5), chunk=1024)
    assert result.report["settings"]["degree"] == degree and result.report["quality"]["psnr"] > 48
    if degree == 3:
        assert run(scene, eye=(4, -3, -5), chunk=1024, degree=2).report["quality"]["psnr"] < 35


@pytest.fixture(scope="module")
def probe():
    """Draws a scene on one design, whose chunk holds all of it."""
    design = Splat(tile=(32, 32), grid=(3, 3, 3), degree=1, lanes=4)
    design = design.with_settings({"chunk": 64, "window": 1, "resolution": 1e-3})
    chip, kernels = design.chip(), quick_backend(design)
    return lambda scene, camera: View(chip, design.packed(scene), camera, (0, 0, 0), None).probe(
        kernels
    )


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0.3, 3, 30]), st.sampled_from([5, 50, 150]))
def test_any_camera_sees_what_the_float_renderer_does(probe, seed, distance, fov):
    random, scene = np.random.default_rng(seed), knot_scene(seed, 40)
    # From far below a pixel to far above the image, and some are needles or discs.
    scale = random.normal(-2.5, 1.5, (40, 1)) + random.normal(0, 0.8, (40, 3))
    scene = changed(scene, scale=scale, opacity=random.normal(-1, 2, 40))
    eye, target = random.normal(0, distance, 3), random.normal(0, 1, 3)
    camera = Camera.looking_at(eye, target, fov=fov, width=70, height=int(random.integers(9, 50)))
    image, order = probe(scene, camera)
    assert psnr(image, render(scene, camera)) > 40
    # A tile leaves out nothing that has more than a trace in the image.
    assert psnr(render(scene, camera, np.sort(order)), render(scene, camera, np.arange(40))) > 55


@pytest.mark.parametrize(
    ("scale", "depth"),
    [
        ((-np.inf,) * 3, 5),
        ((-np.inf, -1, -np.inf), 5),
        ((3, 3, 3), 5),
        ((12, 12, -3), 5),
        ((40, 40, 40), 5),
        ((-1, -1, -1), 0.06),
        ((0, 0, 0), 0),
        ((0, 0, 0), -1),
    ],
)
def test_no_size_and_no_nearness_wraps_a_number(probe, scale, depth):
    camera = Camera(np.zeros(3), np.eye(3), 70, 40, 60, 60, near=0.05)
    attributes = {"scale": np.array([scale], float), "opacity": np.array([np.inf])}
    attributes |= {"rotation": np.array([[1.0, 0, 0, 0.3]]), "sh": np.full((1, 1, 3), 1.0)}
    scene = sg.PointCloud(np.array([[0.1, 0.05, 1]]) * depth, attributes=attributes)
    image, exact = probe(scene, camera)[0], render(scene, camera)
    assert abs(image - exact).max() < 0.02 and image.any() == (depth > 0)


def test_what_is_not_finite_or_too_bright_is_counted():
    scene = changed(
        SCENE, SCENE.points.copy(), **{n: v.copy() for n, v in SCENE.attributes.items()}
    )
    scene.points[0] = scene["scale"][1] = scene["opacity"][2] = np.nan
    scene["rotation"][3], scene["sh"][4], scene["sh"][5, 1:] = np.inf, np.inf, 1e30
    scene["opacity"][5] = -np.inf
    result = run(scene)
    report, quality = result.report, result.report["quality"]
    assert (report["frames"][0]["skipped"], quality["impossible"], quality["clipped"]) == (1, 4, 1)
    assert "4 Gaussians" in report["warnings"][-1] and quality["psnr"] > 40
    assert result.outputs["order"].min() == 6
    with pytest.raises(sg.InputError, match="600 Gaussians have an impossible scale"):
        run(changed(SCENE, scale=np.full((600, 3), np.nan)))


@pytest.mark.parametrize("count", [0, 1])
def test_an_empty_scene_and_a_lone_gaussian(count):
    scene = knot_scene(0, 3)
    scene.points[count:] = np.nan
    result = run(scene, background=(1, 1, 1), sort=False)
    assert result.outputs["order"].tolist() == list(range(count))
    assert (result.outputs["image"] < 1).any() == count and result.report["quality"]["psnr"] > 48


def test_order_has_the_rows_that_were_drawn():
    result = run(eye=(0, -1, -4))
    camera = Splat().with_settings(result.report["settings"]).views(SCENE)[0]
    boxes = pixel_boxes(project(SCENE, np.arange(600), camera), camera)
    order, shown = result.outputs["order"], (boxes[:, :2] < boxes[:, 2:]).all(axis=1)
    assert len(set(order)) == len(order) < 1.2 * shown.sum() < 600
    assert psnr(render(SCENE, camera, order), result.outputs["image"][0]) > 45


def test_a_deadline_bounds_every_tile():
    free = run(chunk=32).report
    scores = []
    for deadline in (1000, 3000, 30_000):
        report = run(chunk=32, deadline=deadline).report
        cycles, beyond = report["cycles"], report["latency_cycles"] - report["period"]
        assert cycles["simulated"] <= cycles["worst_case"] == 4 * deadline + beyond
        scores.append(report["quality"]["psnr"])
    assert scores[0] < scores[1] < scores[2] == free["quality"]["psnr"]
    assert cycles["simulated"] == free["cycles"]["simulated"] < free["cycles"]["worst_case"]


def test_memory_does_not_grow_with_the_image():
    small, large = (
        sg.plan("splat", SCENE, settings={"width": width, "height": 1080, "degree": 3}).report
        for width in (16, 1920)
    )
    assert small["memory_bits"] == large["memory_bits"]
    assert large["memory_bits"]["total"] <= 256 * 8192


def test_a_view_costs_the_host_nothing_for_each_gaussian():
    def for_a_view(copies):
        rows = np.tile(np.arange(600), copies)
        scene = sg.PointCloud(
            SCENE.points[rows], attributes={n: SCENE[n][rows] for n in SCENE.attributes}
        )
        steps = run(scene, grid=(4, 4, 4), eye=(0, 0, -9), target=(0, 0, 0), height=40).report
        return sum(s["bytes"] for s in steps["host_steps"] if "(once)" not in s["name"])

    assert 0 < for_a_view(8) < 1.2 * for_a_view(1)


def test_every_design_in_compare_pays_for_the_pixels():
    designs = ["gscore", "unsplit"]
    rows = sg.compare("splat", SCENE, designs=designs, settings=SMALL).report["designs"]
    ours, gscore, unsplit = (rows[name]["activity"] for name in ("streamgrid", *designs))
    assert ours["blended_fragments"] == gscore["blended_fragments"] > 0
    assert unsplit["blended_fragments"] == pytest.approx(ours["blended_fragments"], abs=4)
    assert 600 < gscore["tile_tests"] < gscore["subtiles"] < ours["blended_fragments"]
    assert rows["gscore"]["cycles"] > gscore["subtiles"] * 16 / 2
    assert rows["unsplit"]["cycles"] > ours["blended_fragments"] / 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"deadline": 100}, "too short"),
        ({"fov": 0.01}, "render=host"),
        ({"resolution": 1e-6}, "resolution=auto"),
        ({"resolution": 1e-4, "eye": (0, 0, -1e5)}, "camera is over"),
    ],
)
def test_what_the_chip_cannot_draw_is_refused(given, message):
    with pytest.raises(sg.InputError, match=message):
        run(**given)
