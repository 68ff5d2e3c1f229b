"""Carries a stream or a level from one clock to another, with no initial value and no memory."""

from __future__ import annotations

from dataclasses import dataclass

from amaranth import Array, Cat, Module, Signal, Value
from amaranth.lib import stream

CORE, BUS = "sync", "bus"
# A slot is free again some six cycles after it is written, so this many keep the full rate.
FULL_RATE_DEPTH = 8


@dataclass(frozen=True)
class Crossed:
    """`is_empty`, on the writer's clock, says that the reader has taken every beat."""

    sink: stream.Interface
    is_empty: Value


def synchronised(m: Module, level: Value, domain: str, name: str) -> Signal:
    """`level` two cycles of `domain` later. It must be a register whose bits change singly."""
    for stage in ("caught", "settled"):
        flop = Signal(len(level), name=f"{name}_{stage}", attrs={"ASYNC_REG": "TRUE"})
        m.d[domain] += flop.eq(level)
        level = flop
    return flop


def crossed(
    m: Module, source: stream.Interface, writer: str, name: str, depth: int = FULL_RATE_DEPTH
) -> Crossed:
    """A FIFO of `depth` registers, a power of two, from the domain `writer` to the other one."""
    reader, sink = BUS if writer == CORE else CORE, source.signature.create(path=(name,))
    tail, written = _pointer(m, source.valid & source.ready, depth, writer, f"{name}_tail")
    head, read = _pointer(m, sink.valid & sink.ready, depth, reader, f"{name}_head")
    seen_written = synchronised(m, written, reader, f"{name}_tail")
    seen_read = synchronised(m, read, writer, f"{name}_head")
    payload = Value.cast(source.payload)
    slots = [Signal(len(payload), reset_less=True, name=f"{name}_slot{n}") for n in range(depth)]
    for n, slot in enumerate(slots):
        with m.If(source.valid & source.ready & (tail == n)):
            m.d[writer] += slot.eq(payload)
    m.d.comb += [
        # In Gray code, a pointer that is a whole lap ahead differs in its two top bits.
        source.ready.eq(written != Cat(seen_read[:-2], ~seen_read[-2:])),
        sink.valid.eq(read != seen_written),
        sink.payload.eq(Array(slots)[head]),
    ]
    return Crossed(sink, written == seen_read)


def _pointer(m: Module, step: Value, depth: int, domain: str, name: str) -> tuple[Value, Signal]:
    """Counts each `step`. Gives the slot, and the count over two laps in Gray code."""
    count = Signal(range(2 * depth), name=name)
    gray = Signal.like(count, name=f"{name}_gray")
    following = Signal.like(count, name=f"{name}_next")
    m.d.comb += following.eq(count + 1)
    with m.If(step):
        m.d[domain] += [count.eq(following), gray.eq(following ^ following[1:])]
    return count[:-1], gray
