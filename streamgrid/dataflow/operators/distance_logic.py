"""What a distance unit's work costs, for every operator and baseline that has one."""

from __future__ import annotations


def distance_logic(
    bits: int, key_bits: int, *, squared: int, compared: int, tested: int = 0
) -> dict[str, int]:
    """Counts the events of `squared` distances between points of `bits`, and of `compared` keys.

    A unit that first tests whether a candidate is in reach gives all its candidates as `tested`.
    """
    candidates = max(tested, squared)
    return {
        "multiply_bit_pairs": squared * 3 * bits * bits,
        "add_bits": (3 * candidates + 3 * tested + 4 * squared) * bits + compared * key_bits,
        "register_bits": (3 * candidates + 9 * squared) * bits + squared * key_bits,
    }
