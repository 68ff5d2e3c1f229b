"""Converted modules against the modules themselves, and against the hardware."""

import copy
import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import streamgrid as sg
from streamgrid import InputError, training
from streamgrid.cli import main
from streamgrid.driver.decoding import arrays_of
from streamgrid.kernels.evaluate import evaluate
from streamgrid.training import ball_query, convert, export, group, integer_forward, knn
from tests.training import tiny
from tests.training.conversion import modules
from tests.training.conversion.modules import POINTS

HASTY = sg.Target(solver_seconds=0)
SLABS = sg.Approximation(split="axis", chunks=4, leaf=2, deadline=24, bits=10)
# So few steps that some centres find nothing at all.
TREE = sg.Approximation(
    split="grid", grid=(2, 2, 1), window=(2, 1), engine="kdtree", deadline=0.2, banks=2
)
every_module = pytest.mark.parametrize("kind", modules.ALL)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(kind, frames=4, scale=1.0):
    return (2 * torch.rand(frames, *kind.shape) - 1) * scale


def warmed(kind):
    module = kind()
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.momentum = None
            norm.weight.data.uniform_(-1, 1.5)
    module(batch(kind))
    return module.eval()


def channels_last(shapes):
    return (shapes if shapes.shape[1] == POINTS else shapes.transpose(1, 2)).numpy()


def quantized(kind, approximation, scale=1.0, **options):
    shapes = batch(kind, scale=scale)
    model = convert(warmed(kind), shapes, approximation)
    model.quantize([shapes], **options)
    return model, shapes


