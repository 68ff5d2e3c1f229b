from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import streamgrid as sg
from streamgrid.cloud.approximation import window_of
from streamgrid.cloud.scenes import street_scan
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.pipelines.odometry import Odometry
from streamgrid.pipelines.odometry.matching import (
    equations_from,
    matching_graph,
    pose_parameters,
    query_slots,
)
from streamgrid.pipelines.odometry.rings import rings_of
from streamgrid.pipelines.odometry.routing import routed
from streamgrid.pipelines.odometry.tracking import Status
from streamgrid.pipelines.odometry.trajectory import step_differences
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl.backend import RtlBackend

QUICK = partial(schedule, seconds=0)
NOTHING = np.empty((0, 3))
STREAMED = Odometry(references="streamed")


def pose(x=0.0, yaw=0.0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[0, 3] = Rotation.from_euler("z", yaw, degrees=True).as_matrix(), x
    return matrix


def scan_from(x, yaw=0.0, seed=7):
    scan = street_scan(seed, advance=x, beams=32)
    return sg.PointCloud(scan.points @ pose(x, yaw)[:3, :3], attributes=scan.attributes)


def bare(walls, seed):
    """A scan of the ground alone, or with `walls`: a function from rays to their ranges."""
    elevation, azimuth = np.meshgrid(np.radians(np.linspace(-24, 3, 32)), np.arange(900) / 143.3)
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]).T.reshape(-1, 3)
    with np.errstate(divide="ignore"):
        ranges = np.minimum(np.where(rays[:, 2] < 0, -1.7 / rays[:, 2], np.inf), walls(rays))
    ranges += np.random.default_rng(seed).normal(0, 0.02, len(rays))
    return sg.PointCloud(rays[ranges < 70] * ranges[ranges < 70, None])


def track(frames, **settings):
    pipeline, backend = STREAMED.with_settings(settings).resolved(frames), Backend(planner=QUICK)
    pipeline.plan(backend, frames)
    return pipeline.host(backend, frames, *backend.tallies)


@pytest.mark.parametrize(
    "settings", [{}, {"engine": "kdtree"}, {"split": "morton", "k": 6}], ids=str
)
def test_follows_a_known_drive_from_a_standing_start(settings):
    path = [(0, 0), (1.5, 3), (2.8, 5)]
    found = track([scan_from(*each) for each in path], **settings)
    metres, degrees = step_differences(found["poses"], np.array([pose(*each) for each in path]))
    assert not found["status"].any()
    assert metres.max() < 0.03 and degrees.max() < 0.1


def test_a_run_writes_poses_a_picture_and_its_flags(tmp_path):
    frames = [scan_from(0), scan_from(1), sg.PointCloud(NOTHING), scan_from(3)]
    result = sg.run(STREAMED, frames, tmp_path / "out", backend="cycle", save=tmp_path / "map.ply")
    poses, report = result.outputs["poses"], result.report
    assert np.allclose(np.loadtxt(tmp_path / "out/poses.txt").reshape(-1, 3, 4), poses[:, :3])
    assert (tmp_path / "out/path.png").stat().st_size > 10_000
    streamed = sum(frame["points"] - frame["skipped"] for frame in report["frames"])
    assert len(sg.read(tmp_path / "map.ply").points) == streamed
    # The empty scan is bridged: its pose is predicted, and the next matches the one before it.
    assert result.outputs["status"].tolist() == [0, 0, Status.TOO_FEW_FEATURES, 0]
    assert np.allclose(poses[:, 0, 3], [0, 1, 2, 3], atol=0.04)
    assert (report["quality"]["too_few_features"], report["quality"]["agreement"]) == (1, 1)
    assert "1 of 4 scans flagged: too few features" in report["warnings"][0]
    assert {"route", "solve"} <= {step["name"] for step in report["host_steps"]}


@pytest.mark.parametrize(
    "walls",
    [lambda rays: np.inf, lambda rays: 4 / abs(rays[:, 1]), lambda rays: 9.0],
    ids=["plane", "tunnel", "silo"],
)
def test_a_degenerate_scene_is_flagged_and_moves_nothing(walls):
    found = track([bare(walls, 0), bare(walls, 1)])
    assert found["status"].tolist() == [Status.TRACKED, Status.DEGENERATE]
    assert (found["poses"] == np.eye(4)).all()


@pytest.mark.parametrize("other", [{"x": 0, "seed": 8}, {"x": 6}], ids=["elsewhere", "too far"])
def test_scans_that_do_not_match_give_no_confident_pose(other):
    assert track([scan_from(0), scan_from(**other)])["status"][1] != Status.TRACKED


@pytest.mark.parametrize("points", [NOTHING, np.full((1, 3), 5.0), np.full((900, 3), 5.0)], ids=len)
def test_scans_without_features_are_flagged(points):
    assert (track([sg.PointCloud(points)] * 2)["status"] == Status.TOO_FEW_FEATURES).all()


