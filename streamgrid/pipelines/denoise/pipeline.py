"""The graph of `denoise`, and its settings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

import streamgrid as sg
from streamgrid.host import Arrays, Frames, Lidar, Settings, draw_marked, joined, positive, whole
from streamgrid.pipelines.denoise import auto, scoring
from streamgrid.pipelines.denoise.exact import Sensor, position_of

_FARTHEST_STEPS = 2**14
# More than rounding the coordinates and the parameters can add to an allowance.
_ROUNDING_STEPS = 8
_LARGE_TURN = 2**17


@dataclass(frozen=True, kw_only=True)
class Denoise(sg.Pipeline):
    """Drop LiDAR returns whose neighbours are far away for their range.

    A point's spread is the root mean square distance to its k nearest, itself included. It stays
    if that is at most `slack` times its range from `sensor`, or at most `near`, or if that range
    is beyond `farthest`. No point may lie beyond `range_bound`, which lets the search drop the
    bits of distances that no allowance can reach; with none, it keeps them all.
    """

    k: int = 16
    slack: float | Literal["auto"] = "auto"
    near: float | Literal["auto"] = "auto"
    farthest: float | None = None
    range_bound: float | Literal["auto"] | None = "auto"
    sensor: Sensor = "auto"
    units: int | None = None

    monotone: ClassVar[bool] = True
    older_settings: ClassVar[Settings] = {"range_bound": None}

    def graph(self) -> sg.Graph:
        points = sg.source("points", self.approximation)
        if self.approximation.image and self.approximation.packets:
            # With no host to hold the scan, the survivors themselves must come out.
            return sg.Graph(points=self.survivors(points).compact())
        spread = self._search(points).distance2.mean()
        return sg.Graph(keep=self._stays(points, spread))

    def survivors(self, points: sg.Stream) -> sg.Stream:
        """The x, y and z of `points`, valid where they stay."""
        found = self._search(points, with_points=True)
        points = found["x", "y", "z"]
        return points.filter(lambda _, keep: keep, self._stays(points, found.distance2.mean()))

    def _search(self, points: sg.Stream, with_points: bool = False) -> sg.Stream:
        """One neighbour whose distance does not fit makes the spread greater than any allowance."""
        widest = self._widest_steps
        bits = None if widest is None else (self.k * widest**2 - 1).bit_length()
        return sg.knn(
            points, k=self.k, units=self.units, with_points=with_points, distance_bits=bits
        )

    @property
    def _widest_steps(self) -> int | None:
        """A power of two that is above every allowance of these settings, if one is known."""
        known = (self.slack, self.near, self.range_bound, self.approximation.resolution)
        if "auto" in known or self.range_bound is None:
            return None
        slack, near, farthest, step = map(float, known)  # type: ignore[arg-type]
        bits = self.approximation.bits
        # Settings that differ a little give the same hardware.
        widest = max(max(slack * farthest, near) / step + _ROUNDING_STEPS, 2**bits / 32)
        return 2 ** math.ceil(math.log2(widest)) if widest <= 2**bits / 2 else None

    def _stays(self, points: sg.Stream, spread: sg.Stream) -> sg.Stream:
        bits = self.approximation.bits
        sensor = sg.parameter("sensor", sg.fixed(bits), unit="position")
        slack = sg.parameter("slack", sg.fixed(16, 16))
        near2 = sg.parameter("near2", sg.fixed(2 * bits), unit="area")

        def allowance(point: sg.Record) -> sg.Value:
            reach = ((point.xyz - sensor) * slack).floor(2)
            # The image engine lists no neighbour far away, so narrower squares will do there too.
            is_image, widest = self.approximation.engine == "image", self._widest_steps
            if most := widest or (_FARTHEST_STEPS if is_image else None):
                reach = reach.steps().clip(-most, most).length()
            allowed = sg.maximum(reach.dot(reach).floor(), near2)
            return allowed if widest is None else allowed.steps().clip(0, widest**2 - 2)

        def is_far(point: sg.Record) -> sg.Value:
            away = point.xyz - sensor
            return away.dot(away) > sg.parameter("farthest2", sg.fixed(2 * bits + 4), unit="area")

        spread = spread if self._widest_steps is None else spread.steps()
        is_dense = spread <= points.map(allowance, name="allowed")
        return is_dense if self.farthest is None else is_dense | points.map(is_far, name="far")

    def __post_init__(self) -> None:
        whole("k", self.k)
        if self.slack != "auto" and positive("slack", self.slack, or_zero=True) >= 1:
            raise sg.InputError(
                f"slack={self.slack} is impossible. Use a share of the range, below 1."
            )
        if self.near != "auto":
            positive("near", self.near, or_zero=True)
        if self.farthest is not None:
            positive("farthest", self.farthest)
        if self.range_bound not in ("auto", None):
            positive("range_bound", self.range_bound)
        is_point = isinstance(self.sensor, tuple) and len(self.sensor) == 3
        if self.sensor not in ("auto", "centre") and not (
            is_point and all(isinstance(value, int | float) for value in self.sensor)
        ):
            raise sg.InputError(f"sensor={self.sensor} is impossible. Use X,Y,Z or centre.")

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        """A stray's neighbours lie far off, and a smaller turn leaves room to look farther."""
        if given.get("engine", "image") != "image":
            return {}
        return {"engine": "image", "deadline": 193 if lidar.pixels >= _LARGE_TURN else 385}

    def named(self, outputs: Arrays) -> Arrays:
        return {"keep" if name == "points_valid" else name: rows for name, rows in outputs.items()}

    def parameters(self, frame: sg.PointCloud) -> Mapping[str, ArrayLike]:
        points = self.usable_points(frame)
        sensor = position_of(self.sensor, points) if len(points) else np.zeros(3)
        values = {"sensor": sensor, "slack": self.slack, "near2": float(self.near) ** 2}
        self._check_range(points)
        if self.farthest is None:
            return values
        # No point can lie farther than this from the sensor.
        limit = 3.5 * 2**self.approximation.bits * float(self.approximation.resolution)
        return values | {"farthest2": min(self.farthest, limit) ** 2}

    def _check_range(self, points: np.ndarray) -> None:
        if (widest := self._widest_steps) is None:
            return
        most = (widest - _ROUNDING_STEPS) * float(self.approximation.resolution)
        if float(self.slack) * (greatest := auto.greatest_range(points, self.sensor)) > most:
            raise sg.InputError(
                f"the frame reaches {greatest:.4g} from the sensor, too far for a design with "
                f"range_bound={self.range_bound:g}. Use --set range_bound=auto, or none."
            )

    def resolved(self, frames: Frames) -> Self:
        chosen = self._with_rule(super().resolved(frames), frames)
        if chosen.range_bound != "auto":
            return chosen
        approximation = chosen.approximation
        if approximation.engine != "tiles" or (approximation.image and approximation.packets):
            return replace(chosen, range_bound=None)
        span = 2**approximation.bits * float(approximation.resolution)
        ranges = (auto.greatest_range(chosen.usable_points(f), chosen.sensor) for f in frames)
        return replace(chosen, range_bound=span * max(math.ceil(max(ranges) / span), 1))

    def _with_rule(self, chosen: Self, frames: Frames) -> Self:
        if "auto" not in (self.sensor, self.slack, self.near):
            return chosen
        points = max(map(self.usable_points, frames), key=len)
        found = (0, 0, 0) if self.approximation.sensor else auto.sensor(points)
        sensor = found if self.sensor == "auto" else self.sensor
        slack, near = auto.slack_and_near(points, self.k, sensor)
        return replace(
            chosen,
            sensor=sensor,
            slack=slack if self.slack == "auto" else self.slack,
            near=near if self.near == "auto" else self.near,
        )

    def space(self, frames: Frames) -> Mapping[str, Sequence[Any]]:
        """With labels the rule itself is tuned, and otherwise the search that it rests on."""
        if not scoring.labels_only_strays(frames[0]):
            return super().space(frames)
        return {"slack": [0.03, 0.04, 0.05, 0.07], "near": [0.0], "farthest": [10, 15, 20, 30]}

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        decided = (
            (self.usable_points(frame), keep[self.approximation.usable(frame.points)])
            for frame, _, keep in self.per_frame(frames, outputs["keep"])
        )
        rule = (self.k, self.sensor, float(self.slack), float(self.near), self.farthest)
        exact = scoring.scores(decided, *rule)
        flagged = ((frame, keep) for frame, _, keep in self.per_frame(frames, outputs["keep"]))
        labelled = scoring.label_scores(flagged, self.approximation)
        return labelled | exact if scoring.labels_only_strays(frames[0]) else exact | labelled

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return scoring.warnings(quality, self.approximation)

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        usable = self.approximation.usable(frames[0].points)
        dropped = ~outputs["keep"][: len(usable)][usable]
        draw_marked(frames[0].points[usable], dropped, "dropped", folder / "denoise.png")

    def cloud(self, frames: Frames, outputs: Arrays) -> sg.PointCloud:
        return joined(frames).select(outputs["keep"])
