"""`ports.json`: all that a driver must know about a design's ports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.graph import Graph, Stage, identifier, is_compact
from streamgrid.dataflow.operators.output import PIXEL, Output
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.types import SLOT, XYZ
from streamgrid.driver.beats import Port, RawPort, bytes_of, port_of
from streamgrid.driver.interface import PLAIN, Interface
from streamgrid.driver.packets import COUNTER_BITS, PACKETS

PORTS_FORMAT = 1
Json = str | float | Sequence["Json"] | Mapping[str, "Json"] | None

_PACKET_RULES = {
    "packets": "one UDP payload for each tlast, lowest byte first; tready is always set, and "
    "tkeep may be partial only with tlast",
    "room": f"{PACKETS}_room says that a packet which starts now will not overrun the FIFO",
    "flush": f"the end of a turn leaves as the next one comes in; hold {PACKETS}_flush after the "
    "last packet, until the outputs end",
    "counters": f"{', '.join(f'{PACKETS}_{name}' for name in Count)} count packets since reset, "
    f"in {COUNTER_BITS} bits",
    "pixels": "token n of a turn is in row n % rows, and was fired in column "
    "(n // rows + stagger - delays[row]) % columns",
}
_SPLIT_RULE = (
    "the design sees the points in the order sent, a chunk at a time, so the driver first orders "
    "them by the split that the report's settings name, unless that is serial"
)
_REPLAY_RULE = (
    "the port of points is wired to another graph's output, and holds two of its frames; each beat "
    "of parameters runs the older, or with next_frame lets that go and runs the one after it"
)
_BUS_RULE = (
    "a port carries the bytes of its beats end to end, lowest first, whatever their size; each "
    "frame begins a new word, and tkeep marks the low bytes of its last one"
)
_CLOCK_RULE = (
    f"every pin is on bus_clk but rst and the {PACKETS}_ counters, which are on clk; hold rst and "
    "bus_rst together for two cycles of the slower clock. tready may be high while a port's FIFO "
    "of 8 words has room, and falls for a sensor that is faster than clk"
)


def parameter_labels(graph: Graph) -> dict[str, str]:
    """By key, a name for people. A constant's tells its stage, since its key is a checksum."""
    labels = {key: key for key, each in graph.parameters.items() if not each.is_constant}
    for stage in graph.stages.values():
        for each in stage.operator.parameters:
            if each.key in graph.parameters and each.key not in labels:
                kind = each.name.partition("_")[0]
                names = (f"{identifier(stage.name)}_{kind}_{n}" for n in count(1))
                labels[each.key] = next(name for name in names if name not in labels.values())
    return labels


def describe_ports(graph: Graph, top: str, interface: Interface = PLAIN) -> dict[str, Json]:
    """The content of `ports.json`."""
    steps = [a.resolution for a in graph.approximations.values()]
    step = float(steps[0]) if steps and not isinstance(steps[0], str) else None
    rules = dict(_PACKET_RULES) if graph.packet_source else {"split": _SPLIT_RULE}
    if graph.replay_source:
        rules = {"replay": _REPLAY_RULE}
    if graph.origin is not None:
        rules["origin"] = "fixed at origin_steps: a position is (raw + steps + 0.5) * step"
    if any(map(is_compact, graph.outputs)):
        rules["compact"] = (
            f"such an output sends only valid tokens, each with its {PIXEL}, and then with tlast "
            f"an invalid one whose {PIXEL} is their count, unless it has no such field"
        )
    ports = {s: _describe_port(graph, s, step, interface) for s in (*graph.sources, *graph.outputs)}
    in_registers = [s for s in graph.sources if interface.has_registers and s.operator.once_a_frame]
    more: dict[str, Json] = {}
    if in_registers:
        more["parameters"] = ports[in_registers[0]]["fields"]
    if interface.bus_bits:
        more["bus_bits"], rules["bus"] = interface.bus_bits, _BUS_RULE
    if interface.bus_clock:
        more["bus_clock"], more["bus_reset"], rules["clocks"] = "bus_clk", "bus_rst", _CLOCK_RULE
    return {
        "format": PORTS_FORMAT,
        "top": top,
        "clock": "clk",
        "reset": {"name": "rst", "active": "high", "synchronous": True},
        "step": step,
        **({} if graph.origin is None else {"origin_steps": graph.origin}),
        "rules": {
            "value": "raw * scale + origin; fields are little-endian, two's complement if signed",
            "origin": "chosen by the driver for each frame, as a whole number of steps per axis: "
            "raw = floor(coordinate / step) - steps, and origin = (steps + 0.5) * step",
            "frame": "tlast ends it; an empty one is one invalid beat; every source spans the same "
            "number of chunks; outputs give whole chunks, and invalid tokens are all zero",
            "start": "a frame starts once every input offers a beat and the tables are loaded, so "
            "send all inputs at once, and take the outputs meanwhile",
            "reset": "needed after power-up, for a cycle or more; tready and tvalid are low during "
            "it, and it drops the frames under way and the loaded tables",
            **rules,
        },
        "inputs": [ports[stage] for stage in graph.sources if stage not in in_registers],
        "outputs": [ports[stage] for stage in graph.outputs],
        **more,
    }


