"""What a distance unit's work costs, for every operator and baseline that has one."""

from __future__ import annotations

from collections import Counter

from streamgrid.dataflow.logic import Logic, chooser, square


def distance_work(
    bits: int,
    key_bits: int,
    *,
    squared: int,
    compared: int,
    tested: int = 0,
    reach_bits: int | None = None,
) -> Logic:
    """The work of `squared` distances between points of `bits`, and of `compared` keys.

    A unit that first tests whether a candidate is in reach gives all its candidates as `tested`.
    It may then square only `reach_bits` of each difference.
    """
    reach = reach_bits or bits
    subtracting = Logic(gated_bits=3 * bits, add_bits=3 * bits) * max(tested, squared)
    squaring = square(reach + 1) * 3 + Logic(gated_bits=9 * reach + key_bits, add_bits=4 * reach)
    testing = Logic(select_bits=6 * bits) * tested
    return subtracting + testing + squaring * squared + chooser(key_bits) * compared


def distance_logic(bits: int, key_bits: int, **work: int) -> Counter[str]:
    """The events of that `distance_work`."""
    return Counter(distance_work(bits, key_bits, **work).events())
