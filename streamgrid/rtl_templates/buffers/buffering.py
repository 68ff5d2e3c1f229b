"""Builds a planned buffer between a stage's output and its readers' ports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from amaranth import C, Cat, Module, Value
from amaranth.lib import wiring

from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.buffers.banks import SharedRing, SharedWindow, WideWindowBuffer
from streamgrid.rtl_templates.buffers.gearbox import Gearbox
from streamgrid.rtl_templates.buffers.line_buffer import Chain, WindowBuffer
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.site import Link, ReadPort


@dataclass(frozen=True)
class BufferProbes:
    """What a monitor watches: when each edge lets tokens go, and every access to a memory."""

    frees: Sequence[Value]
    reads: Sequence[Value]
    writes: Sequence[Value]


def build_buffer(
    m: Module, plan: Plan, buffer: Buffer, written: Link, ports: Sequence[ReadPort]
) -> BufferProbes:
    """Builds `buffer` in `m`, between its writer's link and a port for each of its edges."""

    def word_of(link: Link) -> Value:
        return Cat(token[name] for token in link.lanes for name in buffer.fields)

    edge, port = buffer.edges[0], ports[0]
    random, accesses = edge.read.random, [each.read.random for each in buffer.edges]
    frees = [
        strobe_at(m, access.done.delayed(plan.starts[each.reader])) if access else port.asking
        for each, access, port in zip(buffer.edges, accesses, ports, strict=True)
    ]
    lanes, cell = (len(written.lanes), len(port.lanes)), buffer.word
    depth, width = plan.depths[buffer.name] // cell, buffer.width * cell
    if plan.graph.stages[buffer.writer].operator.declared:
        m.d.comb += [token[VALID].eq(1) for each in ports for token in each.lanes]
    if depth == 0:
        # Only a forced depth is this small, and the monitor will say so.
        return BufferProbes(frees, [C(0)], [C(0)])

    store: wiring.Component
    if buffer.banks:
        # To read in order is to read a window of one token.
        windows = [(a.block, a.before, a.addresses) if a else (1, 0, 1) for a in accesses]
        store = SharedWindow(depth, width, buffer.banks, windows)
        for i, each in enumerate(ports):
            m.d.comb += [store.address[i].eq(each.address), store.advance[i].eq(frees[i])]
    elif random:
        shape = depth, width, random.block, random.before, random.addresses
        store = WindowBuffer(*shape) if lanes == (1, 1) else WideWindowBuffer(*shape, lanes)
        m.d.comb += [store.address.eq(port.address), store.advance.eq(frees[0])]
    elif lanes[0] != lanes[1]:
        store = Gearbox(depth, width, lanes[0] // cell, lanes[1] // cell)
    elif len(ports) > 1 and not buffer.is_chain:
        timings = [e.read.last.delayed(plan.starts[e.reader]) for e in buffer.edges]
        store = SharedRing(depth, width, len(ports), _distances(timings))
    else:
        taps = plan.taps(buffer)
        store = Chain([tap // cell for tap in taps.values()], width)
        ports = [ports[buffer.edges.index(edge)] for edge in taps]
    m.submodules.store = store
    m.d.comb += [store.write.eq(written.strobe), store.written.eq(word_of(written))]
    if not isinstance(store, Chain | SharedRing | SharedWindow):
        m.d.comb += [store.read.eq(port.asking), word_of(port).eq(store.word)]
        return BufferProbes(frees, [store.read], [store.write])
    for i, port in enumerate(ports):
        m.d.comb += [store.read[i].eq(port.asking), word_of(port).eq(store.word[i])]
    if not isinstance(store, Chain):
        return BufferProbes(frees, [port.asking for port in ports], [store.write])
    rings = store.rings.values()
    return BufferProbes(frees, [ring.read for ring in rings], [ring.write for ring in rings])


def _distances(readers: Sequence[Timing]) -> set[int]:
    """Finds how many words apart any two `readers` of one cadence are, when both read.

    That stays the same until one of them starts a new run, so only those cycles are tried.
    """
    distances = set()
    for one, other in permutations(readers, 2):
        run = one.lanes * (one.word_loops[-1][0] if one.word_loops else 1)
        for token in range(-one.shift, one.tokens - one.shift, run):
            beside = other.moved_before(one.at(token))
            if other.at(beside) == one.at(token):
                distances.add((token - beside) // one.lanes)
    return distances
