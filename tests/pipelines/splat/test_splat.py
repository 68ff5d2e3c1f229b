"""Views, files and settings, and `render=host`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import streamgrid as sg
from streamgrid.pipelines.splat import Camera, Splat, orbit, read_cameras, render
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.pipelines.splat.projection import pixel_boxes, project
from streamgrid.sim.backend import Backend

SCENE = knot_scene(0, 600)
COARSE = {"grid": (3, 3, 3), "chunk": 16, "window": 2, "width": 40}


def run(scene=SCENE, output=None, backend="cycle", **settings):
    settings = {"width": 40, "render": "host", **settings}
    return sg.run("splat", scene, output, backend=backend, settings=settings)


def changed(scene, **attributes):
    return sg.PointCloud(scene.points, attributes=scene.attributes | attributes)


@pytest.mark.parametrize("name", ["biker.compressed.ply", "playbot.ply"])
def test_real_scenes_reach_44_db_within_the_limits(data, name):
    report = run(data / "splats" / name, orbit=8, width=240).report
    settings = report["settings"]
    assert report["quality"]["psnr_worst_view"] >= 44
    assert settings["chunk"] * settings["window"] <= 2048
    assert np.prod(settings["grid"]) <= 80 * 60 * 75


def test_rtl_gives_the_kernels_order_and_the_report_names_what_is_declared():
    settings = {**COARSE, "orbit": 2, "eye": (0, -1, -3), "blend_cycles": 2}
    result = run(backend="rtl", **settings)
    assert result.report["mismatches"] == 0
    assert 0 < len(result.outputs["order"]) < 2 * 600
    assert np.array_equal(result.outputs["order"], run(**settings).outputs["order"])
    steps = [step["name"] for step in result.report["host_steps"]]
    assert {"project (declared stage)", "blend (declared stage)", "order cells"} <= set(steps)
    assert "sort" not in steps


def test_the_sort_on_chip_is_what_restores_the_image():
    scores = [
        run(**COARSE | settings).report["quality"]["psnr"]
        for settings in ({"sort": False}, {"chunk": 64, "window": 3}, {"chunk": 1024})
    ]
    assert scores[0] + 3 < scores[1] < 70 < scores[2]


def test_memory_does_not_grow_with_the_scene():
    small, large = (sg.plan("splat", knot_scene(0, n)).report for n in (10, 50_000))
    assert small["memory_bits"] == large["memory_bits"]


@pytest.fixture(scope="module")
def culling():
    scales = SCENE["scale"] + np.random.default_rng(0).normal(-2, 1, (600, 1))
    scales[0] = 5
    scene = changed(SCENE, scale=scales, opacity=np.full(600, np.inf))
    design = Splat(sort=False, render="host").resolved([scene])
    graph, split, backend = design.graph(), design.split(scene), Backend()
    return scene, lambda camera: next(split.orders(backend, graph, scales, [camera]))


@given(st.integers(0, 2**32), st.sampled_from([0.5, 3, 1e4]), st.sampled_from([0.01, 20, 160]))
def test_culling_keeps_all_that_colours_a_pixel(culling, seed, distance, fov):
    (scene, kept_by), random = culling, np.random.default_rng(seed)
    eye, target = random.normal(0, distance, 3), random.normal(0, 2, 3)
    camera = Camera.looking_at(eye, target, fov=fov, width=64, height=int(random.integers(1, 99)))
    boxes = pixel_boxes(project(scene, np.arange(600), camera), camera)
    shown, kept = np.flatnonzero((boxes[:, :2] < boxes[:, 2:]).all(axis=1)), kept_by(camera)
    assert set(shown) <= set(kept)
    if fov == 20:
        assert len(kept) <= 2 * len(shown) + 120


def test_a_camera_off_centre_sees_a_crop_of_a_wider_picture(tmp_path):
    wide = Camera.looking_at((0, -1, -9), (0, 0, 0), width=80, height=60)
    entry = {"position": wide.position.tolist(), "rotation": wide.rotation.tolist()}
    entry |= {"width": 72, "height": 56, "fx": 2 * wide.fx, "fy": 2 * wide.fy, "cx": -8, "cy": 50}
    (tmp_path / "given.json").write_text(json.dumps([entry]))
    result = run(output=tmp_path / "out", cameras=str(tmp_path / "given.json"), width=36)
    (camera,) = read_cameras(tmp_path / "out/cameras.json")
    crop = render(SCENE, wide)[5:33, 44:]
    assert crop.any()
    np.testing.assert_allclose(render(SCENE, camera), crop, atol=0.01)
    np.testing.assert_allclose(render(SCENE, camera, result.outputs["order"]), crop, atol=0.01)


def test_a_scene_of_flat_discs_is_refused_as_that():
    with pytest.raises(sg.InputError, match="2DGS"):
        run(changed(SCENE, scale=SCENE["scale"][:, :2]))


def test_a_camera_that_sees_nothing_gives_an_empty_image():
    result = run(eye=(0, 0, -9), target=(0, 0, -20), background=(1, 1, 1))
    assert (result.outputs["image"] == 1).all() and len(result.outputs["order"]) == 0
    assert "empty" in result.report["warnings"][0]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_tiny_scenes_and_rows_that_are_not_finite(count):
    scene = knot_scene(0, 3)
    scene.points[count:] = scene["scale"][count:] = np.nan
    result = run(scene)
    assert sorted(result.outputs["order"]) == list(range(count))
    assert result.outputs["image"].any() == (count > 0)
    assert result.report["quality"]["psnr"] == 100


def test_an_orbit_frames_the_points_from_every_side():
    points = SCENE.points * [1, 3, 1] + 1000
    for camera in orbit(points, 5):
        seen = (points - camera.position) @ camera.rotation
        reach = (abs(seen[:, :2]) / seen[:, 2:] / camera.slopes).max(axis=1)
        assert camera.height > camera.width and camera.rotation[1, 1] > 0
        assert 0.9 < np.quantile(reach, 0.99) <= 1


def test_pictures_and_cameras_are_saved_and_give_the_same_views_again(tmp_path):
    images = run(output=tmp_path / "a", orbit=2, **COARSE).outputs["image"]
    saved = np.asarray(Image.open(tmp_path / "a/image_001.png")) / 255
    np.testing.assert_allclose(saved, images[1], atol=0.51 / 255)
    assert np.asarray(Image.open(tmp_path / "a/difference_000.png")).any()
    again = run(output=tmp_path / "b", cameras=tmp_path / "a/cameras.json", **COARSE).outputs
    assert np.array_equal(again["image"], images)
    camera = read_cameras(tmp_path / "b/cameras.json")[0]
    assert np.array_equal(again["image_exact"][0], render(SCENE, camera))
    assert np.array_equal(sg.run(tmp_path / "b", SCENE, backend="cycle").outputs["image"], images)


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (np.eye(3), "not a Gaussian scene: it has no sh, opacity, scale, rotation"),
        (changed(SCENE, sh=np.zeros((600, 5, 3))), r"sh is float64 of shape \(5, 3\)"),
        (changed(SCENE, scale=np.full((600, 3), np.nan)), "600 Gaussians have an impossible scale"),
    ],
)
def test_a_cloud_that_is_no_scene_is_refused(scene, message):
    with pytest.raises(sg.InputError, match=message):
        run(scene)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": (4, 4)}, "three counts"),
        ({"orbit": 0}, "orbit=0"),
        ({"fov": 180}, "fov=180"),
        ({"eye": (1, 2)}, "three numbers"),
        ({"eye": (0, 0, 0), "target": (0, 0, 0)}, "eye is at the target"),
        ({"eye": (0, 5, 0), "target": (0, 0, 0)}, "another up"),
        ({"background": (255, 0, 0)}, "0..1"),
        ({"width": 8000, "orbit": 9}, "limit"),
        ({"cameras": 8}, "orbit=N"),
        ({"render": "gpu"}, "chip or host"),
        ({"deadline": 10_000}, "render=chip"),
        ({"lanes": 3}, "lanes=3"),
        ({"tile": (100, 100)}, "powers of two"),
        ({"degree": 4}, "degree=4"),
        ({"cameras": "missing.json"}, "missing.json: it cannot be read"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(sg.InputError, match=message):
        run(**settings)


@pytest.mark.parametrize(
    "change", [{"fx": "wide"}, {"fx": 0.5}, {"rotation": [[1, 0], [0]]}, {"position": None}, None]
)
def test_a_bad_camera_is_named(tmp_path, change):
    good = {"position": [0, 0, 0], "rotation": np.eye(3).tolist(), "width": 9, "height": 9}
    good |= {"fx": 9, "fy": 9}
    (tmp_path / "cameras.json").write_text(json.dumps([good, change and good | change]))
    with pytest.raises(sg.InputError, match="camera 1: "):
        read_cameras(tmp_path / "cameras.json")


def test_rendering_needs_no_torch():
    code = "import sys, streamgrid as sg; sg.bundled_pipelines(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
