"""The datasheet: every rule and format that a driver needs, for a person."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.driver.description import parameter_labels
from streamgrid.driver.interface import port_warnings
from streamgrid.rtl_templates.export.headers import cited
from streamgrid.rtl_templates.export.rendering import rendered
from streamgrid.rtl_templates.names import ROM_IN_RAM
from streamgrid.rtl_templates.verilog import Rtl

_PACKETS = (
    "It takes packets of {packet_bytes:,} bytes from {lidar}, into a FIFO of {fifo_packets}. A "
    "turn has {columns:,} columns of {rows} rows, a stagger of {stagger}, and the delays {delays}."
)


def datasheet(rtl: Rtl, clock: float, script: str | None, why_no_bench: str | None) -> str:
    plan = rtl.top.plan
    takes = (f"{s.operator.type.tokens:,} tokens of `{s.name}`" for s in plan.graph.point_sources)
    operators = (stage.operator for stage in plan.graph.stages.values())
    limits = (op.most_periods for op in operators if isinstance(op, Reduce) and op.most_periods)
    return rendered(
        "datasheet.md",
        top=rtl.name,
        mhz=clock / 1e6,
        plan=plan,
        ports=rtl.ports,
        interface=rtl.interface,
        registers=rtl.registers,
        images=rtl.top.library.images,
        rom_in_ram=ROM_IN_RAM,
        takes=" and ".join(takes),
        longest=min(limits, default=None),
        warnings=port_warnings(plan, rtl.interface, clock),
        facts=_facts,
        row=_field,
        parameters=list(_parameters(rtl, script)),
        standard=verilog_standard(rtl),
        why_no_bench=why_no_bench,
    )


def verilog_standard(rtl: Rtl) -> int:
    return 2012 if any(name.endswith(".sv") for name in rtl.sources) else 2005


def _facts(port: Mapping[str, Any]) -> Iterator[str]:
    yield f"`tdata` has {8 * port['tdata_bytes']} bits."
    if "lidar" in port:
        yield _PACKETS.format(**port)
        return
    if port["beat_bytes"] != port["tdata_bytes"]:
        yield f"It carries beats of {8 * port['beat_bytes']} bits."
    if port["lanes"] > 1:
        yield f"A beat holds {port['lanes']} tokens, {8 * port['token_bytes']} bits apart."
    if port.get("held"):
        yield "The first frame waits for a beat, which holds until another comes."
    elif port["chunk"] is None:
        yield "A frame is one beat."
    elif port["chunks_per_frame"] and "order" not in port:
        yield f"A frame is {port['chunks_per_frame']} chunks of {port['chunk']:,} tokens."
        yield "The design pads a shorter one, and beats beyond it start the next frame."
    else:
        chunks = port["chunks_per_frame"] or "any number of"
        yield f"A frame is {chunks} chunks of {port['chunk']:,} tokens."
    if port.get("compact"):
        yield "It is compact."
    if port.get("origin_steps_multiple_of", 1) > 1:
        yield f"The origin's steps must be multiples of {port['origin_steps_multiple_of']}."
    if (order := port.get("order")) and order["by"] != "unknown":
        yield f"Token n belongs to token `{order['token_n_belongs_to']}` of `{order['of']}`."


def _field(field: Mapping[str, Any]) -> tuple[str, ...]:
    bits = f"{field['position'] + field['width'] - 1}:{field['position']}"
    if field["count"] > 1:
        bits += f", {field['count']} times, {field['stride']} apart"
    notes = [field["label"]] if field.get("label", field["name"]) != field["name"] else []
    if field["origin"]:
        notes.append(f"counts from {field['origin']}")
    if index := field.get("index"):
        notes.append(f"token `{index['token']}` of `{index['of']}`")
    if "empty" in field:
        notes.append(f"{field['empty']} is empty")
    if field.get("float32"):
        return f"`{field['name']}`", bits, "float32", "1", "a row with a NaN is empty"
    sign = "signed" if field["signed"] else "unsigned"
    scale = _scale(field["fraction_bits"], field["step_power"])
    if field["scale"] is not None:
        scale = f"{field['scale']:g}" + f" = {scale}" * bool(field["step_power"])
    return f"`{field['name']}`", bits, sign, scale, "; ".join(notes)


def _scale(fraction: int, power: int) -> str:
    step = {0: "1", 1: "step"}.get(power, f"step^{power}")
    return step + f" / 2^{fraction}" * bool(fraction)


def _parameters(rtl: Rtl, script: str | None) -> Iterator[tuple[str, ...]]:
    graph = rtl.top.plan.graph
    for key, label in parameter_labels(graph).items():
        each = graph.parameters[key]
        field, line = each.field, each.made_at
        value = "none" if each.default is None else f"{each.default!r}"
        yield (
            f"`{label}`",
            f"`{key}`",
            value if each.is_constant else f"by default {value}",
            f"{field.unit}, with a scale of {_scale(field.unit.fraction, field.unit.power)}",
            f"{field.low} to {field.high}",
            f"{cited(line, script)}: `{line.text.replace('`', '')}`" if line else "",
        )
