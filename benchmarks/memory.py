"""Each bundled pipeline's memory beside the least that its windows need.

python benchmarks/memory.py [NAME ...]

A window's least is the tokens that its reader can address at once, with the fields that it reads,
held once for all readers of one stream. Weights are left out of all three columns.
"""

import sys
import warnings
from collections import defaultdict

import streamgrid as sg
from streamgrid.dataflow.operators.kdtree import WalkTrees
from streamgrid.dataflow.operators.sort import KeySorter
from streamgrid.units import BITS_IN_KIB


def window_bits(plan):
    """The sorts inside a search are our way to answer it, and no window of the pipeline's."""
    tokens = defaultdict(int)
    for stage in plan.graph.stages.values():
        op = stage.operator
        if isinstance(op, KeySorter) and getattr(op, "widest_runs", ()):
            continue
        for read in plan.schedules[stage.name].reads.values():
            held = read.random.addresses if read.random else 0
            if isinstance(op, WalkTrees) and read.input == "trees":
                held = op.search.window.span * op.search.references.type.chunk
            if op.kind not in ("reorder", "rank_leaves"):
                for name, field in stage.needs[read.input].items():
                    key = (stage.producers[read.input], name, field.bits)
                    tokens[key] = max(tokens[key], held)
    return sum(bits * count for (_, _, bits), count in tokens.items())


def kib(plans):
    bits = (plan.memory_bits() for plan in plans)
    return sum(each["total"] - each["weights"] for each in bits) / BITS_IN_KIB


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "these weights are untrained")
    print("| pipeline | KiB | as written | its windows |\n|---|---|---|---|")
    for name in sys.argv[1:] or sg.bundled_pipelines():
        ours, written = (sg.plan(name, as_written=each).plans for each in (False, True))
        least = sum(map(window_bits, written)) / BITS_IN_KIB
        print(f"| `{name}` | {kib(ours):.1f} | {kib(written):.1f} | {least:.1f} |", flush=True)
