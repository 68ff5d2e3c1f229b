import numpy as np
import torch

from streamgrid import PointCloud
from streamgrid.geometry import estimate_normals


def sphere(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def test_normals_of_a_sphere_face_each_frames_viewpoint():
    points = sphere(3000)
    normals = estimate_normals(np.stack([points, points + 5]), viewpoint=[[0, 0, 0], [5, 5, 5]])
    # 16 of 3,000 points cover a cap of about 8°, and the plane is tangent somewhere on it.
    assert ((normals * -points).sum(-1) > np.cos(np.radians(8))).all()
    np.testing.assert_allclose(np.linalg.norm(normals, axis=-1), 1)


def test_normals_equal_the_svd_of_the_neighbours_within_the_radius():
    points = np.random.default_rng(1).random((200, 3))
    normals = estimate_normals(points, 200, radius=0.4)
    for point, normal in zip(points, normals, strict=True):
        near = points[np.linalg.norm(points - point, axis=1) <= 0.4]
        assert abs(np.linalg.svd(near - near.mean(0))[2][2] @ normal) > 1 - 1e-9


def test_neighbours_that_span_no_plane_give_zero():
    line = np.outer(np.arange(5.0), [1, 2, 3])
    points = np.vstack([line[:2], line, np.ones((4, 3)), [[0, 0, 1], [1, 0, 1], [0, 1, 1]]])
    normals = estimate_normals(PointCloud(points, [0, 2, 2, 7, 11, 14]))
    np.testing.assert_allclose(normals, [[0, 0, 0]] * 11 + [[0, 0, -1]] * 3, atol=1e-12)


def test_tensors_keep_their_dtype_and_take_no_gradient():
    points = torch.tensor(sphere(50), dtype=torch.float32, requires_grad=True)
    normals = estimate_normals(points)
    torch.testing.assert_close(normals, torch.tensor(estimate_normals(points.detach().numpy())))
    assert not normals.requires_grad
