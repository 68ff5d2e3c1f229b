"""Tokens as the bytes of an AXI4-Stream beat, and `ports.json`, which describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.types import SLOT, XYZ, Field, Tokens
from streamgrid.errors import InputError

PORTS_FORMAT = 1
Json = str | float | Sequence["Json"] | Mapping[str, "Json"] | None


def bytes_of(field: Field) -> int:
    """Bytes of one element."""
    return (field.width + 7) // 8


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass(frozen=True)
class Port:
    """A beat is `lanes` tokens. A token is its little-endian fields, then a valid byte."""

    name: str
    fields: Mapping[str, Field]
    lanes: int

    @cached_property
    def offsets(self) -> dict[str, int]:
        sizes = [bytes_of(field) * (field.count or 1) for field in self.fields.values()]
        return {name: sum(sizes[:i]) for i, name in enumerate(self.fields)}

    @property
    def valid_offset(self) -> int:
        return sum(bytes_of(field) * (field.count or 1) for field in self.fields.values())

    @property
    def token_bytes(self) -> int:
        return _power_of_two(self.valid_offset + 1)

    @property
    def beat_bytes(self) -> int:
        return _power_of_two(self.token_bytes * self.lanes)

    def pack(self, tokens: Tokens) -> bytes:
        """The bytes of the beats that carry `tokens`, in which invalid tokens are all zero."""
        rows = np.zeros((len(tokens), self.token_bytes), np.uint8)
        for name, field in self.fields.items():
            words = np.ascontiguousarray(tokens[name], "<i8").reshape(len(tokens), -1, 1)
            data = words.view(np.uint8)[:, :, : bytes_of(field)].reshape(len(tokens), -1)
            rows[:, self.offsets[name] : self.offsets[name] + data.shape[1]] = data
        rows[:, self.valid_offset] = 1
        rows[~tokens.valid] = 0
        beats = rows.reshape(-1, self.lanes * self.token_bytes)
        return np.pad(beats, ((0, 0), (0, self.beat_bytes - beats.shape[1]))).tobytes()

    def unpack(self, data: bytes) -> Tokens:
        if len(data) % self.beat_bytes:
            raise InputError(
                f"{self.name}: {len(data)} bytes are not whole {self.beat_bytes}-byte beats."
            )
        beats = np.frombuffer(data, np.uint8).reshape(-1, self.beat_bytes)
        rows = beats[:, : self.lanes * self.token_bytes].reshape(-1, self.token_bytes)
        fields = {}
        for name, field in self.fields.items():
            size, count, start = bytes_of(field), field.count or 1, self.offsets[name]
            wide = np.zeros((len(rows), count, 8), np.uint8)
            wide[:, :, 8 - size :] = rows[:, start : start + size * count].reshape(-1, count, size)
            # Loading into the top bytes lets the shift down extend the sign.
            values = wide.view("<i8" if field.signed else "<u8")[:, :, 0] >> 8 * (8 - size)
            fields[name] = (values if field.count else values[:, 0]).astype(np.int64)
        return Tokens(rows[:, self.valid_offset] & 1 == 1, fields)


def port_of(stage: Stage) -> Port:
    """The AXI4-Stream port of a source or an output."""
    side = "m" if isinstance(stage.operator, Output) else "s"
    name = f"{side}_axis_{stage.port}"
    return Port(name, stage.fields, stage.operator.type.lanes)


def comes_once_a_frame(stage: Stage) -> bool:
    return isinstance(stage.operator, Output) and stage.operator.once_a_frame


def sent(output: Stage, tokens: Tokens) -> Tokens:
    """Those of a frame's `tokens` that leave through the port of `output`."""
    if not comes_once_a_frame(output):
        return tokens
    return tokens.take(np.arange(len(tokens) - output.operator.type.tokens, len(tokens)))


def describe_ports(graph: Graph, top: str) -> dict[str, Json]:
    """The content of `ports.json`."""
    steps = [a.resolution for a in graph.approximations.values()]
    step = float(steps[0]) if steps and not isinstance(steps[0], str) else None
    return {
        "format": PORTS_FORMAT,
        "top": top,
        "clock": "clk",
        "reset": {"name": "rst", "active": "high", "synchronous": True},
        "step": step,
        "rules": {
            "value": "raw * scale + origin; fields are little-endian, two's complement if signed",
            "origin": "chosen by the driver for each frame, as a whole number of steps per axis: "
            "raw = floor(coordinate / step) - steps, and origin = (steps + 0.5) * step",
            "frame": "tlast ends it; an empty one is one invalid beat; every source spans the same "
            "number of chunks; outputs give whole chunks, and invalid tokens are all zero",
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
        "valid_bit": 8 * port.valid_offset,
        "chunk": given.chunk,
        "chunks_per_frame": None if given.open_frames else given.chunks,
        "fields": list(fields.values()),
    }
    if isinstance(stage.operator, Output):
        if stage.operator.once_a_frame:
            described["chunks_per_frame"] = 1
        place = f"n // chunk * chunk + {SLOT}" if given.shuffled else "n"
        described["order"] = {"of": given.order.of.name, "token_n_belongs_to": place}
    elif stage.operator.once_a_frame:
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
    if unit.empty is not None:
        described["empty"] = unit.empty
    if unit.index is not None:
        described["index"] = {
            "of": unit.index.of.name,
            "token": f"(own chunk - {unit.index.before}) * {unit.index.chunk} + raw",
        }
    return described
