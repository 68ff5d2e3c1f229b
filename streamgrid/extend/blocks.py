"""Hardware that a user already has, as a stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from functools import partial

import numpy as np
from amaranth import Cat, ClockSignal, Instance, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import wiring
from numpy.typing import ArrayLike

from streamgrid.checks import whole
from streamgrid.dataflow.holding import Holding
from streamgrid.dataflow.operator import Operator, Read, Schedule, blaming, groups_of, paced
from streamgrid.dataflow.operators.reorder import in_one_order, unshuffled
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import SLOT, VALID, Counted, Field, Tokens, check_field_name
from streamgrid.errors import InputError
from streamgrid.extend.bench import HOLD, Contract, Numbers, check_alone, results_of
from streamgrid.extend.circuit import Verilog, circuit_of
from streamgrid.kernels.evaluate import kernel
from streamgrid.rtl_templates.parts.basics import counter, delayed, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware
from streamgrid.rtl_templates.verilog import part_test

MAX_BLOCK_CYCLES = 4096
MAX_HOLD = 2**16
Model = Callable[[Numbers], Mapping[str, ArrayLike] | ArrayLike]


class Block(Operator):
    """Port `in_x` gets field `x` of the first input, `in1_x` that of the second, and so on."""

    def __init__(
        self,
        name: str,
        streams: list[Stream],
        contract: Contract,
        model: Model | None,
        activity: Mapping[str, int],
    ) -> None:
        super().__init__(name, **{f"in{i or ''}": stream for i, stream in enumerate(streams)})
        self.model, self._activity = model, activity
        self.wires = {
            f"{input}_{field}": (input, field)
            for input, stream in self.inputs.items()
            for field in stream.names
            if f"{input}_{field}" in contract.circuit.ports
        }
        given = {pin: self.inputs[i].type.fields[field] for pin, (i, field) in self.wires.items()}
        self.contract = replace(contract, inputs=given)
        self.contract.check_ports(f"{i}_{f}" for i, s in self.inputs.items() for f in s.names)
        self.files = [contract.circuit.path] if contract.circuit.path else []
        self.join(*streams)
        lead = streams[0].type
        self.type = replace(
            lead,
            fields={**contract.outputs, **lead.only([SLOT]).fields},
            chunk=lead.chunk // contract.group,
            order=lead.order if contract.group == 1 else lead.made_into(self, contract.group),
            lanes=1,
            filtered=any(stream.type.filtered for stream in streams),
        )

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        needed = {input: {f for i, f in self.wires.values() if i == input} for input in self.inputs}
        needed["in"] |= live & {SLOT}
        return needed

    def busy_cycles(self) -> int:
        return self.inputs["in"].type.tokens * self.contract.interval

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        contract, latest = self.contract, max(arriving.values(), key=lambda timing: timing.at(0))
        reads = paced(latest, 1, contract.group)
        if contract.interval > 1:
            reads = Timing.even(period, latest.tokens)
        firsts, within = groups_of(reads, contract.group)
        ports = {input: Read.in_order(input, reads) for input in self.inputs}
        return Schedule(ports, firsts.delayed(span_of(within) + 1 + contract.latency))

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        return {event: count * self.type.tokens for event, count in self._activity.items()}

    def notes(self) -> Mapping[str, str | bool]:
        return {"module": self.contract.circuit.module, "has_model": self.model is not None}


class HoldingBlock(Block, Holding):
    """A block that may delay each result, by holding the design in the cycle before it is due."""

    def __init__(
        self,
        name: str,
        streams: list[Stream],
        contract: Contract,
        model: Model | None,
        activity: Mapping[str, int],
    ) -> None:
        super().__init__(name, streams, contract, model, activity)
        self.most_held = contract.hold * self.type.tokens

    def hold_points(self, schedule: Schedule) -> Timing:
        return schedule.write.delayed(-1)


def block(
    design: Verilog | wiring.Component,
    *inputs: Stream,
    outputs: Mapping[str, Field],
    latency: int,
    interval: int = 1,
    group: int = 1,
    hold: int = 0,
    model: Model | None = None,
    activity: Mapping[str, int] | None = None,
    name: str = "block",
) -> Stream:
    """Your own hardware: it gives one token of `outputs` for every `group` that it takes.

    It takes a token at most every `interval` cycles, and a result is on its ports `latency` cycles
    after the group's last. `model` gives the results from arrays of raw integers, by port name
    less `in_`; without one the hardware itself is simulated. `activity` is for one result.

    With `hold`, it may stop the design for up to so many cycles before each result, through its
    port `out_hold`. A `model` then also gives those cycles, as "hold".
    """
    with blaming(name):
        streams = _aligned(list(inputs), whole("group", group, most=MAX_BLOCK_CYCLES))
        if not isinstance(outputs, Mapping) or not outputs:
            raise InputError("outputs needs one or more fields, as {'value': fixed(16)}.")
        for field, format in outputs.items():
            check_field_name(field)
            if not isinstance(format, Field) or field == "strobe" or (hold and field == HOLD):
                raise InputError(f"output {field!r} needs its own name and a fixed() format.")
        timing = (
            whole("latency", latency, 1 if hold else 0, MAX_BLOCK_CYCLES),
            whole("interval", interval, 1, MAX_BLOCK_CYCLES),
            int(group),
            whole("hold", hold, 0, MAX_HOLD),
        )
        contract = Contract(name, circuit_of(design), {}, dict(outputs), *timing)
        kind = HoldingBlock if hold else Block
        return kind(name, streams, contract, model, activity or {}).output


def _aligned(streams: list[Stream], group: int) -> list[Stream]:
    if not streams or not all(isinstance(stream, Stream) for stream in streams):
        raise InputError("give it one or more streams, after its design.")
    if len({(s.type.chunk, s.type.chunks, s.type.open_frames) for s in streams}) > 1:
        raise InputError("rate mismatch: its inputs must have equal chunks.")
    if streams[0].type.chunk % group:
        raise InputError(f"group={group} must divide the chunk of {streams[0].type.chunk} tokens.")
    return in_one_order(streams) if group == 1 else [unshuffled(stream) for stream in streams]


def _modelled(op: Block, given: Numbers) -> Numbers:
    """The model's results, checked against their formats."""
    assert op.model is not None
    group, outputs = op.contract.group, op.contract.results
    rows = len(given["in_valid"]) // group
    valid = given["in_valid"].reshape(rows, group).any(axis=1)
    made = op.model(
        {
            pin.removeprefix("in_"): v if group == 1 else v.reshape(rows, group, *v.shape[1:])
            for pin, v in given.items()
        }
    )
    made = made if isinstance(made, Mapping) else {next(iter(outputs)): made}
    results = {}
    for name, field in outputs.items():
        values, shape = np.asarray(made.get(name)), (rows, field.count) if field.count else (rows,)
        if values.shape != shape or values.dtype.kind not in "iub":
            raise op.refuse(f"its model must give {name!r} as integers of shape {shape}.")
        used = values[valid]
        if (outside := used[(used < field.low) | (used > field.high)]).size:
            raise op.refuse(
                f"its model gives {name} = {outside[0]}, but that format holds {field.low} to "
                f"{field.high}. Use more bits."
            )
        results[name] = values.astype(np.int64)
    return results


