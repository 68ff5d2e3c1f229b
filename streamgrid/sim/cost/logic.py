"""A stage's logic with its buffers' counters, its port and its clock, and what each bit costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from streamgrid.dataflow.graph import Stage, has_pixels
from streamgrid.dataflow.logic import Logic, counters, gated, total
from streamgrid.dataflow.operators.output import PIXEL, Output
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.timing import Timing
from streamgrid.driver.beats import port_of
from streamgrid.rtl_templates.ports.boundary import INPUT_QUEUE, OUTPUT_QUEUE, queue_width
from streamgrid.sim.backend import Tally


class Cost(NamedTuple):
    """So many of each of the technology's figures for logic, in pJ or in µm²."""

    register_bits: float = 0
    add_bits: float = 0
    multiply_bit_pairs: float = 0


# The ratios are those of mapped netlists; see docs/energy.md. Every register includes its clock.
ENERGY = {
    "register_bits": Cost(register_bits=0.9),
    "gated_bits": Cost(register_bits=0.9),
    "idle_register_bits": Cost(register_bits=0.85),
    "control_bits": Cost(register_bits=0.95),
    "clock_gates": Cost(register_bits=1.35),
    "add_bits": Cost(add_bits=0.65),
    "select_bits": Cost(add_bits=0.35),
    "multiply_bit_pairs": Cost(multiply_bit_pairs=1),
}
AREA = {
    "register_bits": Cost(register_bits=0.55),
    "gated_bits": Cost(register_bits=0.55),
    "control_bits": Cost(register_bits=1.05),
    "counter_bits": Cost(register_bits=1.3),
    "clock_gates": Cost(register_bits=0.85),
    "add_bits": Cost(add_bits=0.85),
    "select_bits": Cost(add_bits=0.3),
    "multiply_bit_pairs": Cost(multiply_bit_pairs=1),
}
# The flags of a port: its queue's pointers and level, and where in a frame it is.
_PORT_FLAGS = 10


def stage_logic(plan: Plan, stage: Stage) -> Logic:
    """All that a stage and the buffers that it writes are built from, but for their memories."""
    operator = stage.operator
    own = operator.built_from(stage.live)
    if own is None:
        own = Logic.of(operator.activity(stage.live)) * (1 / max(operator.busy_cycles(), 1))
    start, reads = plan.starts[stage.name], plan.schedules[stage.name].reads.values()
    timers = [_timer(read.accesses.delayed(start)) for read in reads]
    timers += [_timer(read.random.done.delayed(start)) for read in reads if read.random]
    timers.append(_timer(plan.writes(stage.name)) * own.timers)
    # What has no enable of its own shares a gate on the design's.
    return total([own, _port(plan, stage), _buffers(plan, stage), *timers, Logic(clock_gates=1)])


def stage_events(tally: Tally, stage: Stage) -> Counter[str]:
    """A stage's activity, with that of its port and its buffers' logic, and its clock.

    The design's enable is taken to stop every clock, so the cycles of a stall cost nothing.
    A gated counter is taken to step whenever the stage works.
    """
    plan, events = tally.plan, Counter(tally.activity(stage))
    words = tally.periods * plan.writes(stage.name).words.tokens
    events.update((port_work(plan, stage) + _buffers(plan, stage)).events(words))
    # A plan with no run is priced by the period.
    cycles = (tally.scheduled or tally.periods * plan.period) + tally.held[stage.name]
    built = stage_logic(plan, stage)
    events.update(clocking(built, cycles, events["register_bits"]))
    steps = max(words, tally.periods * stage.operator.busy_cycles())
    events["control_bits"] += round(built.counter_bits * steps)
    return events


def clocking(built: Logic, cycles: float, written: float) -> dict[str, int]:
    """The events of what `built` clocks in every cycle, less the register bits `written`."""
    return {
        "clock_gates": round(built.clock_gates * cycles),
        "control_bits": round(built.control_bits * cycles),
        "idle_register_bits": max(round(built.register_bits * cycles - written), 0),
    }


