import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamgrid import PointCloud
from streamgrid.geometry import voxelize


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@given(lengths=st.lists(st.integers(0, 30), max_size=4), voxel=st.sampled_from([0.3, 1.0, 50.0]))
def test_voxels_equal_a_dictionary_of_frames_and_cells(convert, lengths, voxel):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (sum(lengths), 3))
    colors, labels = rng.random((len(points), 3), np.float32), rng.integers(0, 9, len(points))
    members = defaultdict(list)
    for row, frame in enumerate(np.repeat(range(len(lengths)), lengths)):
        members[(frame, *(math.floor(x / voxel) for x in points[row]))].append(row)

    attributes = {"color": convert(colors), "label": convert(labels)}
    found = voxelize(
        PointCloud(convert(points), np.cumsum([0, *lengths]).tolist(), attributes), voxel
    )
    frames = np.repeat(range(len(lengths)), found.cloud.lengths.tolist())
    keys = [(f, *cell) for f, cell in zip(frames, found.coordinates.tolist(), strict=True)]
    assert keys == sorted(members)
    assert found.cloud["color"].dtype == attributes["color"].dtype
    for at, key in enumerate(keys):
        rows = members[key]
        assert found.counts[at] == len(rows)
        assert (found.inverse[rows] == at).all()
        assert found.cloud["label"][at] == labels[rows[0]]
        np.testing.assert_allclose(found.cloud.points[at].tolist(), points[rows].mean(0))
        np.testing.assert_allclose(found.cloud["color"][at].tolist(), colors[rows].mean(0), 1e-6)


def test_a_crowded_float32_voxel_far_away_keeps_its_mean():
    points = torch.full((100_000, 3), 1000.1)
    assert torch.equal(voxelize(points, 1.0).cloud.points, points[:1])


def test_gradients_reach_points_and_attributes():
    def means(points, weight):
        cloud = voxelize(PointCloud(points, [0, 8, 8, 20], {"weight": weight}), 0.5).cloud
        return cloud.points, cloud["weight"]

    rng = np.random.default_rng(0)
    inputs = [torch.tensor(rng.random(shape), requires_grad=True) for shape in ((20, 3), 20)]
    assert torch.autograd.gradcheck(means, inputs)
