"""Values that may be absent, and the first of several that is there."""

from __future__ import annotations

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.tracing.expressions import balanced


def maybe(m: Module, exists: Value, value: Value) -> data.View:
    """A struct of `exists` and `value`."""
    pair = Signal(data.StructLayout({"exists": 1, "value": len(value)}), name="maybe")
    m.d.comb += [pair.exists.eq(exists), pair.value.eq(value)]
    return pair


def first_of(m: Module, choices: Sequence[data.View]) -> data.View:
    """The first of the `maybe` values that exists, through a tree of the least depth."""
    return balanced(
        lambda a, b: maybe(m, a.exists | b.exists, Mux(a.exists, a.value, b.value)), choices
    )
