"""Checks of settings, worded alike wherever a setting is taken."""

import math
from numbers import Integral, Real

from streamgrid.errors import InputError


def whole(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int in `least..most`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name}={value} is impossible. Use a whole number {allowed}.")


def positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """`value` as a finite float above zero."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 or (or_zero and number == 0)):
            return number
    allowed = "of 0 or more" if or_zero else "above 0"
    raise InputError(f"{name}={value} is impossible. Use a number {allowed}.")
