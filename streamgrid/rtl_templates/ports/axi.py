"""The pins of one AXI4-Stream port."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from amaranth import C, Signal, Value
from amaranth.lib.data import View

from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.types import VALID
from streamgrid.driver.beats import Port, RawPort, bytes_of
from streamgrid.driver.packets import COUNTER_BITS, PACKETS
from streamgrid.rtl_templates.parts.basics import elements


class AxiPort:
    """One port of the top module, whose beats are laid out as `format` says."""

    def __init__(self, format: Port, *, has_keep: bool = False) -> None:
        self.format, self.name = format, format.name
        self.is_input = self.name.startswith("s_")
        self.tdata = Signal(8 * format.beat_bytes, name=f"{self.name}_tdata")
        self.tvalid = Signal(name=f"{self.name}_tvalid")
        self.tready = Signal(name=f"{self.name}_tready")
        self.tlast = Signal(name=f"{self.name}_tlast")
        self.pins = [self.tdata, self.tvalid, self.tready, self.tlast]
        self.tkeep: Signal | None = None
        if has_keep:
            self.tkeep = Signal(format.beat_bytes, name=f"{self.name}_tkeep")
            self.pins.append(self.tkeep)
        self.transfers = self.tvalid & self.tready

    def places(self, tokens: Sequence[View]) -> Iterator[tuple[Value, Value, Value]]:
        """Gives each number of `tokens`, its bytes in `tdata`, and its token's valid bit."""
        is_raw = isinstance(self.format, RawPort)
        for lane, token in enumerate(tokens):
            data = self.tdata.word_select(lane, 8 * self.format.token_bytes)
            flag = C(1) if is_raw else data.word_select(self.format.valid_offset, 8)
            yield token[VALID], flag, token[VALID]
            for name, field in self.format.fields.items():
                for i, element in enumerate(elements(token[name])):
                    start = 8 * (self.format.offsets[name] + i * bytes_of(field))
                    yield element, data[start : start + 8 * bytes_of(field)], token[VALID]


class PacketPort(AxiPort):
    """`s_axis_packets`, with the pins by which a receiver is flushed and watched."""

    tkeep: Signal

    def __init__(self, bus_bytes: int) -> None:
        super().__init__(RawPort(f"s_axis_{PACKETS}", bus_bytes), has_keep=True)
        self.flush, self.room = (Signal(name=f"{PACKETS}_{name}") for name in ("flush", "room"))
        self.counters = {name: Signal(COUNTER_BITS, name=f"{PACKETS}_{name}") for name in Count}
        self.pins += [self.flush, self.room, *self.counters.values()]
