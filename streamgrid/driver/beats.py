"""Tokens as the bytes of an AXI4-Stream beat, and `ports.json`, which describes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamgrid.dataflow.graph import Graph, Stage, has_pixels, is_compact, is_held
from streamgrid.dataflow.operators.floats import FloatSource
from streamgrid.dataflow.operators.output import PIXEL, Output
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.types import SLOT, Field, Tokens
from streamgrid.driver.packets import PACKETS
from streamgrid.errors import InputError


def bytes_of(field: Field) -> int:
    """Bytes of one element."""
    return (field.width + 7) // 8


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass(frozen=True)
class Port:
    """A beat is `lanes` tokens. A token is its little-endian fields, then a valid byte.

    An invalid token is all zero, but for its last field if that is `kept`.
    """

    name: str
    fields: Mapping[str, Field]
    lanes: int
    kept: str | None = None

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
        """The bytes of the beats that carry `tokens`."""
        rows = self._rows(tokens)
        beats = rows.reshape(-1, self.lanes * self.token_bytes)
        return np.pad(beats, ((0, 0), (0, self.beat_bytes - beats.shape[1]))).tobytes()

    def _rows(self, tokens: Tokens) -> np.ndarray:
        rows = np.zeros((len(tokens), self.token_bytes), np.uint8)
        for name, field in self.fields.items():
            words = np.ascontiguousarray(tokens[name], "<i8").reshape(len(tokens), -1, 1)
            data = words.view(np.uint8)[:, :, : bytes_of(field)].reshape(len(tokens), -1)
            rows[:, self.offsets[name] : self.offsets[name] + data.shape[1]] = data
        return self._flagged(rows, tokens.valid)

    def _flagged(self, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
        rows[:, self.valid_offset] = valid
        rows[~valid, : self.offsets[self.kept] if self.kept else None] = 0
        return rows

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


class RawPort(Port):
    """A token is `size` bytes as something else laid them out, with fields at `offsets`.

    It has no valid byte. An empty token is all ones, which as floats is NaN.
    """

    def __init__(
        self,
        name: str,
        size: int,
        fields: Mapping[str, Field] | None = None,
        offsets: Mapping[str, int] | None = None,
        lanes: int = 1,
    ) -> None:
        super().__init__(name, fields or {}, lanes)
        vars(self).update(size=size, offsets=dict(offsets or {}))

    size: int

    @property
    def token_bytes(self) -> int:
        return self.size

    @property
    def beat_bytes(self) -> int:
        return self.size * self.lanes

    def _flagged(self, rows: np.ndarray, valid: np.ndarray) -> np.ndarray:
        rows[~valid] = 255
        return rows


def port_of(stage: Stage) -> Port:
    """The AXI4-Stream port of a source or an output."""
    side = "m" if isinstance(stage.operator, Output) else "s"
    name = f"{side}_axis_{stage.port}"
    operator, given = stage.operator, stage.operator.type
    if isinstance(operator, PacketSource):
        return RawPort(f"s_axis_{PACKETS}", operator.lidar.layout.bus_bytes)
    if isinstance(operator, FloatSource):
        offsets = {field: 4 * word for field, word in operator.places.items()}
        return RawPort(name, 4 * operator.words, stage.fields, offsets, given.lanes)
    if not is_compact(stage):
        return Port(name, stage.fields, given.lanes)
    fields = {field: format for field, format in stage.fields.items() if field != SLOT}
    if not has_pixels(stage):
        return Port(name, fields, 1)
    pixel = Field(0, 2**32 - 1 if given.open_frames else given.tokens)
    return Port(name, {**fields, PIXEL: pixel}, 1, kept=PIXEL)


def in_memory(stage: Stage) -> bool:
    """Whether a port's beats cost DRAM. Packets come on a wire, and held parameters only once."""
    operator = stage.operator
    return not (isinstance(operator, PacketSource) or operator.on_chip or is_held(stage))


def comes_once_a_frame(stage: Stage) -> bool:
    return isinstance(stage.operator, Output) and stage.operator.once_a_frame


def sent(output: Stage, tokens: Tokens) -> Tokens:
    """Those of a frame's `tokens` that leave through the port of `output`."""
    given = output.operator.type
    if comes_once_a_frame(output):
        tokens = tokens.take(np.arange(len(tokens) - given.tokens, len(tokens)))
    if not is_compact(output):
        return tokens
    valid = np.flatnonzero(tokens.valid)
    pixels = valid - valid % given.chunk + tokens[SLOT][valid] if given.shuffled else valid
    fields = tokens.take(np.append(valid, 0)).fields
    fields |= {PIXEL: np.append(pixels, len(valid))} if has_pixels(output) else {}
    return Tokens(np.arange(len(valid) + 1) < len(valid), fields).only(port_of(output).fields)


def all_sent(graph: Graph, outputs: Mapping[str, Tokens]) -> dict[str, Tokens]:
    return {stage.name: sent(stage, outputs[stage.name]) for stage in graph.outputs}
