import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from streamgrid import PointCloud, read
from streamgrid.geometry import estimate_normals, icp, transform, voxelize

both_methods = pytest.mark.parametrize("method", ["point_to_plane", "point_to_point"])


def pose_of(degrees, shift=(0, 0, 0), about=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    pose[:3, 3] = np.add(shift, about) - pose[:3, :3] @ about
    return pose


def error(pose, reference):
    """In the data's unit of length, and in degrees."""
    turn = Rotation.from_matrix(pose[:3, :3] @ reference[:3, :3].T)
    return np.linalg.norm(pose[:3, 3] - reference[:3, 3]), np.degrees(turn.magnitude())


def hills(count=600):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, count))
    return np.column_stack([x, y, 0.4 * np.sin(3 * x) * np.cos(2 * y)])


@both_methods
@pytest.mark.parametrize("origin", [(0, 0, 0), (4e5, 5e6, 100)])
def test_a_known_pose_is_recovered_despite_outliers(method, origin):
    points, pose = hills() + origin, pose_of([2, -3, 4], [0.03, 0.02, -0.04], origin)
    found = icp(np.vstack([points, points[:200] + 9]), transform(points, pose), 0.3, method=method)
    assert (found.converged.tolist(), found.failed.tolist()) == ([True], [False])
    np.testing.assert_allclose(
        transform(points, found.poses) - transform(points, pose), 0, atol=1e-6
    )
    assert found.fitness[0] == 0.75
    assert found.rmse[0] < 1e-6


@both_methods
def test_each_frame_converges_runs_out_or_fails_by_itself(method):
    points, line = hills(), np.outer(np.linspace(0, 1, 20), [1, 2, 3])
    sources = [points, transform(points, pose_of([0, 0, 15])), points + 50, line, points[:2]]
    targets = [points, points, points, line, points]
    batches = (PointCloud.concatenate([*map(PointCloud, side)]) for side in (sources, targets))
    together = icp(*batches, 0.3, method=method, max_iterations=2)
    assert together.converged.tolist() == [True, False, False, False, False]
    assert together.failed.tolist() == [False, False, True, True, True]
    assert together.iterations.tolist() == [1, 2, 0, 0, 0]
    assert (together.fitness[2], together.rmse[2]) == (0, np.inf)
    for frame, pair in enumerate(zip(sources, targets, strict=True)):
        alone = icp(*pair, 0.3, method=method, max_iterations=2)
        for field, values in vars(alone).items():
            np.testing.assert_array_equal(values[0], getattr(together, field)[frame])


def test_a_single_plane_does_not_determine_a_point_to_plane_pose():
    plane = hills() * [1, 1, 0]
    assert icp(plane + 0.01, plane, 0.3).failed.tolist() == [True]


def test_given_normals_are_the_ones_used():
    points = hills()
    assert icp(points + 0.01, points, 0.3, normals=estimate_normals(points, 8)).converged[0]
    assert icp(points + 0.01, points, 0.3, normals=np.ones_like(points)).failed[0]


def test_tensors_start_from_init_and_take_no_gradient():
    pose = torch.tensor(pose_of([0, 0, 90], [5, 0, 0]), dtype=torch.float32)
    points = torch.tensor(hills(), dtype=torch.float32, requires_grad=True)
    init = torch.tensor(pose_of([0, 2, 88], [5, 0.05, 0]), dtype=torch.float32)
    found = icp(points, transform(points, pose), 0.3, init=init)
    torch.testing.assert_close(found.poses, pose[None])
    assert found.converged.dtype == torch.bool
    assert not found.poses.requires_grad


@both_methods
def test_the_lidar_pair_reaches_its_reference(data, method):
    clouds = [read(data / f"lidar/pair/{name}.ply") for name in ("source", "target")]
    source, target = (voxelize(cloud, 0.1).cloud for cloud in clouds)
    found = icp(source, target, 0.5, method=method)
    metres, degrees = error(found.poses[0], np.loadtxt(data / "lidar/pair/T_target_source.txt"))
    assert found.converged[0]
    assert metres < 0.05
    assert degrees < 0.5


@both_methods
def test_the_bunny_scans_reach_their_reference_from_ten_degrees_off(data, method):
    source, target = (read(data / f"scans/bun{n}.ply").points.astype(float) for n in ("045", "000"))
    reference = np.loadtxt(data / "scans/T_bun000_bun045.txt")
    start = pose_of(np.full(3, 10 / np.sqrt(3))) @ reference
    rough = icp(source[::40], target, 0.02, method=method, init=start)
    found = icp(source[::8], target, 0.002, method=method, init=rough.poses)
    metres, degrees = error(found.poses[0], reference)
    assert metres < 0.001
    assert degrees < 0.5
