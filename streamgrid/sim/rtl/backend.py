"""Runs frames through the generated Verilog, and checks every output bit against the kernels."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.graph import Stage, is_compact, is_held
from streamgrid.dataflow.holding import most_held
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.types import Tokens
from streamgrid.driver.beats import port_of, sent
from streamgrid.driver.encoding import Encoded
from streamgrid.driver.weight_image import BEAT_BYTES, WEIGHTS_PORT, weight_image
from streamgrid.errors import CheckError, InputError
from streamgrid.rtl_templates.names import HARNESS, TOP
from streamgrid.rtl_templates.verilog import Rtl, emit
from streamgrid.sim.arrival import due_cycles, recording_behind
from streamgrid.sim.backend import Backend, Tally
from streamgrid.sim.rtl import verilator
from streamgrid.sim.rtl.harness import COCOTB_BENCH, harness_files, input_records, output_beats
from streamgrid.sim.rtl.monitor import COUNTS, Monitor
from streamgrid.sim.rtl.sensor import as_received, write_packets
from streamgrid.sim.rtl.session import Session
from streamgrid.sim.stalls import Stalls

# Below this many stage-cycles, an optimised build costs more time than it saves.
_WORTH_OPTIMISING = 1_000_000


@dataclass(frozen=True)
class _Bench:
    rtl: Rtl
    files: dict[str, str]
    messages: list[str]


@dataclass(kw_only=True, eq=False)
class RtlBackend(Backend):
    """Raises `CheckError` on a mismatch, an overflow, a missed declaration or a hang.

    `mismatches` counts the output beats that differ from the kernels' or are missing.
    `waves` is a VCD file to write; each call replaces it. A design that keeps state stays in one
    simulation from call to call, which writes its waves when the backend is closed.
    """

    name = "rtl"
    simulates = True
    basis = "measured in RTL"

    stalls: Stalls = Stalls()
    waves: Path | None = None
    top: str = TOP

    def __post_init__(self) -> None:
        super().__post_init__()
        verilator.verilator_version()
        self.mismatches: int = 0
        self._benches: dict[Plan, _Bench] = {}
        self._sessions: dict[Plan, Session] = {}

    def reset(self) -> None:
        super().reset()
        for session in self._sessions.values():
            session.resets = True

    def close(self) -> None:
        while self._sessions:
            self._end(self._sessions.popitem()[1]).close()

    def _end(self, session: Session) -> Session:
        session.end()
        if self.waves is not None and (session.folder / "dump.vcd").exists():
            shutil.move(session.folder / "dump.vcd", self.waves)
        return session

    def designs(self) -> list[Rtl]:
        return [self.rtl(tally.plan) for tally in self.tallies.values()]

    def rtl(self, plan: Plan) -> Rtl:
        if plan not in self._benches:
            self._progress("emitting Verilog", 0, None)
            with self.timed("emit"):
                rtl = emit(plan, self.top)
                rtl.test_parts()
                monitor = Monitor(rtl.top)
                files = harness_files(rtl, monitor) | rtl.probed_sources
            self._benches[plan] = _Bench(rtl, files, monitor.messages)
        return self._benches[plan].rtl

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        plan = tally.plan
        if tally.state and plan not in self._sessions:
            raise InputError(
                "this design keeps state, and its RTL simulation has ended, as it does after a "
                "recording's packets. Give all frames in one call, or reset() the backend."
            )
        with ExitStack() as files:
            session = self._sessions.pop(plan, None) or Session()
            files.callback(lambda: plan in self._sessions or self._end(session).close())
            folder = session.folder
            with self.timed("simulate"):
                periods = _write_inputs(plan, frames, folder)
            predicted, held_before = plan.cycles(periods), tally.held.total()
            recording, waits = self._send_packets(plan, frames, folder)
            waits += most_held(plan.graph, periods)
            cycles = self._execute(tally, session, len(frames), predicted, waits)
            if recording is not None:
                recording = as_received(recording, folder)
                tally.packets.update({count.value: recording.counts[count] for count in Count})
            outputs = {
                stage: files.enter_context((folder / f"{port_of(stage).name}.bin").open("rb"))
                for stage in plan.graph.outputs
            }
            faults: list[str] = []
            wrong = compared = 0
            for number, given in enumerate(frames):
                frame = given.received_as(recording)
                expected, _ = self.evaluate(tally, frame)
                with self.timed("simulate"):
                    checks = {
                        s.name: _check(s, f, sent(s, expected[s.name]), number)
                        for s, f in outputs.items()
                    }
                wrong += sum(check.wrong for check in checks.values())
                compared += sum(check.beats for check in checks.values())
                faults += [check.fault for check in checks.values() if check.fault]
                # After a fault the other frames are still counted, but no host function gets them.
                if not faults:
                    yield frame, {name: check.tokens for name, check in checks.items()}
        self.mismatches += wrong
        if faults:
            raise CheckError(f"{faults[0]} In all, {wrong:,} of {compared:,} beats mismatch.")
        predicted += tally.held.total() - held_before
        # A count that finds no free cycle before the next frame takes one, and the
        # registered enable one more if that frame begins with valid tokens.
        writes = (plan.writes(stage.name) for stage in filter(is_compact, plan.graph.outputs))
        crowded = sum(w.at(w.tokens) - w.at(w.tokens - 1) == 1 for w in writes)
        most_late = 2 * crowded * (len(frames) - 1)
        if replay := plan.graph.replay_source:
            # Tokens that find no room still take their cycles on the wire.
            most_late += sum(
                max(len(f.sent.beats) - replay.capacity - 1, 0) for f in frames if f.sent
            )
        if self.stalls.idle == self.stalls.stall == 0 and not 0 <= cycles - predicted <= most_late:
            raise CheckError(
                f"the RTL took {cycles:,} cycles, but the plan predicts {predicted:,}."
            )
        tally.simulated += cycles

    def _send_packets(
        self, plan: Plan, frames: Sequence[Encoded], folder: Path
    ) -> tuple[Recording | None, int]:
        """The recording behind `frames`, if the design takes packets, and its most cycles."""
        if plan.graph.packet_source is None:
            return None, 0
        recording = recording_behind(frames)
        if recording is None:
            raise InputError(
                "in RTL a design takes one recording's packets, from its first turn on. Give one "
                "capture, or use --backend cycle."
            )
        due = due_cycles(recording, plan.period, self.clock) if self.clock else None
        beats = write_packets(recording, due, folder)
        # Each packet may also wait for room, and a turn may follow the last that is asked for.
        waits = beats + 64 * len(recording.arrivals.times) + 2 * plan.period
        return recording, waits + (0 if due is None else int(due[-1]))

    def _execute(
        self, tally: Tally, session: Session, frames: int, predicted: int, waits: int
    ) -> int:
        """Builds and simulates, and gives the cycles taken, less those that it `waits` at most."""
        plan, folder = tally.plan, session.folder
        self.rtl(plan)
        bench, waves = self._benches[plan], self.waves is not None
        # After a stall, a frame may wait out a filler period before it starts.
        limit = int((predicted + waits + frames * plan.period) * self.stalls.slowdown()) + 1000
        if image := weight_image(plan.graph):
            (folder / f"{WEIGHTS_PORT.name}.bin").write_bytes(input_records(WEIGHTS_PORT, image))
            limit += int(len(image) // BEAT_BYTES * self.stalls.slowdown())
        # Held parameters must be there before their frame is.
        held = [port_of(stage).name for stage in filter(is_held, plan.graph.sources)]
        # Pauses are those of a host's memory, which an output to another graph does not meet.
        held += [port_of(stage).name for stage in plan.graph.outputs if stage.operator.on_chip]
        pauses = {
            port: (self.stalls.first_state(port), self.stalls.threshold(port) * (port not in held))
            for port in (port.name for port in bench.rtl.top.axi_ports)
        }
        if session.has_begun:
            session.call(frames, limit, list(pauses.values()))
        else:
            self._progress("compiling with Verilator", 0, None)
            with self.timed("compile"):
                fast = predicted * len(plan.graph.stages) > _WORTH_OPTIMISING
                built = verilator.build(bench.files, HARNESS, waves=waves, fast=fast)
            plusargs = [f"+frames={frames}", f"+limit={limit}"]
            for port, (state, threshold) in pauses.items():
                plusargs += [f"+{port}_state={state}", f"+{port}_threshold={threshold}"]
            test = (built, HARNESS, COCOTB_BENCH, folder, plusargs, waves)
            session.begin(partial(verilator.run_test, *test))
        with self.timed("simulate"):
            while not session.has_answered():
                with suppress(OSError, ValueError):
                    self._progress(
                        "simulating", int((folder / "progress.txt").read_text()), predicted
                    )
        if session.is_waiting:
            self._sessions[plan] = session
        return _read_results(tally, bench, session)


def _write_inputs(plan: Plan, frames: Sequence[Encoded], folder: Path) -> int:
    """Writes each input port's file, and gives the number of periods in them.

    Held parameters are sent up to the frame in which they last change.
    """
    periods, held_bytes, last = 0, 0, b""
    with ExitStack() as files:
        sources = [s for s in plan.graph.sources if s.operator is not plan.graph.packet_source]
        opened = {
            s: files.enter_context((folder / f"{port_of(s).name}.bin").open("wb")) for s in sources
        }
        for frame in frames:
            periods += frame.periods
            for stage, file in opened.items():
                beats = frame.packed(stage)
                file.write(input_records(port_of(stage), beats))
                if is_held(stage) and beats != last:
                    held_bytes, last = file.tell(), beats
        for stage in filter(is_held, sources):
            opened[stage].truncate(held_bytes)
    return periods


def _read_results(tally: Tally, bench: _Bench, session: Session) -> int:
    path = session.folder / "results.txt"
    (cycles,), faults, counts = (
        [*map(int, line.split())] for line in path.read_text().splitlines()
    )
    if any(faults):
        failed = [message for message, fault in zip(bench.messages, faults, strict=True) if fault]
        raise CheckError(f"{'; '.join(failed)}, by cycle {cycles:,} of the RTL simulation.")
    ports, buffers = list(bench.rtl.top.stalling), len(tally.plan.buffers)
    of_buffers, stalls = np.split(counts - session.counts, [buffers * len(COUNTS)])
    tally.add_buffers(of_buffers.reshape(buffers, len(COUNTS)))
    tally.stalls.update(dict(zip(ports, stalls.tolist(), strict=True)))
    adds_up = [name != "peak" for name in COUNTS] * buffers + [True] * len(ports)
    session.counts = np.multiply(counts, adds_up)
    return cycles


@dataclass(frozen=True)
class _Check:
    """One frame of one output: `wrong` of its `beats` mismatch, and `fault` describes the first."""

    tokens: Tokens
    beats: int
    wrong: int
    fault: str | None


def _check(stage: Stage, file: IO[bytes], expected: Tokens, frame: int) -> _Check:
    """Compares the next frame in `file` with `expected`, in every bit and in its `tlast`."""
    port = port_of(stage)
    wanted = np.frombuffer(port.pack(expected), np.uint8).reshape(-1, port.beat_bytes)
    beats, lasts = output_beats(port, file, len(wanted))
    place, fault = f"output {stage.operator.name!r}, frame {frame}", None
    differs = (beats != wanted[: len(beats)]).any(axis=1)
    ended = int(np.argmax(lasts)) + 1 if lasts.any() else len(beats)
    if differs.any():
        beat = int(np.argmax(differs))
        got, want = (port.unpack(rows[beat].tobytes()) for rows in (beats, wanted))
        shown = [[_show(tokens, lane) for lane in range(port.lanes)] for tokens in (got, want)]
        lane = next((i for i, (a, b) in enumerate(zip(*shown, strict=True)) if a != b), 0)
        fault = (
            f"RTL and kernel differ on {differs.sum():,} beats of {place}. The first is token "
            f"{beat * port.lanes + lane}: RTL {shown[0][lane]}, kernel {shown[1][lane]}."
        )
    elif ended < len(wanted):
        cause = "the frame ended early" if lasts.any() else "the design hung"
        fault = f"{place} is missing token {ended * port.lanes} and those after: {cause}."
    elif not lasts[-1]:
        fault = f"{place} goes on to token {len(expected)}, where the kernel's has ended."
    right = ~differs & (lasts == (np.arange(len(beats)) == len(wanted) - 1))
    return _Check(port.unpack(beats.tobytes()), len(wanted), len(wanted) - int(right.sum()), fault)


def _show(tokens: Tokens, row: int) -> str:
    fields = {name: values[row].tolist() for name, values in tokens.fields.items()}
    return str(fields) if tokens.valid[row] else "invalid"
