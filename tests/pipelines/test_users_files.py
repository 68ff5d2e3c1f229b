"""Users' files go through the pipelines as they are, and come back in their own terms."""

import json
from functools import cache

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.cli import main
from streamgrid.geometry.pointmap import POINTMAP_VARIANTS, normalize_pointmap

SMALL = {"chunk": 32, "deadline": None}


@cache
def survey():
    """A georeferenced patch with a few strays."""
    random = np.random.default_rng(0)
    points = random.random((300, 3)) * [10, 10, 0.1]
    points[:3, 2] += [30, 50, 70]
    attributes = {
        "color": random.integers(0, 256, (300, 3), np.uint8),
        "intensity": random.random(300, np.float32),
    }
    return sg.PointCloud(points + np.array([480_000, 5_400_000, 300]), attributes=attributes)


def pointmaps():
    points = np.random.default_rng(0).random((2, 200, 3)) + np.array([-0.5, 0, 2])
    points[0, ::9] = np.nan
    return [points[0], np.full((4, 3), np.nan), 1000 * points[1]]


@pytest.mark.parametrize("suffix", ["ply", "pcd", "las", "npy"])
@pytest.mark.parametrize("pipeline", ["denoise", "knn", "voxelize"])
def test_save_keeps_attributes_and_coordinates(tmp_path, pipeline, suffix):
    cloud, path = survey(), tmp_path / f"saved.{suffix}"
    settings = {"voxel": 2.0} if pipeline == "voxelize" else SMALL
    outputs = sg.run(pipeline, cloud, backend="cycle", settings=settings, save=path).outputs
    saved, rows, points = sg.read(path), slice(None), cloud.points
    if pipeline == "denoise":
        rows = outputs["keep"]
        points = points[rows]
        assert 0 < len(points) < 300
    elif pipeline == "knn":
        assert np.array_equal(saved["neighbors"], outputs["neighbors"])
        assert np.array_equal(saved["distances2"], outputs["distances2"])
    else:
        cells, rows, counts = np.unique(points // 2, True, return_counts=True, axis=0)
        points = 2 * cells + 1
        assert np.array_equal(saved["count"], counts)
    np.testing.assert_allclose(saved.points, points, rtol=0, atol=1e-4)
    for name, values in cloud.attributes.items():
        assert np.array_equal(saved[name], values[rows])


def test_every_sample_file_runs_through_knn_with_no_settings(data, tmp_path):
    table = (data / "formats/expected.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in table[1:]]
    assert len(rows) == 30
    for name, points, finite, *_ in rows:
        given = str(data / "formats" / name)
        assert main(["run", "knn", given, "--backend", "cycle", "-o", str(tmp_path)]) == 0, name
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["frames"] == [{"points": int(points), "skipped": int(points) - int(finite)}]
        found = np.load(tmp_path / "outputs.npz")["neighbors"][:, 0] >= 0
        assert found.sum() == int(finite), name


def test_distances_of_normalised_frames_come_back_in_each_frames_units():
    frames = pointmaps()
    result = sg.run("knn", frames, backend="cycle", settings=SMALL, normalize="object_scene")
    points, outputs = np.concatenate(frames), result.outputs
    rows = np.flatnonzero(np.isfinite(points[:, 0]))
    exact = ((points[outputs["neighbors"][rows, -1]] - points[rows]) ** 2).sum(axis=1)
    np.testing.assert_allclose(outputs["distances2"][rows, -1], exact, rtol=0.005)
    assert {"normalise", "map back"} <= {step["name"] for step in result.report["host_steps"]}


@pytest.mark.parametrize("variant", POINTMAP_VARIANTS)
def test_voxels_of_a_normalised_frame_are_mapped_back_and_saved(tmp_path, variant):
    points, mask = pointmaps()[0], np.arange(200) < 80
    cloud, path = sg.PointCloud(points, attributes={"mask": mask}), tmp_path / "voxels.npy"
    options = {"settings": {"voxel": 0.1}, "normalize": variant, "save": path}
    outputs = sg.run("voxelize", cloud, backend="cycle", **options).outputs
    pointmap = normalize_pointmap(points, mask, variant)
    cells = np.unique(np.floor(pointmap.points[np.isfinite(points[:, 0])] / 0.1), axis=0)
    np.testing.assert_allclose(outputs["centers"], pointmap.denormalize((cells + 0.5) * 0.1))
    assert np.array_equal(sg.read(path).points, outputs["centers"])


def test_denoise_saves_the_points_as_given_after_normalising(tmp_path):
    points, path = pointmaps()[2], tmp_path / "kept.npy"
    result = sg.run("denoise", points, backend="cycle", normalize="apparent_scene", save=path)
    assert np.array_equal(sg.read(path).points, points[result.outputs["keep"]])


@pytest.mark.parametrize(
    ("pipeline", "variant", "message"),
    [
        ("knn", "unit", "basic, object_scene"),
        ("knn", "disparity_scene", "not linear"),
        ("rgbd", "basic", "Leave out --normalize"),
    ],
)
def test_a_normalisation_with_no_way_back_is_refused(pipeline, variant, message):
    with pytest.raises(sg.InputError, match=message):
        sg.run(pipeline, pointmaps(), backend="cycle", normalize=variant)
