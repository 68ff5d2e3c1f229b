"""The AXI boundary, clock by clock: its queues, its pauses, and when the design may advance."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.holding import holders
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.timing import Timing
from streamgrid.driver.beats import comes_once_a_frame, in_memory, port_of
from streamgrid.errors import InputError
from streamgrid.rtl_templates.ports.boundary import INPUT_QUEUE, OUTPUT_QUEUE
from streamgrid.sim.cycle.loop_counters import NEXT, counters_of, step
from streamgrid.sim.dram.sharing import earn, limits_of, spend
from streamgrid.sim.dram.timing import Controller, next_beat_at
from streamgrid.sim.stalls import Stalls

_MARKED_PERIODS = 2000
# Every cycle of waiting for DRAM is simulated. A run may take the larger of these.
_MOST_CYCLES, _MOST_SLOWDOWN = 10**8, 1000
# A port's constants, then its state. Inputs come first, the leading one at their head.
_WORDS, _BYTES, _THRESHOLD, _BEATS, _ONCE, _DEPTH, _RANDOM = range(7)
_LEVEL, _OFFERED, _MOVED, _TAKEN, _WORD, _PERIOD, _FRAME, _IN_FRAME, _TAKES, _STALLS = range(7, 17)
# Of a compact output: its row of `valid`, less one; the slots seen; and its queue's first entry.
_COMPACT, _SEEN, _HEAD, _CLOSING = range(17, 21)


@dataclass(frozen=True)
class BoundaryHistory:
    """`cycles` runs from the first beat in to the last beat out; the core ran in `enabled` of them.

    `stalls` are the cycles in which each stage held the design up. `period_starts` are the cycles
    in which the first periods began, and `real` says which of them were not fillers.
    `dram_bytes` had moved by the start of each.
    """

    cycles: int
    enabled: int
    stalls: dict[str, int]
    period_starts: np.ndarray
    real: np.ndarray
    dram_bytes: np.ndarray


@njit(cache=True, inline="always")
def _paused(ports: np.ndarray, port: int) -> bool:
    state = ports[port, _RANDOM]
    stepped = (state ^ state << 13) & 0xFFFFFFFF
    stepped ^= stepped >> 17
    ports[port, _RANDOM] = (stepped ^ stepped << 5) & 0xFFFFFFFF
    return state < ports[port, _THRESHOLD]


@njit(cache=True, inline="always")
def _next_word(ports: np.ndarray, counters: np.ndarray, port: int) -> None:
    step(counters, port)
    ports[port, _WORD] += 1
    if ports[port, _WORD] == ports[port, _WORDS]:
        ports[port, _WORD] = 0
        ports[port, _PERIOD] += 1


@njit(cache=True)
def _queue_compact(
    ports: np.ndarray, port: int, valid: np.ndarray, endings: np.ndarray, in_last_period: bool
) -> None:
    seen = ports[port, _SEEN]
    is_valid = valid[seen >> 3] >> 7 - (seen & 7) & 1
    is_last = in_last_period and ports[port, _WORD] == ports[port, _WORDS] - 1
    ports[port, _SEEN] = (seen | 7 * is_last) + 1
    tail = (ports[port, _HEAD] + ports[port, _LEVEL]) & len(endings) - 1
    endings[tail] = is_last * (1 + 2 * is_valid)
    ports[port, _LEVEL] += is_valid | is_last


@njit(cache=True)
def _run(
    ports: np.ndarray,
    counters: np.ndarray,
    frame_ends: np.ndarray,
    closing: np.ndarray,
    extra: np.ndarray,
    valid: np.ndarray,
    drain: int,
    limits: np.ndarray,
    dram: Controller,
    marks: np.ndarray,
) -> tuple[int, int]:
    """Rows of `ports` are inputs, outputs, then stages whose `extra` cycles stall the design.

    `closing` says of each real period whether it is its frame's last. `valid` has the packed
    valid bits of each compact output, in which every frame starts a new byte.
    """
    inputs, ends = len(frame_ends), len(ports) - len(extra)
    # By period, in a ring: whether a frame began, and its number among the real periods or -1.
    began, real = np.zeros(drain + 2, np.bool_), np.full(drain + 2, -1)
    now = cycles = enabled = real_periods = hold = 0
    fillers, enable, unfinished = drain, False, ends - inputs
    # A ring beside each queue. A frame's last entry is 1 if it has no token, and 3 if it has.
    endings = np.zeros((ends, 2 ** int(np.log2(ports[:, _DEPTH].max()) + 1)), np.int8)
    tick, is_limited, waits = 0, len(limits) > 0, len(dram.engines) > 0
    beat_from = np.zeros(ends)
    for port in range(len(dram.engines)):
        beat_from[port] = next_beat_at(dram, port, 0, 0)
    while unfinished:
        for port in range(ends, len(ports)):
            if enable and counters[port, NEXT] == enabled:
                number = real[ports[port, _PERIOD] % len(real)]
                if number >= 0:
                    more = extra[port - ends, number * ports[port, _WORDS] + ports[port, _WORD]]
                    hold += more
                    ports[port, _STALLS] += more
                _next_word(ports, counters, port)
        if is_limited:
            earn(limits)
        advance, all_offered = hold == 0, True
        hold -= hold > 0

        for port in range(inputs, ends):
            level = ports[port, _LEVEL]
            if level > ports[port, _DEPTH] - 2:
                advance = False
                ports[port, _STALLS] += 1
            ready = not _paused(ports, port) and level > 0 and tick >= beat_from[port]
            # A frame's last entry stays for its count.
            head = ports[port, _HEAD]
            ending = endings[port, head] if level and not ports[port, _CLOSING] else 0
            if ending == 1:
                ports[port, _CLOSING] = 1
            elif ready and (not is_limited or spend(limits, port, ports[port, _BYTES])):
                ports[port, _MOVED] += 1
                if waits:
                    beat_from[port] = next_beat_at(dram, port, ports[port, _MOVED], tick)
                unfinished -= ports[port, _MOVED] == ports[port, _BEATS]
                ports[port, _CLOSING] = ending != 0
                ports[port, _LEVEL] -= ending == 0
                ports[port, _HEAD] = (head + (ending == 0)) & endings.shape[1] - 1
        for port in range(inputs, ends):
            if enable and counters[port, NEXT] == enabled:
                number = real[ports[port, _PERIOD] % len(real)]
                if number >= 0 and ports[port, _COMPACT]:
                    own = valid[ports[port, _COMPACT] - 1]
                    _queue_compact(ports, port, own, endings[port], closing[number])
                elif number >= 0:
                    ports[port, _LEVEL] += closing[number] or not ports[port, _ONCE]
                _next_word(ports, counters, port)
        enabled += enable

        for port in range(inputs):
            all_offered &= ports[port, _LEVEL] > 0
        opening, idle = counters[0, NEXT] == now and ports[0, _WORD] == 0, False
        if opening:
            began[ports[0, _PERIOD] % len(began)] = all_offered and not ports[0, _IN_FRAME]
            idle = not all_offered and not ports[0, _IN_FRAME]
            advance &= not (idle and fillers == drain)
        for port in range(inputs):
            begins = ports[port, _WORD] == 0 and began[ports[port, _PERIOD] % len(began)]
            ports[port, _TAKES] = counters[port, NEXT] == now and (
                begins or ports[port, _IN_FRAME] > 0
            )
            if ports[port, _TAKES] and ports[port, _LEVEL] == 0:
                advance = False
                ports[port, _STALLS] += 1
        if advance and opening:
            period = ports[0, _PERIOD]
            real[period % len(real)] = -1 if idle else real_periods
            real_periods, fillers = real_periods + (not idle), fillers + 1 if idle else 0
            if period < len(marks):
                marks[period, 0], marks[period, 1] = cycles, not idle
                marks[period, 2] = (ports[:, _MOVED] * ports[:, _BYTES]).sum()

        counting = cycles > 0
        for port in range(inputs):
            counting |= ports[port, _OFFERED] > 0
            if ports[port, _OFFERED] and ports[port, _LEVEL] < ports[port, _DEPTH]:
                ports[port, _LEVEL] += 1
                ports[port, _OFFERED] = 0
            waiting = ports[port, _OFFERED] > 0 or ports[port, _MOVED] == ports[port, _BEATS]
            ready = not _paused(ports, port) and not waiting and tick >= beat_from[port]
            if ready and (not is_limited or spend(limits, port, ports[port, _BYTES])):
                ports[port, _OFFERED] = 1
                ports[port, _MOVED] += 1
                if waits:
                    beat_from[port] = next_beat_at(dram, port, ports[port, _MOVED], tick)
            if advance and ports[port, _TAKES]:
                ports[port, _LEVEL] -= 1
                ports[port, _TAKEN] += 1
                is_last = ports[port, _TAKEN] == frame_ends[port, ports[port, _FRAME]]
                ports[port, _IN_FRAME] = not is_last
                ports[port, _FRAME] += is_last
            if advance and counters[port, NEXT] == now:
                _next_word(ports, counters, port)
        now, enable, cycles, tick = now + advance, advance, cycles + counting, tick + 1
    return cycles, enabled


def _check_bandwidth(bandwidth: float, bytes_moved: int, predicted: int) -> None:
    most = max(_MOST_CYCLES, _MOST_SLOWDOWN * predicted)
    if bytes_moved > most * bandwidth:
        raise InputError(
            f"at --bandwidth {bandwidth:g}, this run's {bytes_moved:,} bytes take more than "
            f"{most:,} cycles, the limit. Use at least {1.1 * bytes_moved / most:.2g}."
        )


def _hold_points(plan: Plan, stage: str) -> Timing:
    """A stage that overruns but has no RTL is taken to hold just before a period's first write."""
    if operator := holders(plan.graph).get(stage):
        return operator.hold_points(plan.schedules[stage]).delayed(plan.starts[stage])
    return Timing(plan.period, offset=max(plan.writes(stage).at(0) - 1, 1))


