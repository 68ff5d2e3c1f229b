"""The logic of an expression: its operations, and the registers in which their results wait."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from streamgrid.dataflow.logic import Logic, total
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Call, Constant, Node
from streamgrid.dataflow.tracing.timetable import SHARED_LATENCY, Timetable


def expression_logic(
    timetable: Timetable, results: Iterable[Node], depth: int
) -> tuple[Logic, Logic]:
    """What is built to give `results` in cycle `depth`, and what works for each token."""
    interval, shared = timetable.interval, {node for unit in timetable.shared for node in unit}
    registers = Logic(gated_bits=_register_bits(timetable, results, depth, shared))
    built, working = [registers], [registers]
    for node in (node for node in timetable.starts if node not in shared):
        logic, steps = node.logic(), node.latency - 1
        if isinstance(node, Call) and steps > 1 and interval > 1:
            logic += Logic(select_bits=logic.gated_bits)
            built.append(logic * (math.ceil(steps / interval) / steps))
        else:
            built.append(logic)
        working.append(logic)
    for products in timetable.shared:
        widths = [sorted(arg.width for arg in node.args) for node in products]
        a, b = map(max, zip(*widths, strict=True))
        unit = Logic(2 * (a + b), multiply_bit_pairs=a * b)
        choices = Logic(select_bits=len(products) * (a + b))
        built.append(unit + choices)
        working.append((unit * len(products) + choices).in_turns())
    # The valid bit goes along.
    valid = Logic(gated_bits=depth // interval)
    return total([*built, valid]), total([*working, valid])


def _register_bits(
    timetable: Timetable, results: Iterable[Node], depth: int, shared: set[Node]
) -> int:
    """Each bit of a result is held until its last use, in one register for each interval."""
    uses: dict[Node, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for node in map(timetable.built.__getitem__, results):
        uses[node][depth] |= 2**node.width - 1
    bits, interval = 0, timetable.interval
    for node, start in reversed(list(timetable.starts.items())):
        if isinstance(node, Call) and not node.latency:
            # Wiring shares the registers of its argument.
            given, left = node.args[0], node.args[1].low * (node.operation is nodes.shifted)
            for cycle, mask in uses[node].items():
                uses[given][cycle] |= (mask >> left if left > 0 else mask << -left) % 2**given.width
            continue
        for arg in node.args:
            uses[arg][start] |= 2**arg.width - 1
        if isinstance(node, Constant):
            continue
        # A shared multiplier has the register of its product, and shows that for one cycle.
        own = node.latency > 0 and node not in shared
        until = start + (SHARED_LATENCY if node in shared else node.latency + interval - 1)
        counted = 0
        for cycle, mask in sorted(uses[node].items(), reverse=True):
            waits = max(math.ceil((cycle - until) / interval), 0)
            bits += (mask & ~counted).bit_count() * (own + waits)
            counted |= mask
    return bits
