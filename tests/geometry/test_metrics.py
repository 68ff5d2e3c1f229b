import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from streamgrid import PointCloud
from streamgrid.geometry import chamfer


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("squared", [True, False])
def test_chamfer_equals_brute_force_for_each_frame(convert, squared):
    rng = np.random.default_rng(0)
    one, other = rng.random((30, 3)), rng.random((25, 3))
    gaps = [cdist(one[:1], other[:20]), cdist(one[1:], other[20:])]
    forth, back = (np.array([(g.min(a) ** (1 + squared)).mean() for g in gaps]) for a in (1, 0))

    def measured(**options):
        clouds = PointCloud(convert(one), [0, 1, 30]), PointCloud(convert(other), [0, 20, 25])
        return chamfer(*clouds, squared=squared, **options).tolist()

    np.testing.assert_allclose(measured(reduction="none"), forth + back)
    np.testing.assert_allclose(measured(reduction="none", symmetric=False), forth)
    np.testing.assert_allclose(measured(reduction="sum"), (forth + back).sum())
    np.testing.assert_allclose(measured(), (forth + back).mean())


@pytest.mark.parametrize("squared", [True, False])
def test_gradients_reach_both_clouds(squared):
    rng = np.random.default_rng(0)
    inputs = [torch.tensor(rng.random((2, count, 3)), requires_grad=True) for count in (6, 4)]
    assert torch.autograd.gradcheck(lambda a, b: chamfer(a, b, squared=squared), inputs)


def test_coincident_points_have_a_zero_gradient():
    points = torch.eye(3, requires_grad=True)
    chamfer(points, points.detach(), squared=False).backward()
    assert torch.equal(points.grad, torch.zeros(3, 3))