def run_boundary(
    plan: Plan,
    beats: Mapping[str, Sequence[int]],
    periods: Sequence[int],
    extra: Mapping[str, np.ndarray],
    valid: Mapping[str, Sequence[np.ndarray]],
    stalls: Stalls,
    bandwidth: float | None,
    dram_for: Callable[[Mapping[Stage, int]], Controller],
) -> BoundaryHistory:
    """Runs frames that have `beats` for each source and span `periods`, each a list by frame.

    `extra` is the cycles by which a stage overruns in each period, or at each of its hold points,
    and `valid` each frame's packed valid bits for each compact output. A receiver is taken to have
    every pixel ready.
    `bandwidth` is the bytes a cycle that DRAM gives all ports together, and `dram_for` takes each
    port's beats and gives the controller that they wait for.
    """
    sources = plan.sources_in_turn()
    stages = [*sources, *plan.graph.outputs]
    timings = [plan.writes(stage.name) for stage in stages]
    ports = np.zeros((len(stages) + len(extra), _CLOSING + 1), np.int64)
    bits = np.zeros(
        (len(valid), max((sum(map(len, v)) for v in valid.values()), default=0)), np.uint8
    )
    for row, stage, timing in zip(ports, stages, timings, strict=False):
        port, words = port_of(stage), timing.tokens // timing.lanes
        once = comes_once_a_frame(stage)
        sending = len(periods) if once else sum(periods)
        total = sum(beats[stage.name]) if stage in sources else sending * words
        if stage.name in valid:
            row[_COMPACT], own = (
                list(valid).index(stage.name) + 1,
                np.concatenate(valid[stage.name]),
            )
            bits[row[_COMPACT] - 1, : len(own)] = own
            total = int(np.bitwise_count(own).sum()) + len(periods)
        threshold, size = (
            (stalls.threshold(port.name), port.beat_bytes) if in_memory(stage) else (0, 0)
        )
        own_depth = INPUT_QUEUE if stage in sources else OUTPUT_QUEUE
        depth = plan.port_buffer(stage.name).depth or own_depth
        row[: _RANDOM + 1] = (
            words,
            size,
            threshold,
            total,
            once,
            depth,
            stalls.first_state(port.name),
        )
    overruns = np.zeros((len(extra), max(map(len, extra.values()), default=0)), np.int64)
    for row, own, name in zip(ports[len(stages) :], overruns, extra, strict=True):
        timings.append(_hold_points(plan, name))
        row[_WORDS], own[: len(extra[name])] = timings[-1].tokens, extra[name]
    if bandwidth:
        moved = int(ports[:, _BEATS] @ ports[:, _BYTES])
        _check_bandwidth(bandwidth, moved, plan.cycles(sum(periods)))

    shares = [plan.port_buffer(stage.name).share for stage in stages]
    marks = np.full((_MARKED_PERIODS, 3), -1)
    cycles, enabled = _run(
        ports,
        counters_of(timings),
        np.cumsum([beats[source.name] for source in sources], axis=1),
        np.isin(np.arange(sum(periods)), np.cumsum(periods) - 1),
        overruns,
        bits,
        plan.drain_periods,
        limits_of(bandwidth, shares, ports[: len(stages), _BYTES]),
        dram_for(dict(zip(stages, ports[:, _BEATS].tolist(), strict=False))),
        marks,
    )
    names = [*(stage.name for stage in stages), *extra]
    marks = marks[marks[:, 0] >= 0]
    held_up = dict(zip(names, ports[:, _STALLS].tolist(), strict=True))
    return BoundaryHistory(cycles, enabled, held_up, marks[:, 0], marks[:, 1] == 1, marks[:, 2])