def _describe_port(
    graph: Graph, stage: Stage, step: float | None, interface: Interface
) -> dict[str, Json]:
    port, given = port_of(stage), stage.operator.type
    fields = {name: _describe_field(port, name, step) for name in port.fields}
    described: dict[str, Json] = {
        "name": stage.operator.name,
        "prefix": port.name,
        "tdata_bytes": interface.bus_bytes(port.name, port.beat_bytes),
        "beat_bytes": port.beat_bytes,
        "lanes": port.lanes,
        "token_bytes": port.token_bytes,
        "valid_bit": None if isinstance(port, RawPort) else 8 * port.valid_offset,
        "chunk": given.chunk,
        "chunks_per_frame": None if given.open_frames else given.chunks,
        "fields": list(fields.values()),
    }
    if isinstance(stage.operator, Output):
        if stage.operator.once_a_frame:
            described["chunks_per_frame"] = 1
        place = f"n // chunk * chunk + {SLOT}" if given.shuffled else "n"
        by = "field_in_chunk" if given.shuffled else "position"
        if stage.operator.compact:
            described["compact"], place = True, PIXEL if stage.operator.pixels else "unknown"
            by = "field" if stage.operator.pixels else "unknown"
        described["order"] = {
            "of": given.order.of.name,
            "token_n_belongs_to": place,
            "by": by,
            "field": {"field": PIXEL, "field_in_chunk": SLOT}.get(by),
        }
    elif isinstance(stage.operator, PacketSource):
        described |= _describe_packets(stage.operator)
    elif stage.operator.once_a_frame:
        if stage.operator.holds_parameters:
            described["held"] = True
        described |= {"chunk": None, "chunks_per_frame": None, "beats_per_frame": 1}
        for name, label in parameter_labels(graph).items():
            fields[name] |= {"default": graph.parameters[name].default, "label": label}
    else:
        described["origin_steps_multiple_of"] = stage.origin_multiple
    return described


def _describe_field(port: Port, name: str, step: float | None) -> dict[str, Json]:
    field = port.fields[name]
    unit = field.unit
    known = step is not None or unit.power == 0
    described: dict[str, Json] = {
        "name": name,
        "position": 8 * port.offsets[name],
        "width": field.width,
        "count": field.count or 1,
        "stride": 8 * bytes_of(field),
        "signed": field.signed,
        "scale": 2.0**-unit.fraction * (step or 1) ** unit.power if known else None,
        "step_power": unit.power,
        "fraction_bits": unit.fraction,
        "axis": unit.axis,
        "origin": 0 if unit.axis is None else f"the frame's origin in {XYZ[unit.axis]}",
    }
    if isinstance(port, RawPort):
        described["float32"] = True
    if unit.empty is not None:
        described["empty"] = unit.empty
    if unit.index is not None:
        described["index"] = {
            "of": unit.index.of.name,
            "token": f"(own chunk - {unit.index.before}) * {unit.index.chunk} + raw",
            "chunk": unit.index.chunk,
            "chunks_before": unit.index.before,
        }
    return described


def _describe_packets(source: PacketSource) -> dict[str, Json]:
    lidar = source.lidar
    return {
        "lidar": lidar.model,
        "packet_bytes": lidar.layout.size,
        "fifo_packets": source.slots,
        "columns": lidar.columns,
        "rows": lidar.rows,
        "stagger": lidar.stagger,
        "delays": lidar.delays.tolist(),
    }
