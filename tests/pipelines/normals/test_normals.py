import numpy as np
import pytest

import streamgrid as sg
from streamgrid.geometry import estimate_normals
from tests.cloud.lidar import toys

EXACT = {"chunk": 256, "window": 1, "deadline": None}


def run(inputs, output=None, backend="cycle", save=None, **settings):
    return sg.run("normals", inputs, output, backend=backend, save=save, settings=settings)


def degrees(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), (a * b).sum(axis=1)))


def test_a_plane_in_any_pose_gives_its_own_normal_towards_the_sensor():
    rng = np.random.default_rng(0)
    poses = [np.eye(3), -np.eye(3), *np.linalg.qr(rng.normal(size=(6, 3, 3)))[0]]
    frames = [np.c_[rng.normal(size=(40, 2)), np.full(40, 3)] @ pose for pose in poses]
    normals = run(frames, k=5, **EXACT).outputs["normals"]
    assert degrees(normals, np.repeat([-pose[2] for pose in poses], 40, axis=0)).max() < 0.05
    assert abs(np.linalg.norm(normals, axis=1) - 1).max() < 2e-4


@pytest.mark.parametrize(("scale", "sensor"), [(1e-3, (0, 0, 0)), (30, (3e5, -4e6, 90))])
def test_a_noisy_sphere_gives_what_floats_give(scale, sensor):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(256, 3))
    points *= scale * rng.normal(1, 0.02, (256, 1)) / np.linalg.norm(points, axis=1, keepdims=True)
    result = run(points, sensor=sensor, **EXACT)
    angles = degrees(result.outputs["normals"], estimate_normals(points, viewpoint=sensor))
    assert angles.max() < 0.05 and result.report["quality"]["within_5_degrees"] == 1
    assert result.report["quality"]["median_degrees"] == pytest.approx(np.median(angles), abs=0.01)


def test_a_lattice_of_single_steps_has_unit_normals():
    grid = np.mgrid[:4.0, :4.0].reshape(2, -1).T
    points = np.c_[grid, 9 - grid[:, 0]]
    normals = run(points, k=6, resolution=1, **EXACT).outputs["normals"]
    assert abs(normals - -np.sqrt([0.5, 0, 0.5])).max() < 2e-4


def test_points_that_span_no_plane_get_zero_and_missing_ones_nan():
    line = np.arange(20)[:, None] * [1.0, 2, -3]
    frames = [line, np.ones((20, 3)), np.eye(3)[:2], np.empty((0, 3)), np.full((1, 3), np.nan)]
    normals = run(frames, resolution=2**-10, **EXACT).outputs["normals"]
    assert len(normals) == 43 and not normals[:42].any() and np.isnan(normals[42]).all()


def test_from_packets_in_rtl_with_no_host(tmp_path):
    frames = toys.recording(toys.toy_ouster(), np.random.default_rng(0), turns=1)[:]
    saved = tmp_path / "normals.ply"
    result = run(frames, tmp_path / "out", "rtl", saved, k=6, deadline=41, chunk=64)
    assert result.report["mismatches"] == 0 and result.report["host_steps"] == []
    returned = np.isfinite(frames[0].points[:, 0])
    normals = result.outputs["normals"][returned]
    assert np.median(degrees(normals, estimate_normals(frames[0].points[returned], 6))) < 1
    np.testing.assert_allclose(sg.read(saved)["normal"][returned], normals)
    assert (tmp_path / "out/normals.png").exists()


def test_a_poor_search_gives_a_warning():
    points = np.random.default_rng(0).normal(size=(2000, 3))
    (warning,) = run(points, split="serial", chunk=64, deadline=32).report["warnings"]
    assert "degrees from the exact ones" in warning


@pytest.mark.parametrize("settings", [{"k": 2}, {"sensor": (1, 2)}, {"sensor": "centre"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(sg.InputError, match=next(iter(settings))):
        run(np.eye(3), **settings)
