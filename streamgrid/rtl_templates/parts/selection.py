"""The least few of many keys that come several a cycle, with no loop longer than a comparator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import repeat

from amaranth import C, Module, Mux, Signal, Value

from streamgrid.dataflow.operators.selection import Comparators
from streamgrid.rtl_templates.parts.basics import taken, wire

_ALWAYS = repeat(C(1))


def selected(
    m: Module,
    keys: Sequence[Value],
    network: Sequence[Comparators],
    count: int,
    present: Iterable[Value] = _ALWAYS,
) -> list[Value]:
    """The least `count` of `keys` in order, a cycle later for each level of `network`.

    Each of `present` says whether any key is at that level, which otherwise does not load.
    """
    wires = dict(enumerate(keys))
    for level, loads in zip(network, present, strict=False):
        for low, high in level.pairs:
            swaps = wire(m, wires[high] < wires[low], name="swaps")
            pair = wires[low], wires[high]
            wires[low], wires[high] = Mux(swaps, pair[1], pair[0]), Mux(swaps, *pair)
        wires = {
            place: taken(m, loads, wires[place], name="sorted") for place in sorted(level.kept)
        }
    return [wires[place] for place in range(min(count, len(keys)))]


def least_of_batches(
    m: Module, batch: Sequence[Value], lasts: Sequence[Value], present: Iterable[Value] = _ALWAYS
) -> list[Signal]:
    """A register for each of `lasts`, which together get the least keys of a run of sorted batches.

    Each stage keeps the least key that it has seen, and passes the others on a cycle later. So
    `lasts[i]` must be set `i` cycles after the run's last batch, and register `i` follows a cycle
    after that. All ones is no key. Each of `present` says whether a batch is at that stage.
    """
    width, lanes, results = len(batch[0]), len(batch), []
    for stage, (last, loads) in enumerate(zip(lasts, present, strict=False)):
        held = Signal(width, init=2**width - 1, name="held")
        result = Signal(width, name="least", reset_less=True)
        before = [*(wire(m, key < held, name="before") for key in batch), C(0)]
        least = wire(m, Mux(before[0] & loads, batch[0], held), name="least")
        with m.If(loads):
            m.d.sync += held.eq(least)
        with m.If(last):
            m.d.sync += [result.eq(least), held.eq(-1)]
        results.append(result)
        keys = [*batch, held]
        batch = [
            taken(
                m,
                loads,
                Mux(before[i + 1], keys[i + 1], Mux(before[i], held, keys[i])),
                name="passed",
            )
            for i in range(min(lanes, len(lasts) - stage - 1))
        ]
    return results
