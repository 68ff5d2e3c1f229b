"""Hands ellipses to the blending lanes, holds the design while they work, and sends the tile."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.cloud.windows import Window
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.blend import BACKGROUND, FIRST_FLUSH, OVERTIME, Blend
from streamgrid.dataflow.operators.blend_formats import COLOR_FRACTION, TABLES, table_width
from streamgrid.dataflow.table import Table
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import (
    counter,
    register,
    shape_of,
    strobe_after,
    taken,
    wire,
)
from streamgrid.rtl_templates.parts.blending_lane import TO_SLOPE, BlendingLane
from streamgrid.rtl_templates.parts.weight_memory import word_at
from streamgrid.rtl_templates.site import Site, hardware


def _look_up(site: Site, m: Module, name: str, read: Value, address: Value) -> Value:
    table = Table.packed(name, len(TABLES[name]), [(TABLES[name], table_width(name))])
    return word_at(m, site, name, table, read, address)


@hardware(Blend)
def blend_tile(op: Blend, site: Site) -> Module:
    """The hold's own cycles follow the last busy cycle, and no strobe here comes in the next."""
    m, own_time = Module(), replace(site, enable=site.hold.enable)
    own_time.weights = site.weights

    def cycles(first: int, count: int = 1) -> Signal:
        return site.strobe(m, Timing(site.period, ((count, 1),), first))

    # From a period's second cycle on, this says whether the period opens a frame.
    opens = wire(m, ~site.window_members(m, Window(before=1), Timing(site.period))[0], name="opens")
    waits = strobe_after(m, cycles(1, FIRST_FLUSH + op.words - 2) & opens)
    flushes = cycles(FIRST_FLUSH - 1, op.words)
    clears = strobe_after(m, flushes & opens)
    cleared, reset = counter(m, clears, op.words, "cleared"), cycles(op.busy_cycles() + 1)
    background = [site.ports[PARAMS].token[channel.key] for channel in BACKGROUND]
    # Half a level more makes the final floor a rounding.
    initial = Cat(Cat(C(2 ** (COLOR_FRACTION - 1), COLOR_FRACTION), c, C(0, 1)) for c in background)

    port, is_late = site.ports["ellipses"], Signal(name="is_late")
    begins = wire(m, cycles(1) & opens, name="begins")
    arrives = wire(m, port.strobe & port.token[VALID] & (~is_late | begins), name="arrives")
    ellipse = data.StructLayout({n: shape_of(f) for n, f in op.formats.items()})
    given = Signal(ellipse, name="given")
    for name, field in op.formats.items():
        numbers = range(field.count) if field.count else ()
        m.d.comb += [given[name][i].eq(port.token[name][i]) for i in numbers]
        m.d.comb += [] if numbers else given[name].eq(port.token[name])

    lanes = [BlendingLane(op, partial(_look_up, own_time)) for _ in range(op.lanes)]
    for number, lane in enumerate(lanes):
        site.hold.logic.submodules[f"lane{number}"] = lane
        _hand_over(m, op, number, lane, arrives, given, background)
        m.d.comb += [lane.waits.eq(waits), lane.reset.eq(reset), lane.clear.eq(clears)]
        m.d.comb += [lane.cleared.eq(cleared), lane.background.eq(initial)]
    busy = Cat(lane.busy for lane in lanes).any()
    _hold(site, busy, begins, cycles(op.busy_cycles() - 2), is_late)

    m.d.comb += site.output.strobe.eq(site.strobe(m, site.schedule.write))
    valid = strobe_after(m, clears, 2)
    drawn = _drawn(m, op, begins, arrives) if "drawn" in site.stage.fields else None
    for number, token in enumerate(site.output.lanes):
        m.d.comb += token[VALID].eq(valid)
        if "color" in site.stage.fields:
            sums = lanes[number % op.lanes].pixels[number // op.lanes]
            levels = Cat(s[COLOR_FRACTION:-1] | s[-1].replicate(8) for s in sums)
            m.d.comb += token.color.eq(register(m, levels, name="levels"))
        if drawn is not None:
            m.d.comb += token.drawn.eq(drawn)
    return m


def _hand_over(
    m: Module,
    op: Blend,
    number: int,
    lane: BlendingLane,
    arrives: Value,
    given: data.View,
    background: list[Value],
) -> None:
    """Pushes an ellipse that has a column in the lane, as seen from the first of those."""
    low, own = op.lanes.bit_length() - 1, Signal(lane.ellipse.shape(), name="own")
    left = wire(m, given.left[low:] + (given.left[:low] > number), name="left")
    right = wire(m, given.right[low:] - (given.right[:low] < number), name="right")
    lead = wire(m, (number - given.left[:low])[:low], name="lead")
    changed: dict[str, Value] = {"left": left, "right": right}
    for name in "uv":
        slope = given[f"{name}_by_x"]
        # Adders, since an FPGA would spend a whole multiplier on these few bits.
        ahead = sum((Mux(lead[bit], slope.shift_left(bit), 0) for bit in range(low)), C(0))
        changed[name] = given[name] + ahead.shift_right(TO_SLOPE)
    m.d.comb += [own[n].eq(changed.get(n, given[n])) for n in op.formats if n != "color"]
    m.d.comb += [own.color[i].eq(given.color[i] - behind) for i, behind in enumerate(background)]
    m.d.comb += lane.ellipse.eq(taken(m, arrives, own.as_value(), name="pushed"))
    m.d.comb += lane.push.eq(strobe_after(m, arrives & (left <= right)))


def _hold(site: Site, busy: Value, begins: Value, closes: Value, is_late: Signal) -> None:
    """Holds from the cycle after `closes` while a lane is `busy`, and overtime is left."""
    m, request = site.hold.logic, site.hold.request
    overtime = site.ports[PARAMS].token[OVERTIME.key]
    left = Signal.like(overtime, name="overtime")
    is_last = Signal(name="is_last")
    runs_out = wire(m, request & is_last, name="runs_out")
    m.d.sync += request.eq((closes | request) & busy & ~runs_out)
    with m.If(begins):
        m.d.sync += [left.eq(overtime), is_last.eq(overtime[1:] == 0), is_late.eq(0)]
    with m.Elif(request):
        m.d.sync += [left.eq(left - 1), is_last.eq(left == 2), is_late.eq(is_last)]


def _drawn(m: Module, op: Blend, begins: Value, arrives: Value) -> Signal:
    """The ellipses that the frame before took in time."""
    count, total = (Signal(op.type.fields["drawn"].width, name=n) for n in ("count", "drawn"))
    m.d.sync += count.eq(Mux(begins, 0, count) + arrives)
    with m.If(begins):
        m.d.sync += total.eq(count)
    return total