@kernel(Block)
def block_results(op: Block, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    valid = np.logical_and.reduce([tokens.valid for tokens in inputs.values()])
    given = {pin: (inputs[i][field].T * valid).T for pin, (i, field) in op.wires.items()}
    given["in_valid"] = valid
    fields = _modelled(op, given) if op.model else results_of(op.contract, given)
    if SLOT in live:
        fields[SLOT] = inputs["in"][SLOT]
    valid = valid.reshape(-1, op.contract.group).any(axis=1)
    counted = Counted({}, held=fields.pop(HOLD) * valid) if op.contract.hold else None
    return Tokens(valid, fields, counted)


@part_test(Block)
def block_test(op: Block) -> None:
    check_alone(op.contract, partial(_modelled, op) if op.model else None)


@hardware(Block)
def stitched(op: Block, site: Site) -> Module:
    """An invalid token reaches the block as zeros. Valid bits and slots go round it."""
    m, contract, circuit = Module(), op.contract, op.contract.circuit
    lead, result = site.ports["in"], site.output.token
    valid = wire(m, Cat(port.token[VALID] for port in site.ports.values()).all())
    word = counter(m, lead.strobe, contract.group, "word")
    seen = Signal()
    any_valid = wire(m, valid | (seen & (word != 0)))
    with m.If(lead.strobe):
        m.d.sync += seen.eq(any_valid)

    taken = {"clk": ClockSignal(), "rst": ResetSignal(), "enable": site.enable}
    taken |= {"in_strobe": lead.strobe, "in_valid": valid}
    if contract.hold:
        taken |= {"enable": site.hold.enable, "in_strobe": lead.strobe & site.enable}
    for pin, (input, name) in op.wires.items():
        bits = Value.cast(site.ports[input].token[name]).as_unsigned()
        taken[pin] = wire(m, Mux(valid, bits, 0), name=pin)
    given = {f"out_{name}": Signal(f.bits, name=name) for name, f in contract.outputs.items()}
    if contract.hold:
        given["out_hold"] = site.hold.request
    if contract.has_strobe:
        given["out_strobe"] = site.output.strobe
    else:
        ends = lead.strobe & (word == contract.group - 1)
        m.d.comb += site.output.strobe.eq(strobe_after(m, ends, contract.latency))
    m.submodules.block = Instance(
        circuit.module,
        *(("p", name, value) for name, value in circuit.parameters.items()),
        *(("i", pin, value) for pin, value in taken.items() if pin in circuit.ports),
        *(("o", pin, value) for pin, value in given.items()),
    )
    site.library.verilog[circuit.file_name] = circuit.text

    m.d.comb += result[VALID].eq(delayed(m, any_valid, contract.latency))
    for name in site.stage.fields:
        value = given.get(f"out_{name}")
        if value is None:
            value = delayed(m, lead.token[SLOT], contract.latency)
        m.d.comb += result[name].eq(value)
    return m
