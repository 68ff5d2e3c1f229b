import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.func import functional_call

from streamgrid import Approximation, InputError, PointCloud
from streamgrid.training import (
    FeaturePropagation,
    PointNet2,
    SetAbstraction,
    ball_query,
    farthest_point_sample,
    group,
)
from streamgrid.training.network.approximations import approximation_for
from streamgrid.training.pooling import pooled_linear
from tests.training import tiny

SPLIT = Approximation(split="axis", chunk=8, deadline=12, leaf=2, resolution=2**-6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs():
    points = torch.rand(2, 24, 3, dtype=torch.float64)
    return points, torch.rand(2, 24, 2, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("moving", [False, True])
def test_set_abstraction_agrees_with_finite_differences(moving):
    layer = SetAbstraction(2, (3, 4), centers=6, radius=0.4, k=4, approximation=SPLIT).double()
    points, features = inputs()
    points.requires_grad_(moving)
    assert gradcheck(lambda *given: layer(*given)[1], (points, features), fast_mode=True)


def test_a_delayed_level_gives_its_balls_maximum_less_its_centres_own_result():
    model = PointNet2(replace(tiny.architecture("classify"), delayed=True)).eval()
    points = (torch.rand(2, tiny.POINTS, 3) * 512).floor() / 1024
    level, picks = model.levels[0], farthest_point_sample(points, 16)
    own = level.mlp(points)
    ball = ball_query(level.radius, level.k, points, group(points, picks))
    expected = group(own, ball).amax(2) - group(own, picks)
    torch.testing.assert_close(level(points)[1], expected)
    done = model.float_pass(model.neighborhoods(points))
    done.run()
    torch.testing.assert_close(done.values["levels.0.excess"], expected.flatten(0, 1))
    assert expected.any()


def test_feature_propagation_agrees_with_finite_differences():
    layer = FeaturePropagation(5, (4,), approximation=SPLIT).double()
    points, features = inputs()
    above = torch.rand(2, 6, 3, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda *f: layer(points, points[:, :6], *f), (features, above), fast_mode=True)


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_every_weight_of_a_model_agrees_with_finite_differences(task):
    model = PointNet2(tiny.architecture(task), approximation_for(tiny.POINTS, tiny.SETTINGS))
    near = model.double().linker()(tiny.data().train.points[:4])
    names, weights = zip(*model.named_parameters(), strict=True)

    def logits(*values):
        torch.manual_seed(1)
        return functional_call(model, dict(zip(names, values, strict=True)), (near,))

    assert gradcheck(logits, weights, fast_mode=True)


def test_the_fused_passes_equal_plain_torch():
    members, weight = torch.rand(9, 5, 3, requires_grad=True), torch.rand(4, 3, requires_grad=True)
    fused, plain = pooled_linear(members, weight), (members @ weight.T).amax(1)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(r.square().sum(), (members, weight)) for r in (fused, plain))
    )
    layer = SetAbstraction(2, (3, 4), centers=6, radius=0.4, k=4).double()
    points, features = inputs()
    moving = points.clone().requires_grad_()
    torch.testing.assert_close(layer(points, features), layer(moving, features))


def test_points_in_no_ball_get_no_gradient():
    points = torch.tensor([[[0.0, 0, 0], [9, 0, 0], [0.1, 0, 0], [5, 0, 0]]])
    features = torch.rand(1, 4, 2, requires_grad=True)
    SetAbstraction(2, (16,), centers=2, radius=1, k=4)(points, features)[
        1
    ].square().sum().backward()
    assert features.grad[0, :3].any() and not features.grad[0, 3].any()


def test_layers_take_packed_clouds_as_they_take_dense_ones():
    down = SetAbstraction(2, (4,), centers=6, radius=0.4, k=4, approximation=SPLIT).double()
    up = FeaturePropagation(6, (3,), approximation=SPLIT).double()
    points, features = inputs()
    centers, pooled = down(points, features)
    packed, flat = PointCloud.from_dense(points), features.flatten(0, 1)
    packed_centers, packed_pooled = down(packed, flat)
    assert torch.equal(packed_centers.to_dense(), centers)
    dense = up(points, centers, features, pooled)
    assert torch.equal(up(packed, packed_centers, flat, packed_pooled), dense.flatten(0, 1))


@pytest.mark.parametrize("approximation", [None, SPLIT])
def test_empty_frames_change_nothing_for_the_others(approximation):
    down = SetAbstraction(0, (4,), centers=6, radius=0.4, k=4, approximation=approximation)
    up = FeaturePropagation(4, (3,), approximation=approximation)
    model, points = PointNet2(tiny.architecture("segment")), torch.rand(40, 3) - 0.5

    def results(offsets):
        cloud = PointCloud(points, offsets)
        centers, pooled = down(cloud)
        return up(cloud, centers, None, pooled), model.eval()(cloud)

    torch.testing.assert_close(results([0, 0, 25, 25, 40, 40]), results([0, 25, 40]))


def test_a_model_given_a_count_of_chunks_fills_them():
    model = PointNet2(tiny.architecture("classify"), Approximation(chunks=4, leaf=4))
    assert model.approximation.chunk == tiny.POINTS // 4


def test_autocast_moves_no_centre_and_changes_no_8_bit_logit():
    layer, points = SetAbstraction(0, (4, 4), centers=6, radius=20, k=4), 50 * torch.rand(2, 24, 3)
    model, shapes = PointNet2(tiny.architecture("segment")).eval(), tiny.data().test.points
    model.quantize([shapes])
    expected = layer(points)[0], model(shapes)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        torch.testing.assert_close((layer(points)[0], model(shapes)), expected, atol=0, rtol=0)


def test_a_model_segments_in_the_callers_order():
    model = PointNet2(tiny.architecture("segment"), approximation_for(tiny.POINTS, tiny.SETTINGS))
    points, order = torch.rand(2, tiny.POINTS, 3) - 0.5, torch.randperm(tiny.POINTS)
    torch.testing.assert_close(model.eval()(points[:, order]), model(points)[:, order])
    with pytest.raises(InputError, match="unit ball"):
        model(10 * points)


def test_a_layer_may_have_its_own_approximation_and_the_index_work_pickles():
    model = PointNet2(tiny.architecture("classify"), approximation_for(tiny.POINTS, tiny.SETTINGS))
    shapes = tiny.data().test.points
    before = model.linker()(shapes)
    model.levels[1].approximation = approximation_for(tiny.POINTS, {**tiny.SETTINGS, "window": 1})
    after = pickle.loads(pickle.dumps(model.linker()))(shapes)
    assert np.array_equal(before.lists["levels.0"], after.lists["levels.0"])
    assert not np.array_equal(before.lists["levels.1"], after.lists["levels.1"])
    filled = after.lists["levels.1"] >= 0
    assert (after.lists["levels.1"] // 4 == np.arange(len(filled))[:, None] // 2)[filled].all()
