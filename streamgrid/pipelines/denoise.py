"""The `denoise` pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial import KDTree

from streamgrid import Graph, Pipeline, PointCloud, fixed, knn, maximum, parameter, source
from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.files import joined
from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames
from streamgrid.pipelines.knn import search_advice
from streamgrid.sim.backend import Arrays

CENTRE = "centre"
POOR_AGREEMENT = 0.99
# How far beyond the typical spread a point may lie. Chosen on scans other than those reported.
_MARGIN = 1.7
_PROBES = 4096


@dataclass(frozen=True, kw_only=True)
class Denoise(Pipeline):
    """Drop LiDAR returns whose neighbours are far away for their range.

    A point's spread is the root mean square distance to its k nearest, itself included. It stays
    if that is at most `slack` times its range from `sensor`, or at most `near`.
    """

    k: int = 16
    slack: float | str = AUTO
    near: float | str = AUTO
    sensor: tuple[float, ...] | str = AUTO
    units: int | None = None

    monotone: ClassVar[bool] = True

    def graph(self) -> Graph:
        bits = self.approximation.bits
        sensor = parameter("sensor", fixed(bits), unit="position")
        slack = parameter("slack", fixed(16, 16))
        near2 = parameter("near2", fixed(2 * bits), unit="area")

        def allowance(point: Any) -> Any:
            reach = ((point.xyz - sensor) * slack).floor(2)
            return maximum(reach.dot(reach).floor(), near2)

        points = source("points", self.approximation)
        spread = knn(points, k=self.k, units=self.units).distance2.mean()
        allowed = points.map(allowance, name="allowed")
        return Graph(keep=spread <= allowed)

    def __post_init__(self) -> None:
        whole("k", self.k)
        if self.slack != AUTO and positive("slack", self.slack, or_zero=True) >= 1:
            raise InputError(
                f"slack={self.slack} is impossible. Use a share of the range, below 1."
            )
        if self.near != AUTO:
            positive("near", self.near, or_zero=True)
        is_point = isinstance(self.sensor, tuple) and len(self.sensor) == 3
        if self.sensor not in (AUTO, CENTRE) and not (
            is_point and all(isinstance(value, int | float) for value in self.sensor)
        ):
            raise InputError(f"sensor={self.sensor} is impossible. Use X,Y,Z or {CENTRE}.")

    def parameters(self, frame: PointCloud) -> Mapping[str, Any]:
        points = self._usable(frame)
        sensor = self._sensor(points) if len(points) else np.zeros(3)
        return {"sensor": sensor, "slack": self.slack, "near2": float(self.near) ** 2}

    def resolved(self, frames: Frames) -> Self:
        chosen = super().resolved(frames)
        if AUTO not in (self.sensor, self.slack, self.near):
            return chosen
        points = max(map(self._usable, frames), key=len)
        if self.sensor == AUTO:
            # Zero is the sensor if it is in or by the cloud; a map's zero may be anywhere.
            low, high = bounding_box(points)
            in_cloud = np.maximum(low, -high).max() <= (high - low).max() / 4
            chosen = replace(chosen, sensor=(0, 0, 0) if in_cloud else CENTRE)
        slack = near = 0.0
        if len(points) >= self.k:
            probes = points[np.random.default_rng(0).integers(len(points), size=_PROBES)]
            spread, ranges = chosen._spread_and_range(points, probes)
            slack = min(_MARGIN * np.percentile(spread / np.maximum(ranges, 1e-300), 90), 0.9)
            near = min(_MARGIN * np.median(spread), 0.9 * np.ptp(points, axis=0).max())
        return replace(
            chosen,
            slack=float(f"{slack:.3g}") if self.slack == AUTO else self.slack,
            near=float(f"{near:.3g}") if self.near == AUTO else self.near,
        )

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        agreed = kept = total = 0
        for frame, _, keep in self.per_frame(frames, outputs["keep"]):
            keep, points = keep[self.approximation.usable(frame.points)], self._usable(frame)
            if len(points):
                spread, ranges = self._spread_and_range(points, points)
                exact = spread <= np.maximum(float(self.slack) * ranges, float(self.near))
                agreed, kept = agreed + (keep == exact).sum(), kept + keep.sum()
                total += len(points)
        return {
            "agreement": agreed / total if total else 1.0,
            "kept": kept / total if total else 1.0,
        }

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        found = []
        if quality["agreement"] < POOR_AGREEMENT:
            share = f"{quality['agreement']:.1%}"
            found.append(f"only {share} of points agree with exact search. {search_advice(self)}")
        if quality["kept"] < 0.9:
            found.append(
                f"only {quality['kept']:.1%} of points are kept. Try a larger slack or near."
            )
        return found

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        from streamgrid.report.pictures import draw_marked

        usable = self.approximation.usable(frames[0].points)
        dropped = ~outputs["keep"][: len(usable)][usable]
        draw_marked(frames[0].points[usable], dropped, "dropped", folder / "denoise.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        return joined(frames).select(outputs["keep"])

    def _usable(self, frame: PointCloud) -> np.ndarray:
        return frame.points[self.approximation.usable(frame.points)].astype(np.float64)

    def _sensor(self, points: np.ndarray) -> np.ndarray:
        return bounding_box(points).mean(0) if self.sensor == CENTRE else np.array(self.sensor)

    def _spread_and_range(self, points: np.ndarray, asking: np.ndarray) -> tuple[np.ndarray, ...]:
        """By exact search. With fewer than k points the spread is infinite."""
        distances = KDTree(points, balanced_tree=False).query(asking, self.k)[0]
        spread = np.sqrt(np.mean(distances.reshape(len(asking), -1) ** 2, axis=1))
        return spread, np.linalg.norm(asking - self._sensor(points), axis=1)
