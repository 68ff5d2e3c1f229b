"""Networks that pool nothing over the frame, on frames of any length and on packets."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import streamgrid as sg
from streamgrid import InputError, PointCloud
from streamgrid.cloud.lidar.generated import street_recording
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.host.loading import load
from streamgrid.sim.backend import Backend
from streamgrid.training import Network, convert, export, integer_forward
from streamgrid.training.network.description import CodedPositions
from tests.training.conversion import modules

HASTY = sg.Target(solver_seconds=0)
WEDGES = sg.Approximation(split="azimuth", chunk=16, leaf=2, deadline=None, resolution=2.0**-7)


def scan(points, seed=0):
    """A ring of radius 20, with intensities."""
    rng = np.random.default_rng(seed)
    angles, radii = rng.uniform(-1, 1, points) * points / 200, rng.uniform(19, 21, points)
    flat = radii * np.stack([np.cos(angles), np.sin(angles)])
    return np.column_stack([*flat, rng.uniform(-2, 1, points), rng.integers(0, 200, points)])


def cloud(shape):
    return PointCloud(shape[:, :3], None, {"intensity": shape[:, 3], "ring": shape[:, 3] * 0})


def saved(folder, approximation=WEDGES, kind=modules.Local):
    torch.manual_seed(1)
    pieces = torch.tensor(np.stack([scan(modules.POINTS, seed) for seed in range(4)])).float()
    module = kind()
    for name, weight in module.named_parameters():
        if name in ("down.weight", "up.weight"):
            weight.data[:, -1] /= 100
    module.out.bias.data -= module(pieces).mean((0, 1)).detach()
    model = convert(module, pieces, approximation)
    model.quantize([pieces])
    export(model).save(folder / "network.npz")
    return folder / "network.npz"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("open"))


def run(*given, **options):
    return sg.run(*given, **{"backend": "cycle", "target": HASTY} | options)


def test_frames_of_any_length_give_the_integer_pass_and_its_labels_in_rtl(file, tmp_path):
    shapes = [scan(points, points) for points in (300, 5, 64, 117)]
    result = run(file, list(map(cloud, shapes)), tmp_path, backend="rtl")
    expected = integer_forward(Network.load(file), shapes).numpy()
    logits, labels = result.outputs["logits"], result.outputs["labels"]
    assert result.report["mismatches"] == 0 and len(np.unique(expected)) > 50
    assert np.array_equal(np.nan_to_num(logits) * 256, expected)
    assert np.array_equal(labels, np.where(np.isnan(logits[:, 0]), -1, expected.argmax(1)))
    assert result.report["settings"]["chunks"] is None and len(np.unique(labels)) > 1
    assert np.array_equal(run(tmp_path, cloud(shapes[0])).outputs["labels"], labels[:300])


def test_an_even_window_ends_with_each_frames_own_last_chunk(tmp_path):
    file, shapes = saved(tmp_path, replace(WEDGES, window=2)), [scan(40), scan(150)]
    logits = run(file, list(map(cloud, shapes))).outputs["logits"]
    assert np.array_equal(np.nan_to_num(logits) * 256, integer_forward(Network.load(file), shapes))


def test_skipped_points_get_no_label_and_far_ones_are_refused_unless_skipped(file):
    shape = scan(80)
    shape[3], shape[9, 0] = np.nan, 1000
    with pytest.raises(InputError, match="max_range=253"):
        run(file, cloud(shape))
    outputs = run(file, [cloud(shape), cloud(shape[:0])], settings={"max_range": 253}).outputs
    kept = np.delete(np.arange(80), [3, 9])
    assert outputs["labels"][[3, 9]].tolist() == [-1, -1]
    expected = integer_forward(Network.load(file), [shape[kept]])
    assert np.array_equal(np.nan_to_num(outputs["logits"][kept]) * 256, expected)


def test_a_height_keeps_its_own_step_beside_wider_coordinates(file):
    steps = Network.load(file).searches.description.all(CodedPositions)
    assert [step.step for step in steps if not step.relative] == [2.0**-6]


def test_a_network_of_fixed_frames_says_how_to_open_them(tmp_path):
    fixed, shape = saved(tmp_path, replace(WEDGES, chunks=4)), scan(100)
    with pytest.warns(UserWarning, match="chunks=none"):
        run(fixed, cloud(shape))
    logits = run(fixed, cloud(shape), settings={"chunks": None}).outputs["logits"]
    expected = integer_forward(Network.load(saved(tmp_path)), [shape])
    assert np.array_equal(np.nan_to_num(logits) * 256, expected)


def test_a_network_that_pools_the_frame_has_fixed_frames_and_takes_no_packets(tmp_path):
    pipeline = load(saved(tmp_path, kind=modules.Plain)).pipeline
    assert pipeline.approximation.chunks == 4 and "lidar" not in pipeline.settings()


def test_another_chunk_keeps_each_samples_share(file):
    def picks(**settings):
        stages = load(file).pipeline.with_settings(settings).graph().stages
        return stages["sample"].operator.count

    assert [picks(), picks(chunk=64), picks(chunk=20)] == [2, 8, 4]
    with pytest.raises(InputError, match="fixed size"):
        picks(lidar="VLP-16", chunks=4)


def test_packets_become_labels_with_no_host_step(file, tmp_path):
    turns = street_recording(lidar_named("OS-1-32:512x10"), 0)[:1]
    result = run(file, turns, tmp_path)
    assert result.report["host_steps"] == [] and result.report["packets"]["accepted"]

    # The same network without the receiver, on the very points that the chip makes.
    approximation = load(file).pipeline.with_settings({"lidar": turns[0].lidar}).approximation
    points = sg.source("points", approximation)
    xyz = Backend().run(sg.Graph(points=points), turns)[0]["points"]
    network = Network.load(file)
    shape = np.column_stack([xyz + 2.0**-9, np.nan_to_num(turns[0]["intensity"])])
    placed = sg.Placed(network.frame(shape), turns[0].lidar.streamed_rows())
    expected = Backend().run(network.graph(), [placed])[0]
    answered = expected["labels_valid"]
    assert answered.sum() > 5000 and len(np.unique(expected["labels"])) > 1
    assert np.array_equal(result.outputs["labels"], np.where(answered, expected["labels"], -1))
    assert np.array_equal(result.outputs["logits"][answered] * 256, expected["logits"][answered])
    assert np.array_equal(run(tmp_path, turns).outputs["labels"], result.outputs["labels"])
