import json
import os
import pickle
import random
import signal
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from streamgrid import InputError
from streamgrid.cli import main
from streamgrid.training import load_model
from streamgrid.training.fit.weights import load_tensors, save_tensors
from tests.training import tiny


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    tiny.trained(output=folder)
    return folder


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[n], second[n]) for n in first)


def weights(folder):
    return load_model(folder).state_dict()


def script(*arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def test_it_learns_and_ends_in_8_bits():
    # Enough shapes to test on that a few lucky ones do not decide.
    report = tiny.trained(epochs=20, learning_rate=0.03, data=tiny.data(tested=96)).report
    history = report["training"]["history"]
    assert [row["quantized"] for row in history] == [False] * 17 + [True] * 3
    assert history[-1]["loss"] < 0.8 * history[0]["loss"]
    assert report["quality"]["accuracy"] > 0.5


def test_a_killed_run_resumes_to_the_same_weights(whole, tmp_path):
    assert script(tiny.__file__, "killed", tmp_path).returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="--resume"):
        load_model(tmp_path)
    epochs = []
    tiny.trained(output=tmp_path, resume=True, on_epoch=lambda row: epochs.append(row["epoch"]))
    assert epochs == [3]
    assert same(weights(tmp_path), weights(whole))


def test_a_checkpoint_from_before_the_newer_settings_resumes_with_the_hosts_sort(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        tiny.trained(output=tmp_path, on_epoch=Mock(side_effect=KeyboardInterrupt))
    tensors, head = load_tensors(tmp_path / "checkpoint.safetensors")
    for newer in ("sort", "weight_bits", "lidar", "packets"):
        del head["run"][newer]
    save_tensors(tmp_path / "checkpoint.safetensors", tensors, head)
    assert tiny.trained(output=tmp_path, resume=True).report["settings"]["sort"] == "host"


def test_the_seed_decides_the_weights_and_workers_do_not(whole):
    assert same(tiny.trained(workers=1).model.state_dict(), weights(whole))
    assert not same(tiny.trained(seed=1).model.state_dict(), weights(whole))


def test_the_callers_random_state_is_left_alone(whole, monkeypatch):
    def state():
        return (
            random.getstate(),
            pickle.dumps(np.random.get_state()),
            torch.get_rng_state().tolist(),
        )

    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("seeded every GPU"))
    before = state()
    tiny.trained(init=whole, epochs=2)
    assert state() == before


def test_a_chunk_that_was_asked_for_is_kept_though_it_is_the_default(tmp_path):
    tiny.trained(output=tmp_path, epochs=1, settings={"chunk": 512, "chunks": 2})
    assert load_model(tmp_path).approximation.chunk == 512


def test_two_torchrun_processes_stay_in_step(whole, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    finished = script(*launcher, *loopback, tiny.__file__, "parallel", tmp_path)
    assert finished.returncode == 0, finished.stderr
    first, second = (torch.load(tmp_path / f"rank{n}.pt", weights_only=True) for n in (0, 1))
    assert same(first, second) and same(first, weights(tmp_path))
    assert not same(first, weights(whole))
    assert json.loads((tmp_path / "report.json").read_text())["training"]["processes"] == 2


def test_fine_tuning_starts_from_the_model_given(whole):
    unchanged = tiny.trained(init=whole, epochs=0, settings={"chunks": 2}, validation=0.25)
    assert torch.equal(
        unchanged.model.head[0].linear.weight, weights(whole)["head.0.linear.weight"]
    )
    assert unchanged.report["training"]["shapes"] == {"trained": 24, "scored": 8}
    with pytest.raises(InputError, match="made to classify"):
        tiny.trained("segment", init=whole, preset=None)


def test_numpy_numbers_are_settings_like_any_other(whole, tmp_path):
    settings = {name: np.int64(value) for name, value in tiny.SETTINGS.items()}
    tiny.trained(output=tmp_path, seed=np.int64(0), settings=settings)
    assert same(weights(tmp_path), weights(whole))


def test_a_model_is_never_overwritten_unasked(whole, tmp_path):
    before = {path.name: path.read_bytes() for path in whole.iterdir()}
    with pytest.raises(InputError, match="--overwrite"):
        tiny.trained(output=whole)
    with pytest.raises(InputError, match="had seed=0, not 1"):
        tiny.trained(output=whole, resume=True, seed=1)
    with pytest.raises(InputError, match="chunks=0"):
        tiny.trained(output=whole, overwrite=True, settings={"chunks": 0})
    assert main(["plan", "knn", "-o", str(whole)]) == 2
    assert before == {path.name: path.read_bytes() for path in whole.iterdir()}
    (tmp_path / "report.json").write_text("{}")
    with pytest.raises(InputError, match="not a folder that can be written"):
        tiny.trained(output=tmp_path / "report.json" / "model")
    with pytest.raises(InputError, match="not a StreamGrid report"):
        tiny.trained(output=tmp_path, overwrite=True)
    with pytest.raises(InputError, match=r"weights\.safetensors is in the way, and it is an input"):
        tiny.trained(output=whole, init=whole, overwrite=True)


def test_a_model_stays_whole_until_the_one_that_overwrites_it_has_finished(whole, tmp_path):
    tiny.trained(output=tmp_path, seed=1, epochs=1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        tiny.trained(output=tmp_path, overwrite=True, on_epoch=Mock(side_effect=KeyboardInterrupt))
    assert before == {path: path.read_bytes() for path in before}
    epochs = []
    tiny.trained(output=tmp_path, resume=True, on_epoch=lambda row: epochs.append(row["epoch"]))
    assert epochs == [2, 3] and set(tmp_path.iterdir()) == set(before)
    assert same(weights(tmp_path), weights(whole))
    (tmp_path / "curves.png").write_text("annotated")
    with pytest.raises(InputError, match=r"curves\.png is in the way, and it has been edited"):
        tiny.trained(output=tmp_path, overwrite=True, on_epoch=Mock(side_effect=AssertionError))


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-9], lambda b: b"", lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
    ids=["cut", "empty", "one bit"],
)
def test_damaged_files_are_refused(damage, whole, tmp_path):
    for name in ("checkpoint.safetensors", "weights.safetensors"):
        (tmp_path / name).write_bytes(damage((whole / name).read_bytes()))
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged"):
        tiny.trained(output=tmp_path, resume=True)
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        load_model(tmp_path)


def test_the_command_trains_and_reports(tmp_path, capsys):
    shapes = tiny.data()
    arrays = {
        f"{split}_{name}": getattr(getattr(shapes, split), name)
        for split in ("train", "test")
        for name in ("points", "labels")
    }
    np.savez(tmp_path / "shapes.npz", **arrays)
    command = ["train", "classify", "--data", str(tmp_path / "shapes.npz"), "--epochs", "2"]
    assert main([*command, "-o", str(tmp_path / "model")]) == 0
    assert "epoch 2: loss" in capsys.readouterr().out
    settings = json.loads((tmp_path / "model" / "report.json").read_text())["settings"]
    assert settings["chunks"] >= 16 and settings["window"] <= 3
    assert settings["deadline"] < settings["window"] * settings["chunk"]
    assert (tmp_path / "model" / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "data:image/png" in (tmp_path / "model" / "report.html").read_text()
    for bad in (["--device", "cuda:99"], ["--set", "chunkz=2"], ["--epochs", "0"], ["--init", "x"]):
        assert main([*command, "-o", str(tmp_path / "other"), *bad]) == 2
        assert not (tmp_path / "other").exists()
