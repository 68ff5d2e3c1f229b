"""The bench can fail, and says where."""

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.rtl.backend import RtlBackend
from streamgrid.sim.stalls import Stalls

FRAME = np.arange(120.0).reshape(40, 3)
RECORD_BYTES = 8


@pytest.fixture(scope="module")
def graph():
    points = sg.source(chunk=8, bits=8, split="serial", resolution=1)
    return sg.Graph(height=points.z.map(lambda z, low: z - low, points.z.reduce("min").broadcast()))


def test_a_flipped_expected_bit_is_named(graph):
    class Flipped(RtlBackend):
        def evaluate(self, tally, frame):
            outputs, counted = super().evaluate(tally, frame)
            outputs["height"]["value"][13] ^= 4
            return outputs, counted

    backend, first = Flipped(), r"1 beats of output 'height', frame 0.* token 13: "
    with pytest.raises(sg.CheckError, match=f"{first}.* 3 of 120 beats mismatch"):
        backend.run(graph, [FRAME] * 3)
    assert backend.mismatches == 3


@pytest.mark.parametrize(("lost", "message"), [(21, "first is token 21"), (39, "missing token 39")])
def test_a_missing_output_is_named(graph, lost, message):
    class Lossy(RtlBackend):
        def _execute(self, tally, session, *rest):
            cycles = super()._execute(tally, session, *rest)
            path = session.folder / "m_axis_height.bin"
            data = bytearray(path.read_bytes())
            del data[lost * RECORD_BYTES : (lost + 1) * RECORD_BYTES]
            path.write_bytes(data)
            return cycles

    with pytest.raises(sg.CheckError, match=message):
        Lossy().run(graph, [FRAME])


def test_the_watchdog_ends_a_hang(graph):
    class NeverReady(Stalls):
        def threshold(self, port):
            return 2**32 - 1 if port.startswith("m_") else 0

    with pytest.raises(sg.CheckError, match=r"missing token 0 .* hung.* 40 of 40 beats"):
        RtlBackend(stalls=NeverReady()).run(graph, [FRAME])


@pytest.mark.parametrize("backend", [RtlBackend, CycleBackend])
def test_a_buffer_one_short_overflows(graph, backend):
    depths = schedule(graph).depths
    name = max(depths, key=depths.get)
    short = backend(planner=lambda g: schedule(g).with_depths({name: depths[name] - 1}))
    with pytest.raises(sg.CheckError, match=f"buffer '{name}' overflowed"):
        short.run(graph, [FRAME])


@pytest.mark.parametrize("backend", [RtlBackend, CycleBackend])
def test_a_stage_that_starts_one_cycle_early_is_caught(graph, backend):
    def hasty(graph):
        plan = schedule(graph)
        plan.starts["height"] -= 1
        return plan

    with pytest.raises(sg.CheckError, match=r"'height' read buffer 'map' before"):
        backend(planner=hasty).run(graph, [FRAME])


def test_one_build_takes_frames_of_any_length(graph):
    backend = RtlBackend()
    long = np.tile(FRAME, (100, 1))
    short, longer = (backend.run(graph, [frame])[0]["height"] for frame in (FRAME, long))
    assert short.tolist() == [0, 3, 6, 9, 12, 15, 18, 21] * 5
    assert longer.tolist() == short.tolist() * 100
    assert len(backend.designs()) == 1
