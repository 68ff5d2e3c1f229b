"""Counters of rows and columns, and the delay lines that undo a sensor's stagger."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Signal, Value

from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.dataflow.operators.pixels import COLUMN, DELAY, ROW, Destagger, Places
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    delayed,
    next_count,
    register,
    sram,
    strobe_after,
    wire,
)
from streamgrid.rtl_templates.site import Site, hardware


def place_counters(m: Module, lidar: Lidar, step: Value, first: int = 0) -> tuple[Signal, Signal]:
    """The row and column of pixel `first`, which move on after each cycle with `step`."""
    columns, rows = divmod(first % lidar.pixels, lidar.rows)
    row = Signal(range(max(lidar.rows, 2)), init=rows, name="row")
    column = Signal(range(lidar.columns), init=columns, name="column")
    with m.If(step):
        m.d.sync += row.eq(next_count(row, lidar.rows))
        with m.If(row == lidar.rows - 1):
            m.d.sync += column.eq(next_count(column, lidar.columns))
    return row, column


@hardware(Places)
def places(op: Places, site: Site) -> Module:
    m = Module()
    port, result = site.ports["tokens"], site.output.token
    counted = dict(zip((ROW, COLUMN), place_counters(m, op.lidar, port.strobe), strict=True))
    for name in (VALID, *site.stage.fields):
        m.d.comb += result[name].eq(counted[name] if name in counted else port.token[name])
    m.d.comb += site.output.strobe.eq(port.strobe)
    return m


@hardware(Destagger)
def destagger(op: Destagger, site: Site) -> Module:
    """A pixel is written in the cycle in which it arrives, and the delayed one read in the next.

    All rows' lines lie end to end in one ring, which turns back by one place for each column. A
    turn's first pixels of each row, which come too early, change places with the last turn's.
    """
    m = Module()
    lidar, port, result = op.lidar, site.ports["tokens"], site.output.token
    given, delay = Cat(port.token[name] for name in site.stage.fields), port.token[DELAY]
    arrives, reads, shows, leaves = (strobe_after(m, port.strobe, n) for n in range(4))
    row, column = place_counters(m, lidar, shows)

    size = lidar.delay_room + 1
    write, read = sram(m, size, len(given))
    start, place = (Signal(range(size), name=name) for name in ("start", "place"))
    ahead = wire(m, place + delay, name="ahead")
    with m.If(arrives):
        m.d.sync += place.eq(Mux(ahead >= size, ahead - size, ahead))
    with m.If(shows & (row == lidar.rows - 1)):
        back = wire(m, Mux(start == 0, size - 1, start - 1), start.shape(), "back")
        m.d.sync += [start.eq(back), place.eq(back)]
    m.d.comb += [write.en.eq(arrives), write.addr.eq(place), write.data.eq(given)]
    m.d.comb += [read.en.eq(reads), read.addr.eq(place)]

    keep, kept = sram(m, lidar.delay_room, len(given))
    early = register(m, (delay <= column) & (column < lidar.stagger), name="early")
    turn = Signal(range(lidar.delay_room + 1), name="turn")
    with m.If(keep.en):
        m.d.sync += turn.eq(turn + 1)
    with m.Elif(column > lidar.stagger):
        m.d.sync += turn.eq(0)
    m.d.comb += [kept.en.eq(reads & early), kept.addr.eq(turn)]
    m.d.comb += [keep.en.eq(leaves & delayed(m, early, 2)), keep.addr.eq(turn)]
    m.d.comb += keep.data.eq(delayed(m, read.data))

    lined_up = register(m, Mux(delayed(m, early), kept.data, read.data), name="lined_up")
    m.d.comb += [Cat(result[name] for name in site.stage.fields).eq(lined_up), result[VALID].eq(1)]
    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    return m