def test_the_equations_of_a_tilted_plane_equal_the_closed_form():
    rng, normal = np.random.default_rng(0), np.array([0.36, 0.48, 0.8])
    sides = np.linalg.svd(normal[None])[2][1:]
    lattice = np.mgrid[-8:8:0.7, -8:8:0.7].reshape(2, -1).T
    references, queries = lattice @ sides, rng.uniform(-6, 6, (200, 2)) @ sides + 0.1 * normal
    chosen = sg.Approximation(split="azimuth", resolution=0.002)
    frame = routed((references, NOTHING), (queries, NOTHING), np.eye(4), chosen)
    (outputs,) = Backend(planner=QUICK).run(
        matching_graph(chosen, 5, None), [frame], pose_parameters(np.eye(4), 9, np.zeros(6), chosen)
    )
    got = equations_from(outputs["sums"], chosen)
    rows = np.c_[np.cross(queries, normal), np.tile(normal, (200, 1))]
    # The normal's length is approximate, which scales all sums alike.
    weight = got.hessian[5, 5] / (rows.T @ rows)[5, 5]
    assert got.matches == 200 and 0.75 < weight < 1.07
    assert np.allclose(got.hessian / weight, rows.T @ rows, rtol=0.02, atol=8)
    assert np.allclose(got.gradient / weight, 0.1 * rows.sum(0), rtol=0.03, atol=0.8)


@given(st.integers(1, 200), st.integers(1, 300), st.sampled_from([1, 2, 3, 5]))
def test_each_query_is_routed_once_and_sees_no_reference_twice(known, asking, size):
    rng, chosen = (
        np.random.default_rng(known),
        sg.Approximation(split="azimuth", chunk=32, window=size),
    )
    references = rng.normal(size=(known, 3)), rng.normal(size=(9, 3))
    queries = rng.normal([2, 0, 0], 1, (asking, 3)), rng.normal(size=(4, 3))
    frame, window = routed(references, queries, pose(yaw=90), chosen), window_of(chosen)
    chunks, slots = frame["references"].rows.reshape(-1, 32), frame["queries"].rows
    assert sorted(slots[slots >= 0]) == list(range(asking + 4))
    members = window.members(len(chunks))
    for slot in np.flatnonzero(slots >= 0):
        own = slot // query_slots(chosen)
        seen = chunks[own - window.before + np.flatnonzero(members[own])]
        seen = seen[seen >= 0]
        assert len(set(seen)) == len(seen) > 0
        assert ((seen >= known) == (slots[slot] >= asking)).all()
        if slots[slot] < asking and size > 2:
            turn = np.angle(
                references[0][:, :2] @ [1, 1j] / (queries[0][slots[slot], :2] @ [1j, -1])
            )
            assert np.argmin(abs(turn)) in seen


@pytest.mark.parametrize("given_ring", [False, True])
@pytest.mark.parametrize("order", ["rings", "backwards", "shuffled"])
def test_rings_come_from_the_file_or_from_angles(given_ring, order):
    scan = street_scan(3, beams=24, columns=400)
    rows = np.arange(len(scan.points))[:: -1 if order == "backwards" else 1]
    rows = np.random.default_rng(0).permutation(rows) if order == "shuffled" else rows
    ring, raised = scan["ring"][rows], scan.points[rows] + [0, 0, 0.1]
    cloud = sg.PointCloud(raised, attributes={"ring": ring} if given_ring else {})
    found = rings_of(cloud, np.ones(len(rows), bool))
    assert found.sorted_on_host == (order == "shuffled")
    assert len(set(zip(found.ring, ring[found.rows], strict=True))) <= 24 + 2 * (not given_ring)
    assert found.ring.max() == 23 and np.count_nonzero(np.diff(found.ring)) == 23


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 2}, "k=2"),
        ({"spacing": 12}, "power of two"),
        ({"iterations": 0}, "iterations=0"),
        ({"split": "serial"}, "Use azimuth"),
        ({"split": "grid"}, "Use azimuth"),
        ({"resolution": 0.5}, "too coarse"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(sg.InputError, match=message):
        sg.plan(STREAMED, [scan_from(0)], settings=settings)


def test_both_graphs_run_in_rtl_as_in_the_kernels():
    frames = [street_scan(0, beams=12, columns=400, advance=x) for x in (0, 0.3)]
    settings = {"chunk": 32, "leaf": 4, "deadline": None, "k": 4, "iterations": 1, "spacing": 8}
    pipeline, backend = (
        STREAMED.with_settings(settings).resolved(frames),
        RtlBackend(planner=QUICK),
    )
    pipeline.plan(backend, frames)
    assert pipeline.host(backend, frames, *backend.tallies)["matches"][1] > 20
    assert all(tally.simulated == tally.predicted > 0 for tally in backend.tallies.values())


def test_kitti_agrees_with_exact_search_and_small_gicp(data):
    small_gicp = pytest.importorskip("small_gicp")
    frames = [sg.read(data / f"lidar/kitti_00/velodyne/{i:06}.bin") for i in (4, 6)]
    clouds = [frame.points.astype(float) for frame in frames]
    peer = small_gicp.align(*clouds, pose(1.4), downsampling_resolution=0.25).T_target_source
    poses = track(frames)["poses"]
    exact = STREAMED.resolved(frames).exact(frames)["poses"]
    assert (np.ravel(step_differences(poses, exact)) < [0.005, 0.01]).all()
    assert (np.ravel(step_differences(poses, np.array([np.eye(4), peer]))) < [0.03, 0.15]).all()
