"""Which motions the matched planes fix, judged from their geometry and their noise.

A motion's strength is the weight of the matches that oppose it: a plane that squarely faces it
counts 1, and one that it slides along counts 0. That has no unit, and is the same for a turn as
for a shift, wherever the sensor sits and however it is mounted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from streamgrid.pipelines.odometry.resident.matching import Equations

# A match may be off by the finest scale of 0.3 cells, and its pull is then at most 0.29 of that.
# So many planes bring the error that this leaves down to 0.04 cells, or 3 cm.
FEWEST_PLANES = 5.0
# At a wrong pose, chance lets up to one plane hold for every two that fail.
_CHANCE = 0.5


@dataclass(frozen=True)
class Motions:
    """Six independent motions as `columns`, weakest first, each moving the matches by 1 m rms."""

    equations: Equations
    strengths: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, equations: Equations, hessian: np.ndarray | None = None) -> Motions:
        opposed = equations.hessian if hessian is None else hessian
        return cls(equations, *eigh(opposed, _mean_inertia(equations)))

    @property
    def constraint(self) -> float:
        """The weakest one's share of all weight: 1/3 if planes face every way, 0 in a tunnel."""
        return max(float(self.strengths[0] / max(self.equations.weight, 1)), 0.0)

    @property
    def weak(self) -> np.ndarray:
        """The motions that too few planes oppose, once those that noise feigns are taken off."""
        return self.columns[:, self.strengths - self.equations.noise < FEWEST_PLANES]

    def step(self) -> np.ndarray:
        """A Gauss-Newton turn and shift, damped where noise alone would set it."""
        pulls = self.columns.T @ self.equations.gradient
        return -self.columns @ (pulls / np.maximum(self.strengths, FEWEST_PLANES))

    def weak_part(self, motion: np.ndarray) -> np.ndarray:
        return self.weak @ (self.weak.T @ _mean_inertia(self.equations) @ motion)


def is_refuted(matched: Equations, found: Equations) -> bool:
    """Whether planes were `found` that oppose some motion, but only chance `matched` any."""
    failed = found.hessian - matched.hessian
    motions = Motions.of(matched, matched.hessian - _CHANCE * failed)
    doubtful = motions.columns[:, motions.strengths < FEWEST_PLANES]
    return bool((np.diag(doubtful.T @ failed @ doubtful) > FEWEST_PLANES).any())


def _mean_inertia(equations: Equations) -> np.ndarray:
    """Matches on one line have no inertia about it, so a little is added."""
    inertia = equations.inertia / max(equations.weight, 1)
    return inertia + 1e-6 * (1 + np.trace(inertia)) * np.eye(6)
