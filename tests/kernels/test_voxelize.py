import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.sim.backend import Backend

seeds = st.integers(0, 2**32)


def cloud_of(points, seed=0):
    shades = np.random.default_rng(seed).integers(-128, 128, len(points))
    return sg.PointCloud(np.asarray(points, float), attributes={"shade": shades})


def source(chunk, resolution=0.25, **settings):
    attributes = {"shade": sg.fixed(8, signed=True)}
    return sg.source(
        chunk=chunk, split="serial", resolution=resolution, attributes=attributes, **settings
    )


def voxels_of(cloud, points, voxel, **options):
    (out,) = Backend().run(sg.Graph(at=sg.voxelize(points, voxel, **options)), [cloud])
    return out["at"], out["at_count"], out["at_shade"]


def by_definition(cloud, voxel, chunk, window):
    """(cell, rows) of each run of a voxel's points that leaves no gap of a window."""
    done, current = [], {}
    for row, cell in enumerate(map(tuple, np.floor(cloud.points / voxel))):
        if cell in current and row // chunk - current[cell][-1] // chunk >= window:
            done.append((cell, current.pop(cell)))
        current.setdefault(cell, []).append(row)
    return [*done, *current.items()]


@given(seeds, st.sampled_from([1, 5, 200]), st.integers(1, 4), st.sampled_from([1, 3, 4]))
def test_cells_and_attributes_equal_a_plain_loop(seed, chunk, window, steps):
    cloud = cloud_of(np.random.default_rng(seed).normal(-3, 0.5, (seed % 200, 3)), seed)
    voxel, shades = 0.25 * steps, cloud["shade"]
    runs = by_definition(cloud, voxel, chunk, window)
    rules = {
        "first": lambda s: s[0],
        "sum": np.sum,
        "min": np.min,
        "max": np.max,
        "mean": lambda s: s.sum() * 256 // len(s) / 256,
    }
    for keep, rule in rules.items():
        centres, counts, kept = voxels_of(cloud, source(chunk), voxel, keep=keep, window=window)
        found = zip(map(tuple, centres / voxel - 0.5), counts, kept, strict=True)
        assert sorted(found) == sorted((c, len(rows), rule(shades[rows])) for c, rows in runs)


@given(seeds, st.tuples(*[st.sampled_from([1, 3, 4, 40])] * 3), st.booleans())
def test_each_axis_has_its_own_size(seed, steps, has_origin):
    cloud = cloud_of(np.random.default_rng(seed).normal(-1, 1, (60, 3)), seed)
    voxel, points = 0.25 * np.array(steps), source(7, origin=(-9.25, -8, -7.5) * has_origin or None)
    centres, counts, tops = voxels_of(cloud, points, voxel, keep="max", window=3)
    runs = by_definition(cloud, voxel, 7, 3)
    found = zip(map(tuple, centres / voxel - 0.5), counts, tops, strict=True)
    assert sorted(found) == sorted((c, len(rows), cloud["shade"][rows].max()) for c, rows in runs)


def test_a_chunk_comes_out_in_morton_order():
    cells = [[1, 1, 1], [2, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]]
    centres, *_ = voxels_of(cloud_of(cells), source(8, 1), 1)
    assert (centres - 0.5).tolist() == [cells[i] for i in (5, 4, 3, 2, 0, 1)]


def test_first_by_chooses_the_least():
    cloud = cloud_of(np.zeros((30, 3)))
    *_, shades = voxels_of(cloud, source(4), 1, first_by="shade", keep="mean")
    assert list(shades) == [cloud["shade"].min()]


def test_a_full_voxel_comes_out_again_and_no_count_wraps():
    cloud = cloud_of(np.ones((70_000, 3)))
    _, counts, sums = voxels_of(cloud, source(1024), 1, keep="sum")
    assert list(counts) == [65_535, 4_465] and sums.sum() == cloud["shade"].sum()


def test_lengths_and_positions_with_fractions_floor_too():
    cloud = cloud_of([[-1.1, 0.1, 2.6], [0.6, -0.4, 0.3]])
    lengths = source(4).map(lambda p: {**p, **{axis: p[axis] * 1 for axis in "xyz"}})
    finer = source(4).map(lambda p: {**p, **{axis: p[axis].floor(2) for axis in "xyz"}})
    for points in (lengths, finer):
        centres, *_ = voxels_of(cloud, points, 0.5)
        assert sorted(centres.tolist()) == [[-1.25, 0.25, 2.75], [0.75, -0.25, 0.25]]


@pytest.mark.parametrize(
    ("settings", "voxel", "options", "message"),
    [
        ({}, 0, {}, "voxel=0"),
        ({}, (1, 1), {}, "one for x, y and z"),
        ({}, (1, 0.3, 1), {}, "voxel=0.3 must be a whole number"),
        ({"bits": 6}, (1.75, 2.25, 2.75), {}, "meet only every 693 steps"),
        ({}, 0.3, {}, "whole number of steps"),
        ({"resolution": "auto"}, 0.5, {}, r"source\(resolution=0.5\)"),
        ({}, 1e9, {}, "more bits"),
        ({"bits": 24}, 0.25, {}, "Morton key holds 20"),
        ({}, 1, {"keep": "last"}, "first, mean or sum"),
        ({}, 1, {"keep": {"color": "mean"}}, "no attribute 'color'"),
        ({}, 1, {"keep": {"shade": "mean"}, "first_by": "shade"}, "first_by=shade"),
        ({}, 1, {"window": 12}, "limit of 8"),
    ],
)
def test_bad_settings_name_the_stage(settings, voxel, options, message):
    with pytest.raises(sg.GraphError, match=f"^stage 'voxelize.*{message}"):
        sg.voxelize(source(8, **settings), voxel, **options)
