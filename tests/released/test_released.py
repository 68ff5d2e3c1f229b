"""What the release stored still opens and gives the same design, and its callers keep working.

`write.py` made the files beside this one. When a test here fails, mend the code, not the files.
"""

import csv
import ctypes
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import streamgrid as sg
import streamgrid.cloud.splits
from streamgrid.driver.description import describe_ports
from streamgrid.driver.weight_image import describe_weights
from tests.released.surface import surface

HERE = Path(__file__).parent
FOLDERS, INPUTS = HERE / "folders", HERE / "inputs"
RUNS = sorted(path.parent.name for path in FOLDERS.glob("*/outputs.npz"))
SAME_FIGURES = ("settings", "frames", "period", "latency_cycles", "cycles", "memory_bits")

pytestmark = pytest.mark.filterwarnings(
    "ignore:these weights are untrained", "ignore:the model takes", "ignore:.* had no hashes"
)


@pytest.fixture(autouse=True)
def arctangents_as_stored(monkeypatch):
    """With AVX-512, numpy rounds float32 angles otherwise, which moves `azimuth`'s ties.

    The folders were written without it, where numpy calls the C library.
    """
    atan2f, arctan2 = ctypes.CDLL("libm.so.6").atan2f, np.arctan2
    atan2f.argtypes, atan2f.restype = [ctypes.c_float] * 2, ctypes.c_float
    single = np.vectorize(atan2f, [np.float32])
    monkeypatch.setattr(
        streamgrid.cloud.splits,
        "np",
        SimpleNamespace(
            **vars(np) | {"arctan2": lambda y, x: (single if y.dtype == "f4" else arctan2)(y, x)}
        ),
    )


def read(path):
    return json.loads(path.read_text("utf-8"))


def inputs_of(report):
    return [INPUTS / given["name"] for given in report["provenance"]["inputs"]]


def differences(released, now, place=""):
    """Where `now` lacks or changes something of `released`. It may have further keys."""
    if isinstance(released, dict) and isinstance(now, dict):
        pairs = [(key, value, now.get(key, "absent")) for key, value in released.items()]
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        pairs = zip(range(len(now)), released, now, strict=True)
    else:
        return [] if released == now else [f"{place}: {released!r} became {now!r}"]
    return [found for key, old, new in pairs for found in differences(old, new, f"{place}/{key}")]


def as_stored(value):
    return json.loads(json.dumps(value, default=lambda number: number.tolist()))


def assert_same_run(result, folder):
    released, report = read(folder / "report.json"), as_stored(result.report)
    assert released.keys() - {"files"} <= report.keys()
    assert not differences({key: released[key] for key in SAME_FIGURES}, report)
    for name, values in np.load(folder / "outputs.npz").items():
        # The host's floats may differ in their last bits from one processor to another.
        rounding = np.finfo(values.dtype).eps ** 0.7 if values.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            result.outputs[name], values, rounding, rounding, err_msg=name, strict=True
        )


def test_every_released_pipeline_has_a_folder():
    released = "denoise knn range voxelize rgbd splat odometry classify segment"
    assert set(released.split()) <= set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_folder_gives_the_same_ports_outputs_cycles_and_memory(name):
    folder = FOLDERS / name
    result = sg.run(folder, inputs_of(read(folder / "report.json")), backend="cycle")
    assert_same_run(result, folder)
    top = result.report["design"]["options"]["top"]
    for path, plan in zip(sorted(folder.rglob("ports.json")), result.plans, strict=True):
        ports = describe_ports(plan.graph, top) | describe_weights(plan.graph)
        assert not differences(read(path), as_stored(ports))


def test_a_folder_is_built_again_in_place_with_the_same_ports(tmp_path):
    folder = shutil.copytree(FOLDERS / "blocks", tmp_path / "blocks")
    shutil.rmtree(folder / "rtl")
    sg.build(folder, INPUTS / "scan.ply", folder)
    assert not differences(read(FOLDERS / "blocks/rtl/ports.json"), read(folder / "rtl/ports.json"))


def test_a_technology_table_gives_the_same_energy_in_memories():
    """The logic's energy and area, and so leakage, may move when a formula is corrected."""
    released = read(FOLDERS / "knn/report.json")
    table = INPUTS / "technology.toml"
    report = sg.run(FOLDERS / "knn", inputs_of(released), backend="cycle", tech=table).report
    assert report["technology"] == "slow"
    assert report["energy_pj"].keys() == released["energy_pj"].keys()
    for part in ("sram", "dram"):
        assert report["energy_pj"][part] == pytest.approx(released["energy_pj"][part]), part


def test_a_trained_model_gives_the_same_hardware():
    result = sg.run(FOLDERS / "model", INPUTS / "shape.ply", backend="cycle")
    assert_same_run(result, FOLDERS / "trained")


def test_a_trained_model_loads_into_torch_and_exports_the_same_integers():
    pytest.importorskip("torch")
    from streamgrid import training

    shapes = training.normalized(sg.read(INPUTS / "shape.ply").points[None, :64])
    stored = training.Network.load(FOLDERS / "model/network.npz")
    exported = training.export(training.load_model(FOLDERS / "model"))
    logits = training.integer_forward(stored, shapes)
    assert logits.unique().numel() > 1
    assert training.integer_forward(exported, shapes).equal(logits)


def test_a_sweep_goes_on_in_its_folder_with_the_same_costs(tmp_path):
    folder = shutil.copytree(FOLDERS / "sweep", tmp_path / "sweep")
    sweep = {"window": [1, 3], "deadline": [8, 16]}
    fixed = {"chunk": 16, "leaf": 2, "k": 4, "split": "azimuth"}
    sg.explore("knn", INPUTS / "scan.ply", folder, settings=fixed, sweep=sweep, workers=0)
    journals = [(each / "evaluations.jsonl").read_text() for each in (FOLDERS / "sweep", folder)]
    assert journals[1].startswith(journals[0])
    tables = [(each / "sweep.csv").read_text().splitlines() for each in (FOLDERS / "sweep", folder)]
    for released, now in zip(*map(csv.DictReader, tables), strict=True):
        assert released.keys() <= now.keys()
        assert all(now[key] == released[key] for key in (*sweep, "memory_bits", "cycles", "error"))


def accepts_the_same_calls(released, now):
    """Positions and defaults stay, and whatever is new is optional."""
    old, new = released.split(), now.split()

    def positional(words):
        return [word.rstrip("=?") for word in " ".join(words).partition("*")[0].split()]

    kept = all(
        word in new or f"{word}=?" in new or word == "*" or new[-1].startswith("**") for word in old
    )
    added = all(word in old or "=" in word or "*" in word for word in new)
    return kept and added and positional(new)[: len(positional(old))] == positional(old)


@pytest.mark.parametrize(
    ("now", "accepts"),
    [
        ("a=? b=? d=? * c=?", True),
        ("b=? a * c=?", False),
        ("a b * c=?", False),
        ("a b=?", False),
        ("a b=? * c=? d", False),
        ("a * b=? c=?", False),
    ],
)
def test_a_broken_signature_is_noticed(now, accepts):
    assert accepts_the_same_calls("a b=? * c=?", now) == accepts


def test_public_signatures_and_flags_accept_what_they_did():
    pytest.importorskip("torch")
    released, now = read(HERE / "surface.json"), surface()
    for name, parameters in released["signatures"].items():
        assert accepts_the_same_calls(parameters, now["signatures"][name]), name
    for command, flags in released["flags"].items():
        assert set(flags.split()) <= set(now["flags"][command].split()), command
