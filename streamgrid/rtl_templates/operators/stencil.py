"""A stencil's window: a shift register behind each row's read port."""

from __future__ import annotations

from dataclasses import dataclass

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.stencil import Tap, Taps
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.parts.basics import counter, next_count, strobe_after, wire
from streamgrid.rtl_templates.site import Site, hardware


@dataclass(frozen=True)
class _Word:
    """Tokens, the number of their frame modulo a power of two, and their place in the row."""

    tokens: data.View
    valid: Value
    frame: Value
    column: Value


@hardware(Taps)
def window_taps(op: Taps, site: Site) -> Module:
    m = Module()
    lanes = op.type.lanes
    rows = {down: _row(m, op, site, f"row{i}") for i, down in enumerate(op.downs)}
    centre = rows[0][0]

    def is_there(tap: Tap, word: int, lane: int) -> Value:
        held = rows[tap.down][word]
        there = held.valid[lane] & (held.frame == centre.frame)
        if op.width is not None and word:
            there &= (
                centre.column >= -word if word < 0 else centre.column < op.width // lanes - word
            )
        return there

    for own, result in enumerate(site.output.lanes):
        m.d.comb += result[VALID].eq(centre.valid[own])
        for name in site.stage.fields:
            tap, field = op.origins[name]
            word, lane = divmod(own + tap.right, lanes)
            held = rows[tap.down][word].tokens[lane]
            m.d.comb += result[name].eq(is_there(tap, word, lane) if field is None else held[field])
    arrives = site.strobe(m, site.schedule.write.delayed(-1))
    m.d.comb += site.output.strobe.eq(strobe_after(m, arrives))
    return m


def _row(m: Module, op: Taps, site: Site, name: str) -> dict[int, _Word]:
    """The last words from port `name`, by their offset from the centre."""
    port, lanes = site.ports[name], op.type.lanes
    begins = port.strobe & (counter(m, port.strobe, op.type.tokens // lanes, "word") == 0)
    if op.type.open_frames:
        cycle = site.start + site.schedule.reads[name].first.at(0) + 1
        begins &= site.marks.is_last(m, cycle, [-1])[0]
    begins = wire(m, begins, name="frame_begins")
    # No two frames that the window can reach at once have the same number.
    frames = abs(op.distance(op.taps[0])) // op.type.tokens + 2
    row_words = (op.width or lanes) // lanes

    def registers() -> _Word:
        tokens = Signal.like(port.word, reset_less=True)
        return _Word(tokens, Signal(lanes), Signal(range(frames)), Signal(range(row_words + 1)))

    words = {offset: registers() for offset in reversed(op.words)}
    newest = words[op.words[-1]]
    entering = _Word(
        port.word,
        Cat(token[VALID] for token in port.lanes),
        newest.frame + begins,
        Mux(begins, C(0), next_count(newest.column, row_words)),
    )
    with m.If(port.strobe):
        for word in words.values():
            m.d.sync += [old.eq(vars(entering)[part]) for part, old in vars(word).items()]
            entering = word
    return words
