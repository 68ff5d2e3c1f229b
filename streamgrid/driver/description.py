"""`ports.json`: all that a driver must know about a design's ports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.graph import Graph, Stage, is_compact
from streamgrid.dataflow.operators.output import PIXEL, Output
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.types import SLOT, XYZ
from streamgrid.driver.beats import Port, RawPort, bytes_of, port_of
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


def describe_ports(graph: Graph, top: str) -> dict[str, Json]:
    """The content of `ports.json`."""
    steps = [a.resolution for a in graph.approximations.values()]
    step = float(steps[0]) if steps and not isinstance(steps[0], str) else None
    rules = dict(_PACKET_RULES) if graph.packet_source else {}
    if graph.origin is not None:
        rules["origin"] = "fixed at origin_steps: a position is (raw + steps + 0.5) * step"
    if any(map(is_compact, graph.outputs)):
        rules["compact"] = (
            f"such an output sends only valid tokens, each with its {PIXEL}, and then with tlast "
            f"an invalid one whose {PIXEL} is their count, unless it has no such field"
        )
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
            **rules,
        },
        "inputs": [_describe_port(graph, stage, step) for stage in graph.sources],
        "outputs": [_describe_port(graph, stage, step) for stage in graph.outputs],
    }


def _describe_port(graph: Graph, stage: Stage, step: float | None) -> dict[str, Json]:
    port, given = port_of(stage), stage.operator.type
    fields = {name: _describe_field(port, name, step) for name in port.fields}
    described: dict[str, Json] = {
        "name": stage.operator.name,
        "prefix": port.name,
        "tdata_bytes": port.beat_bytes,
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
        if stage.operator.compact:
            described["compact"], place = True, PIXEL if stage.operator.pixels else "unknown"
        described["order"] = {"of": given.order.of.name, "token_n_belongs_to": place}
    elif isinstance(stage.operator, PacketSource):
        described |= _describe_packets(stage.operator)
    elif stage.operator.once_a_frame:
        if stage.operator.holds_parameters:
            described["held"] = True
        described |= {"chunk": None, "chunks_per_frame": None, "beats_per_frame": 1}
        for name, field in fields.items():
            field["default"] = graph.parameters[name].default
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
