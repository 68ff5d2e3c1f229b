"""Small pieces that most components use: token layouts, registers, counters and memories."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from amaranth import Array, C, Cat, Module, Mux, Shape, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import data
from amaranth.lib.memory import ReadPort, WritePort

from streamgrid.dataflow.types import VALID, Field
from streamgrid.rtl_templates.parts.memories import Sram

# A signal or an expression, which is a `View` if it has a layout.
Signals: TypeAlias = Value | data.View


def shape_of(field: Field) -> ShapeLike:
    element = Shape(field.width, field.signed)
    return element if field.count is None else data.ArrayLayout(element, field.count)


def token_layout(fields: Mapping[str, Field]) -> data.StructLayout:
    return data.StructLayout({VALID: 1, **{name: shape_of(f) for name, f in fields.items()}})


def elements(value: Signals) -> list[Value]:
    """Lists the numbers of a field, be it one or a vector."""
    return [value[i] for i in range(len(value))] if isinstance(value, data.View) else [value]


def wire(m: Module, value: Signals, shape: ShapeLike | None = None, name: str = "wire") -> Signals:
    """Names `value`, so that using it twice does not copy its logic."""
    signal = Signal(value.shape() if shape is None else shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def register(
    m: Module, value: Signals, shape: ShapeLike | None = None, name: str = "register"
) -> Signals:
    """Gives `value` one cycle later. It has no reset, so it suits data but not control."""
    signal = Signal(value.shape() if shape is None else shape, name=name, reset_less=True)
    m.d.sync += signal.eq(value)
    return signal


def delayed(m: Module, value: Signals, cycles: int = 1) -> Signals:
    """Gives data `cycles` later, through registers with no reset."""
    for _ in range(cycles):
        value = register(m, value, name="delayed")
    return value


def taken(
    m: Module, when: Value, value: Signals, shape: ShapeLike | None = None, name: str = "taken"
) -> Signals:
    """A `register` that loads only `when` that is set, so that synthesis can gate its clock."""
    with m.If(when):
        return register(m, value, shape, name)


def carried(m: Module, value: Signals, strobes: Iterable[Value]) -> Signals:
    """Gives data a cycle later for each of `strobes`, which follow it through those cycles."""
    for strobe in strobes:
        value = taken(m, strobe, value, name="carried")
    return value


def strobes_from(m: Module, strobe: Value, cycles: int) -> list[Value]:
    """A control bit as it is now, and in each cycle up to `cycles` later."""
    strobes = [strobe]
    for _ in range(cycles):
        strobes.append(strobe_after(m, strobes[-1]))
    return strobes


def strobe_after(m: Module, strobe: Value, cycles: int = 1) -> Value:
    """Gives a control bit `cycles` later, through registers that a reset clears."""
    for _ in range(cycles):
        later = Signal(name="strobe")
        m.d.sync += later.eq(strobe)
        strobe = later
    return strobe


def counter(m: Module, step: ValueLike, modulus: int, name: str = "count") -> Signal:
    """Counts the earlier cycles in which `step` was set, modulo `modulus`."""
    count = Signal(range(max(modulus, 2)), name=name)
    with m.If(step):
        m.d.sync += count.eq(next_count(count, modulus))
    return count


def next_count(count: Value, modulus: int) -> Value:
    return Mux(count == modulus - 1, 0, count + 1)


def constant_at(numbers: Sequence[int], index: Value) -> Value:
    """Gives `numbers[index]` from logic, where a `case` would become a memory in synthesis."""
    bits = range(max(numbers).bit_length())
    columns = (sum((n >> bit & 1) << i for i, n in enumerate(numbers)) for bit in bits)
    return Cat(C(column, len(numbers)).bit_select(index, 1) for column in columns)


def in_turn(m: Module, values: Sequence[Signals], step: ValueLike) -> Signals:
    """Shows one of `values`, and moves on to the next after each `step`, cyclically."""
    return wire(m, Array(values)[counter(m, step, len(values), "turn")], name="in_turn")


def sram(
    m: Module, depth: int, width: int, *, transparent: bool = False
) -> tuple[WritePort, ReadPort]:
    """Adds a memory to `m`, and gives its write port and its synchronous read port.

    A read of the word being written gives the old value, or if `transparent` the new one.
    """
    cells = Sram(shape=width, depth=depth, init=[])
    m.submodules += cells
    write = cells.write_port()
    return write, cells.read_port(transparent_for=[write] if transparent else [])
