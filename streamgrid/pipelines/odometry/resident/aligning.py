"""The host's loop for one scan: solve the normal equations, move the pose, and judge the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from streamgrid.pipelines.odometry.resident.constraints import Motions, is_refuted
from streamgrid.pipelines.odometry.resident.matching import Equations
from streamgrid.pipelines.odometry.tracking import FEWEST_MATCHES, Status

# Lengths here are in cells. At these distances a match gets no weight; each serves until the pose
# settles, which is when it moves by less than a share of the scale.
SCALES = (2.0, 0.7, 0.3)
_SETTLED, _CONVERGED = 0.07, 0.03
# The lever at which a turn is compared with a shift.
_LEVER = 13.0
# A prediction that was off by more than this, or lost this share of its matches, is not trusted.
_SURPRISE, _LOST_SHARE = 0.5, 0.4
# With no prediction, these shifts along the weakest direction are tried, and if none fits, these
# turns in degrees about the strongest.
_SHIFTS = (-5, -4, -3, -2, -1, 1, 2, 3, 4, 5)
_TURNS = (3, -3, 6, -6)
# More tries give chance more room, so a turned start must match this much more than the first.
_CLEARLY_MORE = 1.4


@dataclass(frozen=True)
class Fit:
    """A pose in the map's frame, with the equations that last moved it."""

    pose: np.ndarray
    status: Status
    motions: Motions

    @property
    def equations(self) -> Equations:
        return self.motions.equations

    @property
    def matched_share(self) -> float:
        return self.equations.matches / max(self.equations.points, 1)


@dataclass(frozen=True)
class Aligner:
    """`matched(pose, scale)` runs the chip once. A descent runs it at most `iterations` times."""

    matched: Callable[[np.ndarray, float], Equations]
    cell: float
    iterations: int

    def align(self, guess: np.ndarray, before: Fit | None) -> Fit:
        """The scan's pose. If the step `before` was tracked, `guess` should be near it."""
        if before is not None and before.status is Status.TRACKED:
            fit = self._descend(guess, SCALES[1:])
            if (
                fit.status is Status.TRACKED
                and cells_apart(guess, fit.pose, self.cell) < _SURPRISE
                and fit.matched_share > (1 - _LOST_SHARE) * before.matched_share
            ):
                return fit
        first = self._search(guess)
        if first.status is Status.DEGENERATE:
            unfixed = first.motions.weak_part(motion_between(first.pose, guess))
            return Fit(moved(first.pose, unfixed), first.status, first.motions)
        if first.status is Status.NO_MATCH:
            up = _directions(first.equations)[-1]
            for degrees in _TURNS:
                turned = moved(guess, np.append(math.radians(degrees) * up, [0, 0, 0]))
                fit = self._search(turned)
                is_better = fit.equations.weight > _CLEARLY_MORE * first.equations.weight
                if fit.status is Status.TRACKED and is_better:
                    return fit
        return first if first.status is Status.TRACKED else Fit(guess, first.status, first.motions)

    def _search(self, start: np.ndarray) -> Fit:
        """Ground and walls match anywhere along a road, so a descent alone may end standing."""
        near = fit = self._descend(start, SCALES)
        if near.equations.matches < FEWEST_MATCHES:
            return near
        along = _directions(near.equations)[0]

        def opposed(pose: np.ndarray) -> float:
            return float(along @ self.matched(pose, 1.0).hessian[3:, 3:] @ along)

        others = (moved(near.pose, np.append([0, 0, 0], n * self.cell * along)) for n in _SHIFTS)
        best = max([near.pose, *others], key=opposed)
        if best is not near.pose:
            fit = self._descend(best, SCALES[1:])
        if fit.status is Status.DEGENERATE:
            fit = near
        if is_refuted(fit.equations, self.matched(fit.pose, math.inf)):
            return Fit(fit.pose, Status.NO_MATCH, fit.motions)
        return fit

    def _descend(self, pose: np.ndarray, scales: tuple[float, ...]) -> Fit:
        (scale, *finer), gain, last = scales, 1.0, np.zeros(6)
        for _ in range(self.iterations):
            motions = Motions.of(self.matched(pose, scale))
            if motions.equations.matches < FEWEST_MATCHES:
                return Fit(pose, Status.TOO_FEW_FEATURES, motions)
            step = motions.step()
            move = _in_cells(step, self.cell)
            # Matches that come and go can swing the pose back and forth for ever.
            gain, last = gain / 2 if move @ last < 0 else gain, move
            pose = moved(pose, gain * step)
            if gain * np.linalg.norm(move) < scale * (_SETTLED if finer else _CONVERGED):
                if not finer:
                    status = Status.DEGENERATE if motions.weak.size else Status.TRACKED
                    return Fit(pose, status, motions)
                (scale, *finer), gain, last = finer, 1.0, np.zeros(6)
        return Fit(pose, Status.DEGENERATE if motions.weak.size else Status.NO_MATCH, motions)


def moved(pose: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """`pose` turned about the sensor and shifted, both along the map's axes."""
    pose = pose.copy()
    pose[:3, :3] = Rotation.from_rotvec(motion[:3]).as_matrix() @ pose[:3, :3]
    pose[:3, 3] += motion[3:]
    return pose


def motion_between(pose: np.ndarray, other: np.ndarray) -> np.ndarray:
    """What `moved` needs to take `pose` to `other`."""
    turn = Rotation.from_matrix(other[:3, :3] @ pose[:3, :3].T).as_rotvec()
    return np.append(turn, other[:3, 3] - pose[:3, 3])


def cells_apart(pose: np.ndarray, other: np.ndarray, cell: float) -> float:
    return float(np.linalg.norm(_in_cells(motion_between(pose, other), cell)))


def _in_cells(motion: np.ndarray, cell: float) -> np.ndarray:
    return np.append(_LEVER * motion[:3], motion[3:] / cell)


def _directions(equations: Equations) -> np.ndarray:
    """A row for each direction of shift, the least opposed first."""
    return np.linalg.eigh(equations.hessian[3:, 3:])[1].T
