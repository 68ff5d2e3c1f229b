import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import streamgrid as sg
from streamgrid import InputError, PointCloud
from streamgrid.driver.decoding import arrays_of
from streamgrid.host.loading import load
from streamgrid.kernels.evaluate import evaluate
from streamgrid.pipelines.pointnet import Classify, Segment
from streamgrid.report.stored import read_report
from streamgrid.sim.backend import Backend
from streamgrid.training import (
    Level,
    Network,
    PointNet2,
    export,
    integer_forward,
    load_model,
    normalized,
)
from streamgrid.training.fit.scores import part_scores
from streamgrid.training.network.approximations import approximation_for
from tests.training import tiny

HASTY = sg.Target(solver_seconds=0)
TASKS = ["classify", "segment"]
# Two banks and few steps, so that some centres find nothing at all.
PAPER = {"split": "grid", "window": (2, 2), "engine": "kdtree", "deadline": 0.25, "banks": 2}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for task in TASKS:
        tiny.trained(task, folder / task)
    return folder


def frames():
    test = tiny.data().test
    return [
        PointCloud(points, None, {"label": np.full(len(points), label), "part": parts})
        for points, label, parts in zip(test.points, test.labels, test.parts, strict=True)
    ]


def counts(network, clouds):
    return integer_forward(network, [normalized(cloud.points) for cloud in clouds]).numpy()


def test_rtl_logits_equal_the_integer_forward_pass():
    # One level of segmentation has every kind of stage, and compiles in a fraction of the time.
    levels, ups = (Level(8, 1.0, 2, (3,)),), ((3,), (4,))
    preset = replace(tiny.architecture("segment"), levels=levels, summary=(3,), ups=ups, head=())
    network = tiny.trained(
        "segment", preset=preset, settings={"chunks": 4, "deadline": None}
    ).network
    pipeline = Segment(network=network, approximation=network.searches.approximation)
    result = sg.run(pipeline, frames()[:3], target=HASTY)
    expected = counts(network, frames()[:3])
    assert result.report["mismatches"] == 0 and len(np.unique(expected)) > 8
    assert np.array_equal(result.outputs["logits"] * 256, expected)


@pytest.mark.parametrize("task", TASKS)
def test_a_models_folder_runs_to_the_scores_that_training_gave(task, models, tmp_path):
    result = sg.run(models / task, frames(), tmp_path, backend="cycle", target=HASTY)
    expected = counts(Network.load(models / task / "network.npz"), frames())
    assert np.array_equal(result.outputs["logits"] * 256, expected)
    assert result.report["quality"] == read_report(models / task)["quality"]
    assert result.report["warnings"] == []
    assert load(tmp_path / "network.npz").pipeline.task == task


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", [{"exact": True}, {"settings": PAPER}], ids=["exact", "paper"])
def test_the_kernels_equal_it_under_other_approximations(task, options):
    preset = tiny.architecture(task, positions="exact" not in options)
    network = tiny.trained(task, preset=preset, epochs=2, **options).network
    shapes = [
        normalized(frame.points[:size])
        for frame, size in zip(frames(), [64, 64, 40, 1], strict=False)
    ]
    found = [
        arrays_of(e, evaluate(e.graph, e.tokens))
        for e in map(partial(sg.encode, network.graph()), shapes)
    ]
    for shape, arrays in zip(shapes, found, strict=True):
        logits = arrays["logits"] if len(arrays["logits"]) else np.zeros((1, preset.outputs))
        assert np.array_equal(logits, integer_forward(network, [shape]))


@pytest.mark.parametrize("task", TASKS)
def test_training_in_8_bits_tracks_the_integers_and_the_floats(task, models):
    model, shapes = load_model(models / task), tiny.data().test.points
    integers = integer_forward(export(model), shapes) / 256
    rounded = model(shapes).flatten(0, -2)
    model.set_quantized(False)
    floats, spread = model(shapes).flatten(0, -2), integers.std()
    assert (rounded - integers).abs().mean() < 0.02 * spread
    assert 0 < (floats - integers).abs().mean() < 0.1 * spread


