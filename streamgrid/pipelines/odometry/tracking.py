"""The host's loop: solve the normal equations, move the pose, and judge the result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from scipy.spatial.transform import Rotation

from streamgrid import Approximation, Backend, Graph
from streamgrid.pipelines.odometry.features import Features
from streamgrid.pipelines.odometry.matching import Equations, equations_from, pose_parameters
from streamgrid.pipelines.odometry.routing import routed

FEWEST_MATCHES = 50
# The share of the matches' weight that opposes the weakest motion: too little, and beyond doubt.
LEAST_CONSTRAINT, FIRM_CONSTRAINT = 0.01, 0.07
_FEWEST_FACING, _HOLDING_SHARE = 10, 0.8
# Residuals in metres beyond which a match gets no weight. Each is used until the pose settles.
SCALES = (2.4, 0.6, 0.2)
# A move that counts as settled, as a share of the scale; the last scale has its own.
_SETTLED, _CONVERGED = 0.02, 0.005
# The lever at which a turn is compared with a shift, in metres.
_LEVER = 10.0
_SOLVE_BYTES = 8 * (29 + 16)


class Status(IntEnum):
    TRACKED = 0
    TOO_FEW_FEATURES = 1
    DEGENERATE = 2
    NO_MATCH = 3


@dataclass(frozen=True)
class Estimate:
    """A pose, which is in part or wholly the prediction unless `status` is TRACKED."""

    pose: np.ndarray
    status: Status
    iterations: int = 0
    matches: int = 0
    constraint: float = 0.0


@dataclass(frozen=True)
class Tracker:
    backend: Backend
    graph: Graph
    approximation: Approximation
    iterations: int

    def track(self, scans: Iterable[Features]) -> Iterator[Estimate]:
        """Each scan's pose in the first one's frame, by a match with the last usable scan."""
        pose, motion, steady = np.eye(4), np.eye(4), False
        known, origin, age = None, np.eye(4), 0
        for number, scan in enumerate(scans):
            usable = sum(map(len, scan.queries)) >= FEWEST_MATCHES
            starts = usable and number == 0
            found = Estimate(pose @ motion, Status.TRACKED if starts else Status.TOO_FEW_FEATURES)
            if usable and known is not None:
                found = self.align(known, scan, np.linalg.solve(origin, found.pose), steady)
                found = replace(found, pose=origin @ found.pose)
            # Only a match with the scan just before measures one step's motion.
            steady = found.status is Status.TRACKED and age == 1
            if steady:
                motion = np.linalg.solve(pose, found.pose)
            pose = found.pose
            if usable:
                known, origin, age = scan, pose, 0
            age += 1
            yield found

    def align(self, known: Features, scan: Features, guess: np.ndarray, close: bool) -> Estimate:
        """The pose of `scan` in `known`'s frame. A `close` guess skips the coarsest scale first."""
        found = self._descend(known, scan, guess, SCALES[1:] if close else SCALES)
        if close and found.status is not Status.TRACKED:
            again = self._descend(known, scan, guess, SCALES)
            return replace(again, iterations=found.iterations + again.iterations)
        return found

    def _descend(
        self, known: Features, scan: Features, guess: np.ndarray, scales: tuple[float, ...]
    ) -> Estimate:
        pose, (scale, *finer) = guess, scales
        status, gain, last = Status.NO_MATCH, 1.0, np.zeros(6)
        weakest = np.zeros(6)
        for iteration in range(1, self.iterations + 1):
            equations = self._equations(known, scan, pose, scale, weakest)
            if equations.matches < FEWEST_MATCHES:
                return Estimate(guess, Status.TOO_FEW_FEATURES, iteration, equations.matches)
            turn, shift, weakest, constraint = _solved(equations)
            move = np.array([*(_LEVER * turn), *shift])
            # Matches that come and go can swing the pose back and forth for ever.
            gain, last = gain / 2 if move @ last < 0 else gain, move
            pose = pose.copy()
            pose[:3, :3] = Rotation.from_rotvec(gain * turn).as_matrix() @ pose[:3, :3]
            pose[:3, 3] += gain * shift
            if gain * np.linalg.norm(move) < scale * (_SETTLED if finer else _CONVERGED):
                if not finer:
                    status = Status.TRACKED
                    break
                (scale, *finer), gain, last = finer, 1.0, np.zeros(6)
        status = _doubt(equations, constraint) or status
        pose = pose if status is Status.TRACKED else guess
        return Estimate(pose, status, iteration, equations.matches, constraint)

    def _equations(
        self, known: Features, scan: Features, pose: np.ndarray, scale: float, weakest: np.ndarray
    ) -> Equations:
        frame = routed(known.references, scan.queries, pose, self.approximation)
        parameters = pose_parameters(pose, scale, weakest, self.approximation)
        (outputs,) = self.backend.run(self.graph, [frame], parameters)
        self.backend.host_steps.add_sort("route", sum(map(len, (*known.references, *scan.queries))))
        self.backend.host_steps.add("solve", _SOLVE_BYTES)
        return equations_from(outputs["sums"], self.approximation)


def _doubt(equations: Equations, constraint: float) -> Status | None:
    """Noisy normals fake some constraint, so a weak one must rest on planes that really face it."""
    if constraint >= FIRM_CONSTRAINT:
        return None
    if constraint < LEAST_CONSTRAINT or equations.facing < _FEWEST_FACING:
        return Status.DEGENERATE
    return Status.NO_MATCH if equations.holding < _HOLDING_SHARE * equations.facing else None


def _solved(equations: Equations) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """A Gauss-Newton turn and shift, the least constrained motion, and its constraint.

    That is its share of the weight: 1/3 if surfaces face every way, and 0 along a plane or tunnel.
    """
    turning, shifting = np.diag(equations.hessian).reshape(2, 3).sum(axis=1) + 1e-12
    units = np.repeat([turning, shifting], 3) ** -0.5
    strengths, directions = np.linalg.eigh(equations.hessian * np.outer(units, units))
    # Along a direction that nothing constrains, noise would set the step.
    along = (
        directions.T @ (equations.gradient * units) / np.maximum(strengths, LEAST_CONSTRAINT / 2)
    )
    turn, shift = (-units * (directions @ along)).reshape(2, 3)
    return turn, shift, directions[:, 0] * units * shifting**0.5, float(max(strengths[0], 0))
