"""Memories of weights: preset, or filled through `s_axis_weights` after a reset."""

from __future__ import annotations

from typing import Any

from amaranth import C, Cat, ClockDomain, ClockSignal, Module, Signal
from amaranth.lib import memory

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.tiling import Table
from streamgrid.dataflow.weights import BEAT_BYTES, WEIGHTS_PORT, beats_per_word, loaded_tables
from streamgrid.rtl_templates.parts import delayed, strobe_after, wire

_BEAT_BITS = 8 * BEAT_BYTES


class WeightPort:
    """Takes the image at a beat a cycle, in `free`, which runs while the core waits for `loaded`.

    Beats gather in one register that all memories share. With nothing to load it builds nothing.
    """

    def __init__(self, free: Module, graph: Graph) -> None:
        self.pins: list[Signal] = []
        self.loaded: Any = C(1)
        self._writes: dict[tuple[str, str], tuple[Any, Any, Any]] = {}
        if tables := loaded_tables(graph):
            self._load(free, tables)

    def _load(self, m: Module, tables: list[tuple[str, Table]]) -> None:
        name = WEIGHTS_PORT.name
        tdata = Signal(_BEAT_BITS, name=f"{name}_tdata")
        tvalid, tlast = Signal(name=f"{name}_tvalid"), Signal(name=f"{name}_tlast")
        tready = Signal(name=f"{name}_tready")
        self.pins = [tdata, tvalid, tready, tlast]

        sizes = [beats_per_word(table) for _, table in tables]
        beat = Signal(range(max(sizes) + 1))
        word = Signal(range(max(table.depth for _, table in tables) + 1))
        filling = Signal(len(tables) + 1, init=1)
        gathered = Signal(max(sizes) * _BEAT_BITS, reset_less=True)
        self.loaded = filling[-1]
        m.d.comb += tready.eq(~self.loaded)
        taking, address = wire(m, tvalid & tready), delayed(m, word)
        with m.If(taking):
            m.d.sync += [gathered.eq(Cat(gathered[_BEAT_BITS:], tdata)), beat.eq(beat + 1)]
        for i, ((stage, table), size) in enumerate(zip(tables, sizes, strict=True)):
            complete = wire(m, taking & filling[i] & (beat == size - 1))
            with m.If(complete):
                m.d.sync += [beat.eq(0), word.eq(word + 1)]
                with m.If(word == table.depth - 1):
                    m.d.sync += [word.eq(0), filling.eq(2 << i)]
            data = gathered[-size * _BEAT_BITS :]
            self._writes[stage, table.name] = strobe_after(m, complete), address, data

    def memory(self, m: Module, stage: str, table: Table) -> Any:
        """The synchronous read port of a new memory that holds `table`."""
        loading = self._writes.get((stage, table.name))
        init = [] if loading else [int.from_bytes(word.tobytes(), "little") for word in table.words]
        cells = memory.Memory(
            shape=table.width, depth=table.depth, init=init, attrs={"nomem2reg": 1}
        )
        m.submodules[table.name] = holder = Module()
        holder.submodules.cells = cells
        if loading:
            # The same clock under another name, which the core's enable does not stop.
            holder.domains.load = load = ClockDomain(reset_less=True, local=True)
            write = cells.write_port(domain="load")
            holder.d.comb += load.clk.eq(ClockSignal())
            holder.d.comb += [
                pin.eq(value)
                for pin, value in zip((write.en, write.addr, write.data), loading, strict=True)
            ]
        return cells.read_port()
