"""The size of a device's hard multipliers."""

from typing import NamedTuple


class Multiplier(NamedTuple):
    """The bits of a hard multiplier's operands, with their signs."""

    wide: int
    narrow: int


# Most FPGAs have at least this.
COMMON_MULTIPLIER = Multiplier(18, 18)
