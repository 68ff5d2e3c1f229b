import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import streamgrid as sg
from streamgrid.host import quick_backend
from streamgrid.pipelines.odometry import Odometry
from streamgrid.pipelines.odometry.resident.matching import Matching
from streamgrid.pipelines.odometry.resident.scans import sweep_shares, thinning_graph
from streamgrid.pipelines.odometry.tracking import Status
from streamgrid.pipelines.odometry.trajectory import step_differences, timestamps
from tests.pipelines.odometry.drives import SIXTEEN, bare, drive, street

NOTHING = sg.PointCloud(np.empty((0, 3)))


def track(frames, **settings):
    pipeline = Odometry().with_settings(settings).resolved(frames)
    return pipeline.host(quick_backend(pipeline), frames, *pipeline.graphs().values())


@pytest.mark.parametrize(
    "motion",
    [{"speed": 2.6, "turn": 2}, {"speed": 1.0, "beams": SIXTEEN, "pitch": 45}],
    ids=["fast from standing", "16 beams pitched"],
)
def test_it_follows_a_known_drive(motion):
    frames, truth = drive(street(7), 3, **motion)
    found = track(frames)
    metres, degrees = step_differences(found["poses"], truth)
    assert not found["status"].any() and found["iterations"][2] <= 5
    assert metres.max() < 0.02 and degrees.max() < 0.1


def test_deskew_at_least_halves_the_error_of_a_sweep_at_20_metres_and_30_degrees_a_second():
    frames, truth = drive(street(3), 3, 2.0, -3.0, skewed=True)
    plain, deskewed = (
        step_differences(track(frames, deskew=each)["poses"], truth)[0] for each in (False, True)
    )
    assert deskewed.mean() < plain.mean() / 2
    untimed = sg.PointCloud(frames[0].points)
    assert np.allclose(sweep_shares(untimed), sweep_shares(frames[0]), atol=0.002)


@pytest.mark.parametrize("walls", [(), ((1, -4), (1, 3), (2, 3))], ids=["plane", "tunnel"])
def test_a_weak_direction_is_flagged_and_predicted_and_the_others_are_measured(walls):
    (first, second), _ = drive(bare(*walls), 2, 0.0, beams=SIXTEEN)
    found = track([first, sg.PointCloud(second.points - [0.7, 0.2, 0.1])])
    assert found["status"].tolist() == [Status.TRACKED, Status.DEGENERATE]
    assert np.allclose(found["poses"][1, :3, 3], [0, 0.2 * bool(walls), 0.1], atol=0.01)


def test_a_scan_from_too_far_gets_no_confident_pose():
    found = track(drive(street(7), 2, 6.0, columns=600)[0], iterations=4)
    assert found["status"][1] == Status.NO_MATCH and (found["poses"] == np.eye(4)).all()


@pytest.mark.parametrize("points", [NOTHING.points, np.full((900, 3), 5.0)], ids=len)
def test_scans_without_features_are_flagged(points):
    assert (track([sg.PointCloud(points)] * 2)["status"] == Status.TOO_FEW_FEATURES).all()


def test_the_equations_of_a_tilted_plane_equal_the_closed_form():
    rng, normal = np.random.default_rng(0), np.array([0.36, 0.48, 0.8])
    sides = np.linalg.svd(normal[None])[2][1:]
    chosen = sg.Approximation(resolution=0.003)
    first, scan = thinning_graph(chosen, 0.768, 16384, deskew=False)
    matching, backend = Matching(0.003, 16, 0.768, 6, deskew=False), quick_backend(Odometry())
    second, still = matching.graph(scan, 16384, None), (np.eye(4), np.zeros(6), np.inf)
    clouds = (
        rng.uniform(-9, 9, (9000, 2)) @ sides,
        rng.uniform(-6, 6, (99, 2)) @ sides + 0.1 * normal,
    )
    known, asking = backend.run(first, clouds)
    backend.run(second, [known], matching.parameters(*still) | {"store": 1})
    got = matching.equations(backend.run(second, [asking], matching.parameters(*still))[0])

    places = asking["features"]
    rows = np.c_[np.cross(places, normal), np.tile(normal, (len(places), 1))]
    moves = np.array([np.c_[np.cross(np.eye(3), place).T, np.eye(3)] for place in places])
    assert got.points == len(places) and got.matches == len(places) and got.noise < 0.05
    assert np.allclose(got.hessian, rows.T @ rows, rtol=0.03, atol=8)
    assert np.allclose(got.gradient, 0.1 * rows.sum(0), rtol=0.03, atol=0.3)
    assert np.allclose(got.inertia, np.einsum("nki,nkj->ij", moves, moves), rtol=0.03, atol=8)


