import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from streamgrid.cloud.files import read_frames
from streamgrid.errors import InputError
from streamgrid.geometry import VoxelMap

# The far coordinates make the map too wide for one 64-bit sort key.
coordinates = st.one_of(st.floats(-1, 1), st.sampled_from([-0.5, 1e9, -1e9, math.nan]))
samples = st.tuples(st.tuples(*[coordinates] * 3), st.tuples(*[st.integers(0, 255)] * 3))


@given(st.lists(st.lists(samples, max_size=20), min_size=1, max_size=4), st.booleans())
def test_equals_a_dictionary_of_cells(frames, deferred):
    first, mean = VoxelMap(0.5, "first", deferred), VoxelMap(0.5, "mean", deferred)
    cells, skipped = {}, 0
    for frame in frames:
        for voxels in (first, mean):
            voxels.insert(*np.array(frame, float).reshape(-1, 2, 3).transpose(1, 0, 2))
        for point, color in frame:
            if any(map(math.isnan, point)):
                skipped += 1
            else:
                cells.setdefault(tuple(math.floor(v / 0.5) for v in point), []).append(color)
    keys = sorted(cells)
    assert first.centers.tolist() == [[(index + 0.5) * 0.5 for index in key] for key in keys]
    assert first.colors.tolist() == [list(cells[key][0]) for key in keys]
    assert mean.colors.tolist() == [np.mean(cells[key], axis=0).round().tolist() for key in keys]
    assert mean.counts.tolist() == [len(cells[key]) for key in keys]
    assert first.skipped == skipped


def test_counts_weigh_a_frame_that_is_voxelized_already():
    voxels = VoxelMap(1, "mean")
    voxels.insert([[0.5, 0.5, 0.5]], [[100, 0, 0]], counts=[3])
    voxels.insert([[0.1, 0.2, 0.3]], [[200, 0, 0]])
    cloud = voxels.to_cloud()
    assert (cloud["color"].tolist(), cloud["count"].tolist()) == ([[125, 0, 0]], [4])


def test_bad_use():
    voxels = VoxelMap(0.1)
    voxels.insert([[0, 0, 0]])
    for arguments, message in [
        (([[0, 0, 0]], [[1, 2, 3]]), "all or none"),
        (([[0, 0, 0]], [[1, 2, 300]]), "0 to 255"),
        (([[0, 0, 0]], None, [0]), "positive integers"),
        (([[1e30, 0, 0]],), "too far"),
    ]:
        with pytest.raises(InputError, match=message):
            voxels.insert(*arguments)
    assert (len(voxels), voxels.colors) == (1, None)
    with pytest.raises(InputError, match="voxel=0 is impossible"):
        VoxelMap(0)


@pytest.fixture(scope="module")
def plain_room(data):
    """The room's 2 cm voxels with their first and mean colours, from numpy alone."""
    room = data / "rgbd" / "room"
    points, colors = [], []
    for number, pose in enumerate(np.loadtxt(room / "poses.txt"), 1):
        depth = np.asarray(Image.open(room / "depth" / f"{number}.png"))
        v, u = np.nonzero(depth)
        z = depth[v, u] / 1000
        local = np.c_[(u - 325.5) * z / 518, (v - 253.5) * z / 519, z]
        *axis, w = pose[3:] / np.linalg.norm(pose[3:])
        points.append(local + 2 * np.cross(axis, np.cross(axis, local) + w * local) + pose[:3])
        colors.append(np.asarray(Image.open(room / "color" / f"{number}.png"))[v, u])
    cells, colors = np.floor(np.vstack(points) / 0.02), np.vstack(colors)
    keys = (cells + 5000) @ [1e8, 1e4, 1]
    _, first, owner, counts = np.unique(keys, True, True, True)
    sums = np.stack([np.bincount(owner, channel) for channel in colors.T], axis=1)
    expected = {"first": colors[first], "mean": np.rint(sums / counts[:, None])}
    return (cells[first] + 0.5) * 0.02, expected


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("color", ["first", "mean"])
def test_the_room_equals_plain_numpy(data, plain_room, color, deferred):
    voxels = VoxelMap(0.02, color, deferred)
    for frame in read_frames(data / "rgbd" / "room"):
        voxels.insert(frame.points, frame["color"])
    np.testing.assert_array_equal(voxels.centers, plain_room[0])
    np.testing.assert_array_equal(voxels.colors, plain_room[1][color])


def test_summed_colours_and_first_rows():
    voxels = VoxelMap(1, "mean")
    voxels.insert([[np.nan] * 3, [1, 1, 1]], [[0] * 3, [765, 1, 7]], [1, 3], summed=True)
    voxels.insert([[1.0, 1, 1], [0, 0, 0]], [[255, 1, 7], [9, 9, 9]])
    assert voxels.colors.tolist() == [[9, 9, 9], [255, 0, 4]]
    assert voxels.firsts.tolist() == [3, 1]