@pytest.mark.parametrize("task", TASKS)
def test_the_chip_splits_unless_the_host_is_asked_to(task, models):
    def steps(**settings):
        result = sg.run(
            models / task, frames()[:1], backend="cycle", target=HASTY, settings=settings
        )
        return {step["name"] for step in result.report["host_steps"]}

    assert steps() == {"normalise", "quantise"}
    assert steps(sort="host") - steps() == {"sort", *["restore order"] * (task == "segment")}


@pytest.mark.parametrize("preset", ["small", "standard"])
def test_balanced_layers_keep_their_multipliers_busy(preset):
    graph = Classify(preset=preset, multipliers=256).graph()
    layers = [stage.operator for stage in graph.stages.values() if stage.operator.kind == "dense"]
    multipliers = sum(layer.tiling.multipliers for layer in layers)
    work = sum(layer.type.tokens * layer.layer.weights.size for layer in layers)
    assert multipliers <= 256
    assert work > 0.9 * multipliers * max(layer.busy_cycles() for layer in layers)


@pytest.mark.parametrize("task", TASKS)
def test_a_delayed_network_trains_and_its_kernels_equal_the_integers(task, tmp_path):
    trained = tiny.trained(task, tmp_path, delayed=True)
    result = sg.run(tmp_path, frames(), backend="cycle", target=HASTY)
    expected = counts(trained.network, frames())
    assert np.array_equal(result.outputs["logits"] * 256, expected) and len(np.unique(expected)) > 8
    rounded = load_model(tmp_path)(normalized(tiny.data().test.points)).flatten(0, -2).detach()
    assert np.abs(rounded.numpy() - expected / 256).mean() < 0.02 * expected.std() / 256
    layers = result.plans[0].graph.stages
    assert [layers[f"levels.{i}.0"].operator.type.tokens for i in (0, 1)] == [tiny.POINTS, 16]


def test_frames_of_any_size_and_with_skipped_rows_are_segmented(models):
    points = np.concatenate([frame.points for frame in frames()[:2]])[:100] * 50 + 7
    points[3] = np.nan
    clouds = [points, np.empty((0, 3))]
    outputs = sg.run(models / "segment", clouds, backend="cycle", target=HASTY).outputs
    assert np.flatnonzero(outputs["labels"] < 0).tolist() == [3]
    with pytest.warns(UserWarning, match="drew"):
        labels = sg.run(models / "classify", clouds, backend="cycle", target=HASTY).outputs[
            "labels"
        ]
    assert labels[0] >= 0 and labels[1] == -1


def test_settings_change_the_approximation_of_a_trained_model(models):
    pipeline = load(models / "classify" / "network.npz").pipeline
    assert pipeline.with_settings(pipeline.settings()) == pipeline
    assert pipeline.with_settings({"chunks": 8}).approximation.chunk == 8
    profiled = pipeline.with_settings(PAPER).resolved(frames())
    assert profiled.approximation.chunks == 9 and len(profiled.deadlines) == 2
    assert pipeline.with_settings(profiled.settings()) == profiled


@pytest.mark.parametrize("deadline", [0.5, None])
def test_a_layer_keeps_its_own_approximation_beside_a_profiled_share(deadline):
    shared = approximation_for(tiny.POINTS, {"chunks": 4, "deadline": 0.5})
    model, shapes = PointNet2(tiny.architecture("classify"), shared), tiny.data().test.points
    model.levels[1].approximation = replace(shared, window=1, deadline=deadline)
    model.profile(shapes)
    model.quantize([shapes])
    network = export(model)
    pipeline = Classify(network=network, approximation=shared).resolved(frames())
    assert pipeline._searches().own == network.searches.own


def test_a_freed_count_of_chunks_returns_to_the_tasks_default():
    gridded = Segment().with_settings({"split": "balanced"})
    assert gridded.with_settings({"split": "axis"}).approximation == Segment().approximation


