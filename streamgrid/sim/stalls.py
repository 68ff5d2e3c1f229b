"""A seeded pattern of idle inputs and stalled outputs, the same in every backend."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from streamgrid.errors import InputError


@dataclass(frozen=True)
class Stalls:
    """The chance in each cycle that an input offers no new beat, and that an output takes none.

    Each port steps its own 32-bit xorshift (13, 17, 5) once a cycle, and pauses while the state is
    below its threshold.
    """

    idle: float = 0.0
    stall: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("idle", "stall"):
            if not 0 <= getattr(self, name) <= 0.99:
                raise InputError(f"--{name} {getattr(self, name)} is impossible. Use 0 to 0.99.")

    def threshold(self, port: str) -> int:
        return int((self.idle if port.startswith("s_") else self.stall) * 2**32)

    def first_state(self, port: str) -> int:
        return zlib.crc32(f"{self.seed} {port}".encode()) or 1

    def slowdown(self) -> float:
        """A generous limit on how much longer a run takes, for a watchdog."""
        return 4 / ((1 - self.idle) * (1 - self.stall))
