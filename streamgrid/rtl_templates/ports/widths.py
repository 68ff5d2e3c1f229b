"""Changes the width of a stream of bytes. The bytes and their order stay as they are."""

from __future__ import annotations

import math

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, stream


def byte_stream(size: int, name: str) -> stream.Interface:
    """A stream of `size` bytes a beat. `keep` marks the lowest, and is partial only with `last`."""
    layout = data.StructLayout({"data": 8 * size, "keep": size, "last": 1})
    return stream.Signature(layout).create(path=(name,))


def resized(m: Module, source: stream.Interface, size: int) -> stream.Interface:
    """`source` in beats of `size` bytes, by way of the largest pieces that divide both sizes."""
    own = len(source.payload.keep)
    piece = math.gcd(own, size)
    pieces = _split(m, source, piece) if piece < own else source
    return gathered(m, pieces, size) if piece < size else pieces


def _split(m: Module, source: stream.Interface, size: int) -> stream.Interface:
    """Sends a piece a cycle, with no latency, up to the last piece that has a byte."""
    whole, sink = source.payload, byte_stream(size, "piece")
    count = len(whole.keep) // size
    index = Signal(range(count), name="piece_index")
    is_final = Signal(name="is_final_piece")
    pieces = (
        Cat(whole.data.word_select(n, 8 * size), whole.keep[n * size :][:size])
        for n in range(count)
    )
    more = Cat(whole.keep[size::size], 0)
    m.d.comb += [
        Cat(sink.payload.data, sink.payload.keep).eq(Array(pieces)[index]),
        is_final.eq((index == count - 1) | (whole.last & ~more.bit_select(index, 1))),
        sink.payload.last.eq(whole.last & is_final),
        sink.valid.eq(source.valid),
        source.ready.eq(sink.ready & is_final),
    ]
    with m.If(sink.valid & sink.ready):
        m.d.sync += index.eq(Mux(is_final, 0, index + 1))
    return sink


def gathered(m: Module, source: stream.Interface, size: int) -> stream.Interface:
    """Takes a beat a cycle into a register of `size` bytes, in which bytes past `last` are 0."""
    piece, sink = source.payload, byte_stream(size, "gathered")
    own = len(piece.keep)
    index = Signal(range(size // own), name="gathering_index")
    held = Signal(sink.payload.shape(), reset_less=True, name="gathering")
    m.d.comb += [source.ready.eq(~sink.valid | sink.ready), sink.payload.eq(held)]
    with m.If(sink.ready):
        m.d.sync += sink.valid.eq(0)
    with m.If(source.valid & source.ready):
        is_full = piece.last | (index == size // own - 1)
        m.d.sync += [held.last.eq(piece.last), sink.valid.eq(is_full)]
        m.d.sync += index.eq(Mux(is_full, 0, index + 1))
        for n in range(size // own):
            place = Cat(held.data.word_select(n, 8 * own), held.keep.word_select(n, own))
            with m.If(index == n):
                m.d.sync += place.eq(Cat(piece.data, piece.keep))
            if n:
                with m.Elif(index == 0):
                    m.d.sync += place.eq(0)
    return sink
