import json
from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.types import Counted
from streamgrid.host import spool
from streamgrid.kernels.evaluate import kernel
from streamgrid.kernels.map import map_tokens
from streamgrid.sim.cycle.backend import CycleBackend

FRAME = np.random.default_rng(0).normal(size=(4000, 3))


def copy_x():
    return sg.Graph(out=sg.source(chunk=100).map(lambda p: p.x))


def report_of(pipeline=copy_x, **options):
    return sg.run(pipeline, FRAME, backend="cycle", **options).report


@pytest.mark.parametrize(("option", "stage"), [("idle", "points"), ("stall", "out")])
def test_pauses_slow_a_full_rate_stream_and_are_blamed_on_their_port(option, stage):
    report = report_of(**{option: 0.75})
    cycles = report["cycles"]
    assert cycles["simulated"] == pytest.approx(4 * len(FRAME), rel=0.1)
    stalls = {s["name"]: s.get("stall_cycles", 0) for s in report["stages"]}
    assert stalls[stage] == pytest.approx(cycles["simulated"] - cycles["predicted"], rel=0.01)
    assert sum(stalls.values()) == stalls[stage]
    assert max(s["utilisation"] for s in report["stages"]) == pytest.approx(0.25, rel=0.1)


def test_dram_bandwidth_bounds_the_rate():
    # A point is 8 bytes in and 4 out.
    assert report_of(bandwidth=2)["cycles"]["simulated"] == pytest.approx(6 * len(FRAME), rel=0.01)
    with pytest.raises(sg.InputError, match=r"48,000 bytes take more than .* at least 0\.00053"):
        report_of(bandwidth=1e-300)
    cycles = report_of(bandwidth=12)["cycles"]
    assert cycles["simulated"] == cycles["predicted"]


def test_work_that_overruns_its_plan_stalls_the_design():
    class Moody(Map):
        pass

    @kernel(Moody)
    def moody(op, inputs, live):
        cycles = np.where(np.arange(len(inputs["in0"]) // 100) % 2, 130, 60)
        return replace(map_tokens(op, inputs, live), counted=Counted({"moods": 7}, cycles))

    report = report_of(sg.Graph(out=Moody(lambda p: p.x, sg.source(chunk=100)).output))
    assert report["cycles"]["simulated"] - report["cycles"]["predicted"] == 20 * 30
    assert report["activity"]["moods"] == 7


def test_the_trace_has_every_stage_and_the_occupancy_of_every_buffer(tmp_path):
    report = sg.run("knn", FRAME, tmp_path, backend="cycle").report
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert len(slices) == 8 * len(report["stages"])
    assert max(e["ts"] + e["dur"] for e in slices) * 1000 == pytest.approx(
        report["cycles"]["simulated"], abs=10
    )
    for buffer in report["buffers"]:
        held = [e["args"]["value"] for e in events if e["name"] == f"tokens in {buffer['name']}"]
        assert max(held) == buffer["peak"]


def test_frames_are_read_one_at_a_time():
    asked = []

    class Watched(list):
        def __iter__(self):
            for number, frame in enumerate(super().__iter__()):
                asked.append(number)
                yield frame

    graph = sg.Graph(out=sg.source(chunk=100, split="serial", resolution=0.001).x)
    for number, _ in enumerate(CycleBackend().stream(graph, Watched([FRAME] * 5))):
        assert asked[-1] == number


def test_outputs_that_outgrow_memory_are_stored_whole(tmp_path, monkeypatch):
    frames = [FRAME, FRAME[:0], FRAME[:700]]
    held = sg.run("knn", frames, backend="cycle")
    monkeypatch.setattr(spool, "_HELD_BYTES", 1000)
    spooled = sg.run("knn", frames, tmp_path, backend="cycle")
    assert spooled.report["quality"] == held.report["quality"]
    with np.load(tmp_path / "outputs.npz") as stored:
        np.testing.assert_equal(dict(stored), held.outputs)
    assert held.outputs["neighbors"][4000:].min() == 4000