@every_module
@pytest.mark.parametrize("learning", [False, True])
def test_it_gives_the_modules_values_gradients_and_statistics(kind, learning):
    module, shapes = warmed(kind).train(learning), batch(kind, 3).requires_grad_()
    for each in module.modules():
        each.p = 0.0
    model = convert(module, batch(kind, 1))
    expected, found = module(shapes.clone()), model(shapes)
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
    slopes = [
        torch.autograd.grad(tree_leaves(result)[0].sin().mean(), [shapes, *each.parameters()])
        for each, result in ((module, expected), (model, found))
    ]
    torch.testing.assert_close(*slopes, atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(model.module.state_dict(), module.state_dict(), atol=1e-5, rtol=1e-4)


@every_module
def test_the_integers_track_the_floats_and_training_goes_on_in_them(kind):
    model, shapes = quantized(kind, SLABS)
    near = model.linker()(channels_last(shapes))
    integers, rounded = integer_forward(export(model), near) / 256, model(near)
    spread = (integers - integers.mean(0)).abs().mean() + 0.1 * integers.abs().mean()
    assert (rounded - integers).abs().mean() < 0.05 * spread
    slopes = torch.autograd.grad(rounded.sin().sum(), list(model.parameters()))
    assert all(slope.any() for slope in slopes)
    model.set_quantized(False)
    assert 0 < (model(near) - integers).abs().mean() < 0.2 * spread


@every_module
@pytest.mark.parametrize("approximation", [None, SLABS, TREE], ids=["exact", "slabs", "tree"])
def test_the_kernels_equal_the_integer_pass(kind, approximation, tmp_path):
    model, shapes = quantized(kind, approximation, weight_bits=8 if approximation is SLABS else 5)
    export(model).save(tmp_path / "network.npz")
    network = training.Network.load(tmp_path / "network.npz")
    graph = network.graph()
    for shape, size in zip(channels_last(shapes), (POINTS, 41, 5, 1), strict=True):
        encoded = sg.encode(graph, network.frame(shape[:size]))
        logits = arrays_of(encoded, evaluate(graph, encoded.tokens))["logits"]
        expected = integer_forward(export(model), [shape[:size]])
        assert np.array_equal(logits, expected) if len(logits) else not expected.any()
        assert size < POINTS or expected.any()


@pytest.mark.parametrize(
    ("kind", "backend"), [(modules.EdgeConv, "rtl"), (modules.WithNormals, "cycle")]
)
def test_a_saved_network_runs_on_frames_as_they_are(kind, backend, tmp_path):
    model, shapes = quantized(kind, SLABS, scale=3.0)
    export(model).save(tmp_path / "network.npz")
    np.savez(tmp_path / "shapes.npz", points=channels_last(shapes))
    files = tmp_path / "network.npz", tmp_path / "shapes.npz"
    result = sg.run(*files, tmp_path / "out", backend=backend, target=HASTY)
    expected = integer_forward(export(model), channels_last(shapes))
    assert np.array_equal(result.outputs["logits"] * 256, expected) and len(expected.unique()) > 8
    assert [step["name"] for step in result.report["host_steps"]] == ["quantise"]
    with pytest.raises(InputError, match=r"within ±8" if kind.shape[0] == 3 else "features=NAME"):
        sg.run(
            tmp_path / "out", 10 * channels_last(shapes)[0, :, :3], backend="cycle", target=HASTY
        )


def test_each_level_gets_a_window_and_a_deadline_that_can_find_its_k():
    narrow = sg.Approximation(split="axis", chunks=16, window=1, leaf=2, deadline=2)
    model, shapes = quantized(modules.Residual, narrow)
    lists = model.linker()(shapes).lists
    assert (lists["knn"] >= 0).all() and (lists["ball"] >= 0).sum(1).max() == 4


def test_a_sample_of_a_small_sample_picks_and_searches_among_all_of_it():
    model, shapes = quantized(modules.WithNormals, SLABS)
    near = model.linker()(channels_last(shapes))
    steps = torch.as_tensor(near.steps[near.lists["sample"]]).view(4, 16, 3).double()
    picks = training.farthest_point_sample(steps, 4)
    assert np.array_equal(near.lists["sample_2"].reshape(4, 4) % 16, picks)
    # The first in a ball still count by their turn in the chunks that they were picked from.
    turns = torch.arange(16).view(4, 4).T.flatten()
    radius = 0.9 / model.approximation.resolution
    first = turns[ball_query(radius, 4, steps[:, turns], group(steps, picks), select="first")]
    found = torch.as_tensor(near.lists["ball_3"]).view(4, 4, 4)
    assert torch.equal(torch.where(found < 0, found[..., :1], found) % 16, first)


def test_weights_may_have_other_widths_in_each_layer():
    model, shapes = quantized(modules.Plain, None, weight_bits={"first": 3})
    assert model.weight_bits() == {"first": 3, "out": 8}
    widest = {name: np.abs(layer.weights).max() for name, layer in export(model).blocks.items()}
    assert widest["first"] <= 4 and widest["out"] == 127
    with pytest.raises(InputError, match=r"no layer second\. Use first, out"):
        model.quantize([shapes], {"second": 4})
    with pytest.raises(InputError, match="weight_bits=9"):
        model.quantize([shapes], 9)


def test_the_module_is_left_alone_and_the_model_can_be_copied_and_stored():
    module, shapes = warmed(modules.EdgeConv), batch(modules.EdgeConv)
    before, model = copy.deepcopy(module.state_dict()), convert(module, shapes, SLABS).train()
    model(shapes)
    model.eval().quantize([shapes])
    torch.testing.assert_close(module.state_dict(), before)
    again = convert(modules.EdgeConv(), shapes, SLABS).eval()
    again.load_state_dict(model.state_dict())
    again.set_quantized(True)
    twin = copy.deepcopy(model)
    model.module.out.weight.data.zero_()
    assert torch.equal(again(shapes), twin(shapes)) and not torch.equal(twin(shapes), model(shapes))
    with pytest.raises(InputError, match=r"\(B, 3, 64\)"):
        model(shapes[..., :40])


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.wide = function, nn.Linear(3, 3), nn.Conv1d(3, 3, 3)

    def forward(self, x):
        return self.function(self, x)


REFUSED = {
    "gelu.*no such operation": lambda m, x: F.gelu(m.linear(x)).amax(1),
    "layer_norm": lambda m, x: F.layer_norm(m.linear(x), (3,)).amax(1),
    "conv1d.*1×1": lambda m, x: m.wide(x.transpose(1, 2)).amax(2),
    "mul.*only by parameters": lambda m, x: (m.linear(x) * x).amax(1),
    "matmul.*parameters of the module": lambda m, x: x @ x.transpose(1, 2),
    "linear.*not computed": lambda m, x: F.linear(x, m.linear.weight.tanh()).amax(1),
    "add.*only as it is": lambda m, x: (x + m.linear.bias.exp()).amax(1),
    "add.*from point to point": lambda m, x: m.linear(x + torch.rand(POINTS, 3)).amax(1),
    "add.*different points": lambda m, x: m.linear(x + x.flip(1)).amax(1),
    "sub.*different points": lambda m, x: m.linear(x - x.amax(1, keepdim=True).flip(0)).amax(1),
    "amax.*all of a frame's points": lambda m, x: m.linear(x).amax(0),
    "amax.*all of a point's neighbours": lambda m, x: m.linear(x).view(-1, 8, 8, 3).amax(2),
    "max.*must pool": lambda m, x: m.linear(x).max(2)[0],
    "linear.*only some of the points": lambda m, x: m.linear(x[:, :10]).amax(1),
    "linear.*only along channels": lambda m, x: m.linear(x.transpose(1, 2).reshape(x.shape)),
    "linear.*must come last": lambda m, x: m.linear(x.softmax(2)),
    "sum.*by the mean": lambda m, x: m.linear(x).sum(1),
    "ball_query.*first three channels": lambda m, x: group(x, ball_query(1, 2, 2 * x)),
    "ball_query.*pad=": lambda m, x: group(x, ball_query(1, 2, x, pad="empty")),
    "index.*only training.group": lambda m, x: x[torch.arange(2)[:, None, None], knn(x, 2)],
    "group.*only some": lambda m, x: group(x, knn(x, 3)[:, 1:]),
    "add.*different searches": lambda m, x: group(x, knn(x, 2)) + group(x, ball_query(1, 2, x)),
    "copy.*into a constant": lambda m, x: torch.zeros(2, POINTS, 3).copy_(x),
    "gt.*no such operation": lambda m, x: x if x[0, 0, 0] > 0 else -x,
    "sort": lambda m, x: group(x, training.sort(x, x[..., 0])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_the_hardware_lacks_is_refused_with_its_operation_and_line(message):
    line = inspect.getsourcelines(REFUSED[message])[1]
    with pytest.raises(InputError, match=f"^cannot convert {message}") as caught:
        convert(Calling(REFUSED[message]), torch.rand(2, POINTS, 3))
    assert f"{__file__}, line {line} " in str(caught.value)


@pytest.mark.parametrize(
    "example", [torch.rand(9, 3), torch.rand(2, 9, 2), torch.rand(2, 9, 3) / 0]
)
def test_a_bad_example_is_refused(example):
    with pytest.raises(InputError, match=r"^example"):
        convert(modules.Plain(), example)


def test_knn_takes_features_of_any_width():
    features, queries = torch.rand(2, 20, 7) + 100, torch.rand(2, 5, 7) + 100
    expected = torch.cdist(queries.double(), features.double()).argsort()[..., :4]
    assert torch.equal(knn(features, 4, queries=queries), expected)
    with pytest.raises(InputError, match=r"needs \(B, N, C\)"):
        knn(torch.rand(2, 2, 20), 4)
    with pytest.raises(InputError, match=r"training\.convert"):
        knn(features, 4, approximation=SLABS)


def test_the_command_trains_a_module_that_runs_to_the_same_score(tmp_path, capsys):
    data, folder = tiny.data(), tmp_path / "model"
    train, test = ((1000 * each.points).astype(np.int16) for each in (data.train, data.test))
    arrays = {"train_points": train, "train_labels": data.train.labels, "scale": 2.0**-8}
    np.savez(
        tmp_path / "data.npz",
        **arrays,
        test_points=test,
        test_labels=data.test.labels,
    )
    command = ["train", "--data", str(tmp_path / "data.npz"), "--epochs", "2", "--batch-size", "8"]
    model = ["--model", f"{modules.__file__}:EdgeConv", "--set", "chunks=4", "--weight-bits", "6"]
    assert main([*command, *model, "-o", str(folder)]) == 0
    assert main([*command, *model, "-o", str(folder), "--resume"]) == 0
    assert main([*command, *model, "-o", str(tmp_path / "tuned"), "--init", str(folder)]) == 0
    result = sg.run(folder, tmp_path / "data.npz", backend="cycle", target=HASTY)
    loaded = training.load_model(folder, modules.EdgeConv())
    expected = integer_forward(export(loaded), test / 256)
    assert np.array_equal(result.outputs["logits"] * 256, expected)
    assert loaded.approximation.resolution == 2.0**-8
    assert set(loaded.weight_bits().values()) == {6}
    capsys.readouterr()
    for name, cause in {
        "Propagation": "made to segment",
        "Plain": "runs neither",
        "X": "nothing named",
    }.items():
        assert (
            main([*command, "--model", f"{modules.__file__}:{name}", "-o", str(tmp_path / "x")])
            == 2
        )
        assert cause in capsys.readouterr().err
    with pytest.raises(InputError, match="Give its class too"):
        training.load_model(folder)
