"""What a piece of hardware is built from, in the bits that the energy model prices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from operator import add

_EVENTS = ("register_bits", "add_bits", "multiply_bit_pairs", "select_bits", "gated_bits")
# A comparison has an adder's carries, and none of its sums.
_COMPARISON = 0.5
# Operands that take turns at a multiplier differ more than one field of successive tokens does.
_IN_TURNS = 1.3
# So many flip-flops on one enable get a clock gate, and fewer get multiplexers.
LEAST_GATED = 4


@dataclass(frozen=True)
class Logic:
    """`select_bits` are multiplexers of two inputs, or other single gates.

    `register_bits` are clocked in every cycle. `gated_bits` have an enable of their own, and are
    clocked through one of the `clock_gates` only when they are written. Likewise, `control_bits`
    are the flip-flops of strobes and counters that are always clocked, and `counter_bits` those
    behind a gate. Both include the logic that steps them.
    Each of `timers` is a set of loop counters, whose size only the schedule can tell.
    """

    register_bits: float = 0
    add_bits: float = 0
    multiply_bit_pairs: float = 0
    select_bits: float = 0
    control_bits: float = 0
    timers: float = 0
    gated_bits: float = 0
    counter_bits: float = 0
    clock_gates: float = 0

    @classmethod
    def of(cls, events: Mapping[str, float]) -> Logic:
        """The logic that does all of `events` in one cycle."""
        return cls(**{event: events.get(event, 0) for event in _EVENTS})

    def __add__(self, other: Logic) -> Logic:
        return Logic(*map(add, vars(self).values(), vars(other).values()))

    def __mul__(self, copies: float) -> Logic:
        return Logic(*(copies * count for count in vars(self).values()))

    def ungated(self) -> Logic:
        """The same, with its registers clocked in every cycle."""
        return replace(self, register_bits=self.register_bits + self.gated_bits, gated_bits=0)

    def in_turns(self) -> Logic:
        """Its work on operands that take turns. That leaves its registers' clock as it is."""
        clocked = Logic(self.register_bits, gated_bits=self.gated_bits)
        return self * _IN_TURNS + clocked * (1 - _IN_TURNS)

    def events(self, uses: float = 1) -> dict[str, int]:
        """The activity if all of its data path takes new values so many times."""
        counts = {event: round(getattr(self, event) * uses) for event in _EVENTS}
        return {event: count for event, count in counts.items() if count}


def total(parts: Iterable[Logic]) -> Logic:
    return Logic(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))


def gated(bits: float, enables: float = 1) -> Logic:
    """Registers of `bits` in all, which load only when one of so many `enables` is set."""
    if bits < LEAST_GATED * enables:
        return Logic(bits)
    return Logic(gated_bits=bits, clock_gates=enables)


def comparator(bits: float) -> Logic:
    return Logic(add_bits=_COMPARISON * bits)


def chooser(bits: float) -> Logic:
    """Gives the lesser or the greater of two numbers."""
    return comparator(bits) + Logic(select_bits=bits)


def counters(*moduli: int) -> Logic:
    """Each steps on an enable of its own."""
    built = total(gated(max((modulus - 1).bit_length(), 1)) for modulus in moduli)
    return Logic(
        control_bits=built.register_bits,
        counter_bits=built.gated_bits,
        clock_gates=built.clock_gates,
    )


def square(bits: int) -> Logic:
    """Each product of two different bits comes twice, and synthesis shares part of that."""
    return Logic(multiply_bit_pairs=0.8 * bits * bits)
