"""From scan to scan: the prediction, and what the map on the chip holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from streamgrid import Backend, Graph
from streamgrid.host import Arrays
from streamgrid.pipelines.odometry.resident.aligning import Aligner, Fit, cells_apart
from streamgrid.pipelines.odometry.resident.matching import Equations, Matching
from streamgrid.pipelines.odometry.tracking import FEWEST_MATCHES, Estimate, Status

# So many cells from the last that did, a scan joins the map; so many from the key, it replaces it.
_ADD_AFTER, _REPLACE_AFTER = 1.3, 13.0
# The sums that the host reads, and the pose and motion that it writes.
_SOLVE_BYTES = 8 * (41 + 22)


@dataclass
class MapTracker:
    """The map lies in the frame of its `key` scan, whose pose is in that of the first.

    `motion` is the last step, once one has been measured. `follows` says that the scan before has
    a measured pose, so that this one's gives a step.
    """

    backend: Backend
    graph: Graph
    matching: Matching
    iterations: int
    pose: np.ndarray | None = None
    motion: np.ndarray | None = None
    key: np.ndarray | None = None
    added: np.ndarray = field(default_factory=lambda: np.eye(4))
    before: Fit | None = None
    follows: bool = False

    def restart(self) -> None:
        """Takes the next scan as the first again, and keeps the motion."""
        self.pose = self.key = None

    def track(self, scan: Arrays) -> Estimate:
        """The pose of the next scan, which may then join the map or replace it."""
        step = np.eye(4) if self.motion is None else self.motion
        guess = np.eye(4) if self.pose is None else self.pose @ step
        if self.pose is None or self.key is None:
            is_first, self.pose = self.pose is None, guess
            self.follows = self._replace(scan).points >= FEWEST_MATCHES
            self.key = self.key if self.follows else None
            starts = is_first and self.follows
            return Estimate(guess, Status.TRACKED if starts else Status.TOO_FEW_FEATURES)

        last, runs = np.linalg.solve(self.key, self.pose), []

        def matched(pose: np.ndarray, scale: float) -> Equations:
            # Until a step is known the map is skewed, so a scan that is skewed alike fits it best.
            is_live = self.follows and self.motion is not None
            runs.append(
                self._run(scan, pose, np.linalg.solve(last, pose) if is_live else step, scale)
            )
            return runs[-1]

        aligner = Aligner(matched, self.matching.cell, self.iterations)
        fit = aligner.align(last @ step, self.before if self.follows else None)
        self.pose = self.key @ fit.pose
        is_measured = fit.status in (Status.TRACKED, Status.DEGENERATE)
        is_first_step = self.motion is None
        if is_measured and self.follows:
            self.motion = np.linalg.solve(last, fit.pose)
        self.before, self.follows = fit, fit.equations.points >= FEWEST_MATCHES
        if self.follows:
            # The first scan may be skewed, or be only the end of a turn.
            self._update(scan, fit.pose, must_replace=is_first_step or not is_measured)
        matches, constraint = fit.equations.matches, fit.motions.constraint
        return Estimate(self.pose, fit.status, len(runs), matches, constraint)

    def _update(self, scan: Arrays, pose: np.ndarray, must_replace: bool) -> None:
        cell = self.matching.cell
        if must_replace or cells_apart(np.eye(4), pose, cell) > _REPLACE_AFTER:
            self._replace(scan)
        elif cells_apart(self.added, pose, cell) > _ADD_AFTER:
            self._run(scan, pose, self.motion, flags={"store": 1})
            self.added = pose

    def _replace(self, scan: Arrays) -> Equations:
        self.key, self.added = self.pose, np.eye(4)
        return self._run(scan, np.eye(4), self.motion, flags={"store": 1, "replace": 1})

    def _run(
        self,
        scan: Arrays,
        pose: np.ndarray,
        step: np.ndarray | None,
        scale: float = math.inf,
        flags: Mapping[str, int] | None = None,
    ) -> Equations:
        parameters = self.matching.parameters(pose, _twist(step), scale) | dict(flags or {})
        (outputs,) = self.backend.run(self.graph, [scan], parameters)
        self.backend.host_steps.add("solve", _SOLVE_BYTES)
        return self.matching.equations(outputs)


def _twist(step: np.ndarray | None) -> np.ndarray:
    """The steady turn and shift that make `step`, along the sensor's own axes."""
    if step is None:
        return np.zeros(6)
    turn = Rotation.from_matrix(step[:3, :3]).as_rotvec()
    return np.append(turn, Rotation.from_rotvec(-turn / 2).apply(step[:3, 3]))