@pytest.mark.parametrize("value", ["chair", np.nan, 0.5])
@pytest.mark.parametrize("task", TASKS)
def test_labels_that_are_not_class_numbers_are_not_scored(task, value, models):
    labels = np.full(tiny.POINTS, value)
    cloud = PointCloud(frames()[0].points, None, {"label": labels, "part": labels})
    outputs = {"labels": np.zeros(tiny.POINTS if task == "segment" else 1, int)}
    assert load(models / task / "network.npz").pipeline.quality([cloud], outputs) == {}


def test_the_integer_pass_takes_what_the_model_takes(models):
    network = Network.load(models / "classify" / "network.npz")
    shapes = torch.tensor(tiny.data().test.points, requires_grad=True)
    expected = integer_forward(network, list(tiny.data().test.points))
    assert torch.equal(integer_forward(network, PointCloud.from_dense(shapes)), expected)
    with pytest.raises(InputError, match="For one shape"):
        integer_forward(network, shapes[0])


def test_an_untrained_pipeline_warns_and_needs_no_torch():
    class Unplanned(Backend):
        def plan(self, graph, frames=()):
            return graph

    with pytest.warns(UserWarning, match="streamgrid train classify"):
        Classify().plan(Unplanned(), [])
    assert "untrained" in Classify().warnings({})[0]
    script = "from streamgrid.pipelines.pointnet import *; Segment().graph(); import sys; "
    subprocess.run([sys.executable, "-c", script + "sys.exit('torch' in sys.modules)"], check=True)


def test_a_layer_that_the_hardware_lacks_is_refused_by_name(models):
    model = load_model(models / "classify")
    model.levels[0].mlp.insert(1, nn.GELU())
    with pytest.raises(InputError, match=r"levels\.0\.mlp\.1 \(GELU\) cannot be exported"):
        export(model)
    model = load_model(models / "classify")
    model.head[0].norm = nn.LayerNorm(8)
    with pytest.raises(InputError, match=r"head\.0\.norm \(LayerNorm\)"):
        export(model)
    model = load_model(models / "classify")
    with torch.no_grad():
        model.summary[0].linear.weight[0, 0] = torch.nan
    with pytest.raises(InputError, match=r"summary.*NaN"):
        export(model)


def test_a_network_of_format_1_migrates_and_a_later_format_is_refused(tmp_path):
    def head_of(path):
        return json.loads(str(np.load(path)["network"]))

    released = Path(__file__).parents[2] / "released/folders/model/network.npz"
    old, path = Network.load(released), tmp_path / "network.npz"
    old.save(path)
    assert [head_of(each)["format"] for each in (released, path)] == [1, 2]
    assert "description" in head_of(path)["searches"].keys() - head_of(released)["searches"].keys()
    new, shapes = Network.load(path), tiny.data().test.points
    assert new.searches == old.searches and new.labels == old.labels
    assert torch.equal(integer_forward(new, shapes), integer_forward(old, shapes))
    head = head_of(path)
    del head["searches"]["description"]["steps"][0]
    np.savez(path, network=json.dumps(head))
    with pytest.raises(InputError, match=r"damaged \(step levels\.0 needs levels\.0\.sample"):
        Network.load(path)
    np.savez(path, network=json.dumps({**head, "format": 3}))
    with pytest.raises(InputError, match="format 3; upgrade"):
        Network.load(path)


def test_a_damaged_network_is_refused(models, tmp_path):
    content = (models / "classify" / "network.npz").read_bytes()
    (tmp_path / "network.npz").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="damaged"):
        sg.plan(tmp_path / "network.npz")


def test_miou_on_a_known_answer():
    guesses = [np.array([0, 0, 1, 1]), np.array([2, 2, 2, 2]), np.array([0, 0, 0, 0])]
    parts = [np.array([0, 1, 1, 1]), np.array([2, 2, 2, 2]), np.array([1, 1, 1, 1])]
    scores = part_scores(guesses, parts, np.array([0, 1, 0]), [(0, 1), (2, 3)])
    first = (1 / 2 + 2 / 3) / 2
    assert scores["miou"] == pytest.approx((first + 1 + 0) / 3)
    assert scores["class_miou"] == pytest.approx((first / 2 + 1) / 2)
