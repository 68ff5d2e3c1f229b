from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from streamgrid import PointCloud
from streamgrid.geometry import procrustes, transform

both_libraries = pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])


def random_poses(count, rng):
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.random(count, rng).as_matrix()
    poses[:, :3, 3] = rng.normal(size=(count, 3))
    return poses


@both_libraries
def test_each_frame_takes_its_own_pose_and_normals_only_turn(convert):
    rng = np.random.default_rng(0)
    points, normals, poses = rng.random((5, 3)), rng.random((5, 3)), random_poses(3, rng)
    normals[1] = 0
    attributes = {"normal": convert(normals), "color": convert(normals)}
    moved = transform(PointCloud(convert(points), [0, 2, 2, 5], attributes), convert(poses))
    assert moved.offsets.tolist() == [0, 2, 2, 5]
    assert moved["color"].tolist() == normals.tolist()
    for row, pose in enumerate(poses[[0, 0, 2, 2, 2]]):
        np.testing.assert_allclose(moved.points[row].tolist(), (pose @ [*points[row], 1])[:3])
        np.testing.assert_allclose(moved["normal"][row].tolist(), pose[:3, :3] @ normals[row])


@both_libraries
@pytest.mark.parametrize("shape", [(4, 3), (2, 4, 3), (0, 3)])
def test_arrays_keep_their_shape_and_dtype(convert, shape):
    points = convert(np.ones(shape, np.float32))
    moved = transform(points, [[1, 0, 0, 2], [0, 1, 0, 2], [0, 0, 1, 2], [0, 0, 0, 1]])
    assert (moved.shape, moved.dtype) == (points.shape, points.dtype)
    assert (moved == 3).all()


@both_libraries
@given(seed=st.integers(0, 999), mirrored=st.booleans())
def test_procrustes_equals_scipy_on_noisy_weighted_frames(convert, seed, mirrored):
    rng = np.random.default_rng(seed)
    source, weights = PointCloud(rng.normal(size=(14, 3)), [0, 4, 14]), rng.random(14)
    target = transform(source, random_poses(2, rng)).points + rng.normal(0, 0.1, (14, 3))
    target[:, 0] *= -1 if mirrored else 1
    clouds = (PointCloud(convert(points), [0, 4, 14]) for points in (source.points, target))
    poses = np.asarray(procrustes(*clouds, weights=convert(weights)))
    for pose, rows in zip(poses, (slice(4), slice(4, 14)), strict=True):
        start, end = source.points[rows], target[rows]
        here, there = (np.average(points, 0, weights[rows]) for points in (start, end))
        rotation, _ = Rotation.align_vectors(end - there, start - here, weights[rows])
        np.testing.assert_allclose(pose[:3, :3], rotation.as_matrix(), atol=1e-9)
        np.testing.assert_allclose(pose @ [*here, 1], [*there, 1], atol=1e-9)


@both_libraries
@pytest.mark.parametrize("extent", [(1, 1, 1), (1, 1, 0), (1, 0, 0), (0, 0, 0)])
def test_a_mirror_image_never_gives_a_reflection(convert, extent):
    points = np.random.default_rng(0).normal(size=(50, 6, 3)) * extent
    rotations = np.asarray(procrustes(convert(points), convert(points * [-1, 1, 1])))[:, :3, :3]
    np.testing.assert_allclose(np.linalg.det(rotations), 1)
    np.testing.assert_allclose(rotations @ rotations.mT - np.eye(3), 0, atol=1e-12)


def test_scale_is_recovered():
    rng = np.random.default_rng(0)
    points, poses = rng.random((2, 9, 3)), random_poses(2, rng)
    poses[0, :3, :3] *= 2.5
    np.testing.assert_allclose(procrustes(points, transform(points, poses), scale=True), poses)


@pytest.mark.parametrize("frames", [1, 3])
def test_autocast_changes_no_point_pose_or_gradient(frames):
    rng = np.random.default_rng(0)
    points = torch.tensor(rng.uniform(0, 50, (frames, 20, 3)), dtype=torch.float32)
    poses = torch.tensor(random_poses(frames, rng), dtype=torch.float32, requires_grad=True)

    def results():
        moved = transform(points, poses)
        fitted = procrustes(points, moved)
        return moved, fitted, *torch.autograd.grad(moved.sum() + fitted.sum(), poses)

    expected = results()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        torch.testing.assert_close(results(), expected, atol=0, rtol=0)


def test_transform_gradients():
    def moved(points, poses):
        cloud = transform(PointCloud(points, [0, 2, 2, 5], {"normal": points + 1}), poses)
        return cloud.points, cloud["normal"]

    rng = np.random.default_rng(0)
    inputs = [
        torch.tensor(x, requires_grad=True) for x in (rng.random((5, 3)), random_poses(3, rng))
    ]
    assert torch.autograd.gradcheck(moved, inputs)


@pytest.mark.parametrize("scale", [False, True])
def test_procrustes_first_and_second_derivatives(scale):
    def poses(source, target, weights):
        return procrustes(source, target, weights=weights, scale=scale)

    rng = np.random.default_rng(0)
    shapes = (2, 5, 3), (2, 5, 3), (2, 5)
    inputs = [torch.tensor(rng.random(shape), requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(poses, inputs)
    assert torch.autograd.gradgradcheck(poses, inputs, fast_mode=True)


def test_procrustes_gradient_of_a_cube_whose_singular_values_coincide():
    cube = torch.tensor(list(product([-1.0, 1.0], repeat=3)), dtype=torch.float64)
    assert torch.autograd.gradcheck(procrustes, (cube.clone().requires_grad_(), cube))
