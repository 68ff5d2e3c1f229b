"""The `s_axis_weights` port, which fills the memories of loaded layers and tables after a reset."""

from __future__ import annotations

from amaranth import C, Cat, Module, Signal, Value

from streamgrid.dataflow.graph import Graph, identifier
from streamgrid.dataflow.table import Table
from streamgrid.driver.weight_image import BEAT_BYTES, WEIGHTS_PORT, beats_per_word, loaded_tables
from streamgrid.rtl_templates.parts.basics import register, wire
from streamgrid.rtl_templates.parts.memories import Access
from streamgrid.rtl_templates.ports.axi import AxiPort

_BEAT_BITS = 8 * BEAT_BYTES


class WeightPort:
    """Takes the image at a beat a cycle, in `ungated`, while the core waits for `loaded`.

    Beats gather in one register that all memories share. With nothing to load it builds nothing.
    After a `restart` it takes the image again.
    """

    def __init__(self, ungated: Module, graph: Graph) -> None:
        self.axi: AxiPort | None = None
        self.loaded: Value = C(1)
        self.restart = Signal(name="table_restart")
        self.writes: dict[tuple[str, str], Access] = {}
        if tables := loaded_tables(graph):
            self._load(ungated, tables)

    def _load(self, m: Module, tables: list[tuple[str, Table]]) -> None:
        self.axi = axi = AxiPort(WEIGHTS_PORT)
        sizes = [beats_per_word(table) for _, table in tables]
        beat = Signal(range(max(sizes) + 1))
        word = Signal(range(max(table.depth for _, table in tables) + 1))
        filling = Signal(len(tables) + 1, init=1)
        gathered = Signal(max(sizes) * _BEAT_BITS, reset_less=True, name="table_word")
        self.loaded = filling[-1]
        m.d.comb += axi.tready.eq(~self.loaded)
        taking, address = wire(m, axi.transfers), register(m, word, name="table_address")
        with m.If(taking):
            m.d.sync += [gathered.eq(Cat(gathered[_BEAT_BITS:], axi.tdata)), beat.eq(beat + 1)]
        for i, ((stage, table), size) in enumerate(zip(tables, sizes, strict=True)):
            complete = wire(m, taking & filling[i] & (beat == size - 1))
            with m.If(complete):
                m.d.sync += [beat.eq(0), word.eq(word + 1)]
                with m.If(word == table.depth - 1):
                    m.d.sync += [word.eq(0), filling.eq(2 << i)]
            data = gathered[-size * _BEAT_BITS :]
            writes = Signal(name=f"{identifier(stage)}_{identifier(table.name)}_writes")
            m.d.sync += writes.eq(complete)
            self.writes[stage, table.name] = Access(writes, address, data)
        with m.If(self.restart):
            m.d.sync += [beat.eq(0), word.eq(0), filling.eq(1)]
