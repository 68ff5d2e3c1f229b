import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamgrid import PointCloud
from streamgrid.geometry import farthest_point_sample
from streamgrid.kernels.farthest_points import farthest_points


def by_definition(points, count, valid):
    left = [row for row in range(len(points)) if valid[row]]
    picks = []

    def gap2(row):
        squares = (
            [(a - b) ** 2 for a, b in zip(points[row], points[p], strict=True)] for p in picks
        )
        return min(map(sum, squares), default=0)

    while left and len(picks) < count:
        picks.append(max(left, key=gap2))
        left.remove(picks[-1])
    return picks + [-1] * (count - len(picks))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@given(
    rows=st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 255])] * 3, st.booleans()), max_size=20),
    count=st.integers(1, 22),
)
def test_kernel_follows_the_definition(dtype, rows, count):
    table = np.array(rows, int).reshape(-1, 4)
    picks = farthest_points(table[:, :3].astype(dtype), count, table[:, 3] == 1)
    assert picks.tolist() == by_definition(table[:, :3].tolist(), count, table[:, 3])


def test_kernel_tells_apart_integers_that_floats_cannot():
    points = np.array([[0, 0, 0], [2**30, 0, 0], [2**30, 1, 0]])
    assert farthest_points(points, 2).tolist() == [0, 2]


def test_duplicates_never_repeat_an_index():
    points = np.outer([0.0, 0, 5, 5], [1, 0, 0])
    assert farthest_point_sample(points, 4).tolist() == [[0, 2, 1, 3]]


def test_frames_are_sampled_apart_and_short_ones_end_in_minus_one():
    points = torch.outer(torch.tensor([0.0, 9, 1, 2, 7]), torch.ones(3))
    samples = farthest_point_sample(PointCloud(points, [0, 2, 2, 5]), 3)
    torch.testing.assert_close(samples, torch.tensor([[0, 1, -1], [-1, -1, -1], [2, 4, 3]]))