def test_a_run_bridges_an_empty_scan_and_writes_both_formats(tmp_path):
    frames, truth = drive(street(7), 4, 0.5, 1.0, beams=SIXTEEN)
    result = sg.run("odometry", [*frames[:2], NOTHING, frames[3]], tmp_path, backend="cycle")
    poses, report = result.outputs["poses"], result.report
    assert result.outputs["status"].tolist() == [0, 0, Status.TOO_FEW_FEATURES, 0]
    assert np.allclose(poses, truth, atol=0.03)
    assert {step["name"] for step in report["host_steps"]} == {"quantise", "solve"}
    assert report["memory_bits"]["total"] <= 192 * 8192
    assert np.allclose(np.loadtxt(tmp_path / "poses.txt").reshape(-1, 3, 4), poses[:, :3])
    tum = np.loadtxt(tmp_path / "poses_tum.txt")
    assert np.allclose(tum[:, :4], np.c_[[0, 0.1, 0.2, 0.3], poses[:, :3, 3]])
    assert np.allclose(Rotation.from_quat(tum[:, 4:]).as_matrix(), poses[:, :3, :3])
    assert np.allclose(timestamps(frames[2:]), [0.2, 0.3], atol=0.001)


def test_from_packets_the_host_only_solves():
    result = sg.run("odometry", backend="cycle", settings={"lidar": "VLP-16", "deskew": True})
    assert [step["name"] for step in result.report["host_steps"]] == ["solve"]
    assert not result.outputs["status"].any()
    assert np.allclose(
        result.outputs["poses"][:, :3, 3], np.outer([0, 0.8, 1.6], [1, 0, 0]), atol=0.04
    )


def test_it_is_faster_than_the_bucket_accelerators_for_about_as_much_energy_or_less():
    frames = drive(street(7), 2, 0.5, beams=SIXTEEN)[0]
    designs = sg.compare("odometry", frames, designs=["tigris", "quicknn"]).report["designs"]
    ours = designs.pop("streamgrid")
    for theirs in designs.values():
        assert theirs["activity"]["distance_units"] == ours["activity"]["distance_units"]
        assert ours["cycles"] < theirs["cycles"]
        # Input is most of both designs' energy, and on this drive Tigris takes the same in all.
        assert ours["energy_with_host_pj"] < 1.01 * theirs["energy_with_host_pj"]


def test_a_setting_of_the_streamed_design_chooses_it():
    assert Odometry().with_settings({"chunk": 64}).references == "streamed"
    assert Odometry().with_settings({"k": 5, "units": 48}).references == "resident"


@pytest.mark.parametrize(
    ("settings", "scale", "message"),
    [
        ({"references": "near"}, 1, "resident or streamed"),
        ({"references": "resident", "chunk": 64}, 1, "chunk is a setting of references=streamed"),
        ({"references": "streamed", "deskew": True}, 1, "deskew is a setting of"),
        ({"capacity": 1000}, 1, "power of two"),
        ({"resolution": 0.5}, 1, "too coarse"),
        ({}, 1000, "scans in metres"),
    ],
)
def test_bad_settings_and_units_are_refused(settings, scale, message):
    with pytest.raises(sg.InputError, match=message):
        sg.plan("odometry", [np.full((9, 3), 5.0 * scale)], settings=settings)


@pytest.mark.parametrize("name", ["kitti_02", "kitti_10"])
def test_kitti_is_tracked_near_small_gicp(data, name):
    small_gicp = pytest.importorskip("small_gicp")
    frames = list(sg.read_frames([data / f"lidar/{name}/velodyne"], limit=2))
    found, clouds = track(frames), [frame.points.astype(float) for frame in frames]
    start = np.eye(4)
    start[0, 3] = name == "kitti_02"
    peer = small_gicp.align(*clouds, start, downsampling_resolution=0.25).T_target_source
    assert not found["status"].any()
    assert (
        np.ravel(step_differences(found["poses"], np.array([np.eye(4), peer]))) < [0.05, 0.2]
    ).all()
