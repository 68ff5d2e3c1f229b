"""What a design must achieve, and how hard to search for its smallest buffers."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

from streamgrid.checks import positive, whole
from streamgrid.errors import InputError

SOLVER_SECONDS = 20.0


@dataclass(frozen=True, kw_only=True)
class Target:
    """Given a rate or a latency, each folding that is left unset is the least that meets them.

    fps, clock: frames a second, at a clock in Hz.
    points: points in a frame; by default those of the largest input frame.
    cycles_per_point: a rate that needs no clock.
    latency: the most cycles from a chunk's first beat in to its last beat out.
    block_words: the words in an SRAM or block RAM. Deep buffers take whole blocks.
    solver_seconds: after this long a graph gets the best schedule so far, with its gap.
    """

    fps: float | None = None
    clock: float | None = None
    points: int | None = None
    cycles_per_point: float | None = None
    latency: int | None = None
    block_words: int | None = None
    solver_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            flag = f"--{name.replace('_', '-')}"
            if name in ("points", "latency", "block_words"):
                whole(flag, value, most=2**24 if name == "block_words" else 10**15)
            else:
                positive(flag, value, or_zero=name == "solver_seconds")

    def given(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def has_rate(self) -> bool:
        return self.fps is not None or self.cycles_per_point is not None

    @property
    def seconds(self) -> float:
        return SOLVER_SECONDS if self.solver_seconds is None else self.solver_seconds

    def frame_cycles(self, slots: int) -> Fraction:
        """The most cycles for a frame that streams as `slots` tokens."""
        limits = []
        if self.fps is not None:
            if self.clock is None:
                raise InputError("--fps needs a clock. Give it as --clock 100MHz.")
            limits.append(_decimal(self.clock) / _decimal(self.fps))
        if self.cycles_per_point is not None:
            limits.append(_decimal(self.cycles_per_point) * slots)
        return min(limits)

    def rate_text(self, frame_cycles: Fraction | float, slots: int) -> str:
        """A frame's cycles in the target's own terms, rounded so that the figure can be had."""
        per_point = f"{math.ceil(frame_cycles / slots * 1000) / 1000:,g} cycles a point"
        if self.fps is None or self.clock is None:
            return per_point
        fps = self.clock / frame_cycles
        digits = 10 ** max(3 - math.floor(math.log10(fps)), 0)
        rounded = math.floor(fps * digits) / digits
        return f"{rounded:,.12g} frames a second at {self.clock / 1e6:g} MHz ({per_point})"


def _decimal(number: float) -> Fraction:
    """`number` as its decimal digits say, so that 0.1 cycles for each of 10 points is 1."""
    return Fraction(str(number))
