import io
from dataclasses import replace

import pytest
import torch
from torch import nn

from streamgrid import Approximation, InputError, PointCloud, training
from streamgrid.training.network.approximations import approximation_for
from tests.training import tiny

SPLIT = Approximation(split="axis", chunk=8, deadline=12, leaf=2, resolution=2**-6)


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Functions(nn.Module):
    def __init__(self, approximation):
        super().__init__()
        self.approximation, self.linear = approximation, nn.Linear(3, 2)

    def forward(self, points, batch=None):
        options = {"batch": batch, "approximation": self.approximation}
        xyz = points.points if isinstance(points, PointCloud) else points
        values = self.linear(xyz)
        distances, three = training.three_nn(points, points, query_batch=batch, **options)
        lists = (
            training.farthest_point_sample(points, 6, **options),
            training.knn(points, 3, **options),
            training.ball_query(0.4, 4, points, pad="empty", **options),
            training.ball_query(0.4, 4, points, select="first", **options),
            training.sort(points, values[..., 0], **options),
            three,
        )
        return torch.cat(
            [distances.flatten(), *(training.group(values, i).flatten() for i in lists)]
        )


class Layers(nn.Module):
    def __init__(self, approximation):
        super().__init__()
        options = {"radius": 0.5, "k": 4, "approximation": approximation}
        self.first = training.SetAbstraction(0, (4, 4), centers=8, **options)
        self.second = training.SetAbstraction(4, (5,), centers=4, **options)
        self.up = training.FeaturePropagation(5, (2,), approximation=approximation)

    def forward(self, points, batch=None):
        centers, features = self.second(*self.first(points, None, batch))
        return self.up(points, centers, None, features, batch)


def network(task, split=True, quantized=False):
    chosen = approximation_for(tiny.POINTS, tiny.SETTINGS) if split else None
    model = training.PointNet2(replace(tiny.architecture(task), dropout=0.0), chosen)
    if quantized:
        model.quantize([tiny.data().test.points])
    return model


def given(form, lengths=(20, 3, 25)):
    points = torch.rand(48, 3) - 0.5
    lengths = torch.tensor(lengths)
    if form == "dense":
        return (points.view(2, 24, 3),)
    if form == "cloud":
        return (PointCloud(points, [0, *lengths.cumsum(0).tolist()]),)
    return points, torch.repeat_interleave(lengths)[torch.randperm(48)]


def assert_same_values_and_gradients(traced, model, inputs):
    def outcome(module):
        result = module(*inputs)
        weights = dict(module.named_parameters())
        slopes = torch.autograd.grad(result.sin().sum(), list(weights.values()))
        return result, {
            n.removeprefix("_orig_mod."): s for n, s in zip(weights, slopes, strict=True)
        }

    expected = outcome(model)
    assert any(slope.any() for slope in expected[1].values())
    torch.testing.assert_close(outcome(traced), expected, atol=1e-3, rtol=1e-3)


CASES = {
    "functions-dense": (lambda: Functions(None), "dense"),
    "functions-split-vector": (lambda: Functions(SPLIT), "vector"),
    "layers-split-dense": (lambda: Layers(SPLIT), "dense"),
    "layers-cloud": (lambda: Layers(None).eval(), "cloud"),
    "classify-dense": (lambda: network("classify", split=False), "dense"),
    "segment-8-bit-vector": (lambda: network("segment", quantized=True), "vector"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_module_compiles_as_one_graph(case):
    make, form = CASES[case]
    model = make()
    backend = "eager" if "8-bit" in case else "aot_eager"
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    assert_same_values_and_gradients(compiled, model, given(form))


@pytest.mark.parametrize("case", CASES)
def test_an_exported_module_works_on_other_points(case):
    make, form = CASES[case]
    model = make()
    exported = torch.export.export(model, given(form))
    assert_same_values_and_gradients(exported.module(), model, given(form, (30, 0, 18)))


def test_an_exported_layer_gives_a_whole_cloud():
    layer = training.SetAbstraction(0, (4,), centers=8, radius=0.5, k=4).eval()
    centers, _ = torch.export.export(layer, given("cloud")).module()(*given("cloud"))
    assert [len(frame.points) for frame in centers.frames()] == [8, 3, 8]


def test_each_function_is_one_node_of_a_saved_graph_for_any_size():
    model, file = Functions(SPLIT), io.BytesIO()
    any_size = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    torch.export.save(torch.export.export(model, given("dense"), dynamic_shapes=[any_size]), file)
    exported = torch.export.load(file)
    targets = [str(node.target).split(".") for node in exported.graph.nodes]
    assert [target[1] for target in targets if target[0] == "streamgrid"] == [
        *("three_nn", "farthest_point_sample", "knn", "ball_query", "ball_query", "sort"),
        *["group"] * 6,
    ]
    points = torch.rand(3, 17, 3)
    assert torch.equal(exported.module()(points), model(points))


def test_a_compiled_function_follows_its_settings_and_still_checks_its_input():
    def search(points, radius, approximation):
        count = points.shape[1] // 4
        return training.ball_query(radius, count, points, approximation=approximation)

    compiled = torch.compile(search, fullgraph=True, backend="eager")
    for size, step in ((24, 2**-6), (32, 2**-7), (40, 2**-8)):
        chosen = replace(SPLIT, chunk=size // 4, resolution=step)
        arguments = torch.rand(2, size, 3), size / 100, chosen
        assert torch.equal(compiled(*arguments), search(*arguments))
    with pytest.raises(InputError, match="finite"):
        compiled(arguments[0] * torch.nan, *arguments[1:])


def test_an_approximation_may_be_made_inside_a_compiled_function():
    def search(points):
        return training.knn(points, 3, approximation=Approximation(split="axis", chunks=3, leaf=2))

    (points,) = given("dense")
    assert torch.equal(
        torch.compile(search, fullgraph=True, backend="eager")(points), search(points)
    )


@pytest.mark.parametrize("form", ["dense", "vector"])
def test_the_fakes_have_the_shapes_and_dtypes_of_the_real_results(form):
    cloud, ops = (*given(form), None, None)[:3], torch.ops.streamgrid
    calls = {
        ops.farthest_point_sample: (5, None, "first"),
        ops.knn: (None, None, None, 4, None, "first"),
        ops.ball_query: (*cloud, 4, 0.3, "first", None, "empty"),
        ops.three_nn: (*cloud, None, "first"),
        ops.three_nn_weights: (*cloud, None),
        ops.sort: (cloud[0][..., 0], True, None),
        ops.neighborhoods: (network("segment" if form == "dense" else "classify")._searches(),),
    }
    for op, rest in calls.items():
        torch.library.opcheck(op, (*cloud, *rest), test_utils=("test_schema", "test_faketensor"))
