"""Small pieces that most components use: token layouts, registers, counters and memories."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth import Array, Module, Mux, Shape, Signal, Value
from amaranth.lib import data, memory

from streamgrid.dataflow.types import VALID, Field


def shape_of(field: Field) -> Any:
    element = Shape(field.width, field.signed)
    return element if field.count is None else data.ArrayLayout(element, field.count)


def token_layout(fields: Mapping[str, Field]) -> data.StructLayout:
    return data.StructLayout({VALID: 1, **{name: shape_of(f) for name, f in fields.items()}})


def elements(value: Any) -> list[Any]:
    """The numbers of a field, be it one or a vector."""
    return [value[i] for i in range(len(value))] if isinstance(value, data.View) else [value]


def wire(m: Module, value: Any, shape: Any = None, name: str = "wire") -> Any:
    """Names `value`, so that using it twice does not copy its logic."""
    signal = Signal(value.shape() if shape is None else shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def register(m: Module, value: Any, shape: Any = None, name: str = "register") -> Any:
    """`value` one cycle later. It has no reset, so it suits data but not control."""
    signal = Signal(value.shape() if shape is None else shape, name=name, reset_less=True)
    m.d.sync += signal.eq(value)
    return signal


def delayed(m: Module, value: Any, cycles: int = 1) -> Any:
    """Data `cycles` later."""
    for _ in range(cycles):
        value = register(m, value, name="delayed")
    return value


def strobe_after(m: Module, strobe: Any, cycles: int = 1) -> Any:
    """A control bit `cycles` later; a reset clears it."""
    for _ in range(cycles):
        later = Signal(name="strobe")
        m.d.sync += later.eq(strobe)
        strobe = later
    return strobe


def counter(m: Module, step: Any, modulus: int, name: str = "count") -> Signal:
    """Earlier cycles with `step` set, modulo `modulus`."""
    count = Signal(range(max(modulus, 2)), name=name)
    with m.If(step):
        m.d.sync += count.eq(next_count(count, modulus))
    return count


def next_count(count: Value, modulus: int) -> Value:
    return Mux(count == modulus - 1, 0, count + 1)


def in_turn(m: Module, values: Sequence[Any], step: Any) -> Any:
    """The first of `values` until a cycle with `step` has passed, then the next, cyclically."""
    return wire(m, Array(values)[counter(m, step, len(values), "turn")], name="in_turn")


def sram(m: Module, depth: int, width: int, *, transparent: bool = False) -> tuple[Any, Any]:
    """The write port and the synchronous read port of a new memory.

    A read of the word being written gives the old value, or if `transparent` the new one.
    """
    # Without the attribute Yosys reads a one-word memory back as a register.
    cells = memory.Memory(shape=width, depth=depth, init=[], attrs={"nomem2reg": 1})
    m.submodules += cells
    write = cells.write_port()
    return write, cells.read_port(transparent_for=[write] if transparent else [])