def port_work(plan: Plan, stage: Stage) -> Logic:
    """What a beat passes: it is offered to each register of the queue, and taken by one."""
    slots, bits = _queue(plan, stage)
    return Logic(gated_bits=1 + isinstance(stage.operator, Source), select_bits=slots) * bits


def _queue(plan: Plan, stage: Stage) -> tuple[int, int]:
    """The registers of a port's queue, and their bits. A queue in a memory has only a bypass."""
    if not isinstance(stage.operator, Source | Output):
        return 0, 0
    slots, bits = OUTPUT_QUEUE, queue_width(stage)
    if isinstance(stage.operator, Source):
        # A beat has fields that no stage reads, and those are not built.
        unread = dict(stage.fields)
        for reader in plan.graph.stages.values():
            for port in (port for port, name in reader.producers.items() if name == stage.name):
                unread = {n: field for n, field in unread.items() if n not in reader.needs[port]}
        slots, lanes = INPUT_QUEUE, stage.operator.type.lanes
        bits -= lanes * sum(field.bits for field in unread.values())
    return 1 if plan.port_buffer(stage.name).depth else slots, bits


def _port(plan: Plan, stage: Stage) -> Logic:
    """A register follows an input's queue. A compact output counts its pixels and its beats."""
    (slots, bits), timing = _queue(plan, stage), plan.writes(stage.name)
    if not slots:
        return Logic()
    pixel = port_of(stage).fields[PIXEL].width if has_pixels(stage) else 0
    depth = plan.port_buffer(stage.name).depth
    flags = _PORT_FLAGS + depth.bit_length()
    port = gated(bits) * slots + Logic(select_bits=slots * bits, control_bits=flags)
    port += counters(timing.words.tokens, *(n for n in (2**pixel, depth) * 2 if n > 1))
    return port + gated(bits) + _timer(timing) if isinstance(stage.operator, Source) else port


def _timer(timing: Timing) -> Logic:
    """It counts down to each word, and then steps its loops. A strobe follows the read."""
    loops = () if timing.is_steady else timing.word_loops
    longest = timing.period // timing.words.tokens if timing.is_steady else timing.period
    waiting = Logic(control_bits=max(timing.at(0), longest).bit_length() + 2)
    return waiting + counters(*(count for count, _ in loops))


def _buffers(plan: Plan, stage: Stage) -> Logic:
    return total(_buffer(plan, each) for each in plan.buffers if each.writer == stage.name)


def _buffer(plan: Plan, buffer: Buffer) -> Logic:
    """Its counters, and the registers and multiplexers by which readers share it."""
    edge, readers = buffer.edges[0], len(buffer.edges)
    depth, bits = plan.depths[buffer.name] // buffer.word, buffer.width * buffer.word
    lanes = edge.write.lanes // buffer.word, edge.read.accesses.lanes // buffer.word
    holding, cursors = gated(bits) + Logic(select_bits=bits), counters(depth) * (1 + readers)
    if edge.read.random or buffer.banks:
        cursors += Logic(add_bits=2 * depth.bit_length()) * readers * max(lanes)
    if max(lanes) > 1:
        return cursors * 2 + Logic(select_bits=bits * (sum(lanes) * max(lanes) - sum(lanes)))
    if readers == 1:
        return cursors if depth > 1 else Logic()
    if not buffer.is_chain:
        return cursors + (holding + Logic(select_bits=bits * (buffer.banks != 1))) * readers
    taps = sorted({tap // buffer.word for tap in plan.taps(buffer).values()})
    rings = (after - before for before, after in zip([0, *taps], taps, strict=False))
    pointers = total(counters(ring, ring) for ring in rings if ring > 1)
    return pointers + (holding + Logic(control_bits=2)) * (readers - 1)


def priced(counts: Mapping[str, float], weights: Mapping[str, Cost]) -> Cost:
    """What `counts` cost together."""
    costs = ([counts.get(name, 0) * part for part in cost] for name, cost in weights.items())
    return Cost(*map(sum, zip(*costs, strict=True)))
