"""Builds a planned buffer between a stage's output and its readers' ports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import C, Cat, Module, Value

from streamgrid.dataflow.buffers import Buffer
from streamgrid.dataflow.plan import Plan
from streamgrid.rtl_templates.gearbox import Gearbox
from streamgrid.rtl_templates.line_buffer import Chain, Window
from streamgrid.rtl_templates.sequencer import strobe_at
from streamgrid.rtl_templates.site import Link, ReadPort


@dataclass(frozen=True)
class BufferProbes:
    """What a monitor watches: when each edge lets tokens go, and every access to a memory."""

    frees: Sequence[Any]
    reads: Sequence[Any]
    writes: Sequence[Any]


def build_buffer(
    m: Module, plan: Plan, buffer: Buffer, written: Link, ports: Sequence[ReadPort]
) -> BufferProbes:
    """`ports` are those of `buffer.edges`."""

    def word_of(link: Link) -> Value:
        return Cat(token[name] for token in link.lanes for name in buffer.fields)

    edge, port = buffer.edges[0], ports[0]
    cell = math.gcd(len(written.lanes), len(port.lanes))
    depth, width = plan.depths[buffer.name] // cell, buffer.width * cell
    random, frees = edge.read.random, [port.asking for port in ports]
    if random:
        frees = [strobe_at(m, random.done.delayed(plan.starts[edge.reader]))]
    if depth == 0:
        # Only a forced depth is this small, and the monitor will say so.
        return BufferProbes(frees, [C(0)], [C(0)])

    store: Any
    if random:
        store = Window(depth, width, random.block, random.before, random.addresses)
        m.d.comb += [store.address.eq(port.address), store.advance.eq(frees[0])]
    elif len(written.lanes) != len(port.lanes):
        store = Gearbox(depth, width, len(written.lanes) // cell, len(port.lanes) // cell)
    else:
        readers = sorted(
            zip(buffer.edges, ports, strict=True),
            key=lambda reader: plan.lag(reader[0]) + reader[0].read.last.at(0),
        )
        needed = [e.depth(plan.lag(e)) // cell for e, _ in readers]
        store = Chain([depth if tap == needed[-1] else min(tap, depth) for tap in needed], width)
        ports = [port for _, port in readers]
    m.submodules.store = store
    m.d.comb += [store.write.eq(written.strobe), store.written.eq(word_of(written))]
    if not isinstance(store, Chain):
        m.d.comb += [store.read.eq(port.asking), word_of(port).eq(store.word)]
        return BufferProbes(frees, [store.read], [store.write])
    for i, port in enumerate(ports):
        m.d.comb += [store.read[i].eq(port.asking), word_of(port).eq(store.word[i])]
    rings = store.rings.values()
    return BufferProbes(frees, [ring.read for ring in rings], [ring.write for ring in rings])
