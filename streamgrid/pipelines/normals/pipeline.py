"""The graph of `normals`, and its settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import ClassVar

import numpy as np

import streamgrid as sg
from streamgrid.geometry import estimate_normals
from streamgrid.host import Arrays, Frames, Lidar, Settings, draw_cloud, joined, whole
from streamgrid.pipelines.normals.planes import moments, normal
from streamgrid.pipelines.search_scoring import search_advice

# In degrees: the median angle from the exact normals at which a run warns.
POOR_MEDIAN = 2.0
# A near surface's neighbours lie within a few centimetres, so the usual 4 mm would tilt it.
_LIDAR_STEP = 0.001
# A cloud's sensor may lie as far off as the zero of a map.
_SENSOR_BITS = 40
# In steps. The image engine lists no neighbour this far away, at any step above 0.12 mm.
_LONGEST_SPOKE = 2**17 - 1
# Angles are counted in bins, so that scoring a long capture holds none of them.
_BINS_A_DEGREE = 100


@dataclass(frozen=True, kw_only=True)
class Normals(sg.Pipeline):
    """The unit normal of the plane through each point's k nearest, facing the sensor.

    Where those span no plane, the normal is zero.
    """

    approximation: sg.Approximation = sg.Approximation(bits=20)
    k: int = 16
    sensor: tuple[float, ...] = (0, 0, 0)
    units: int | None = None

    monotone: ClassVar[bool] = True
    normalizable: ClassVar[bool] = False

    def graph(self) -> sg.Graph:
        image = self.approximation.image
        format = sg.fixed(self.approximation.bits if image else _SENSOR_BITS)
        sensor = sg.parameter("sensor", format, unit="position", default=self.sensor)

        def terms(neighbour: sg.Record, point: sg.Record) -> Mapping[str, sg.Vector | int]:
            spoke = (neighbour.xyz - point.xyz).steps()
            is_near = self.approximation.engine == "image"
            return moments(spoke.clip(-_LONGEST_SPOKE, _LONGEST_SPOKE) if is_near else spoke)

        def facing(sums: sg.Record, point: sg.Record) -> sg.Vector:
            return normal(sums, (sensor - point.xyz).steps())

        points = sg.source("points", self.approximation)
        neighbours = sg.gather(sg.knn(points, k=self.k, units=self.units).index, points)
        sums = neighbours.map(terms, points.broadcast(), name="moments").reduce("sum", self.k)
        return sg.Graph(normals=sums.map(facing, points, name="plane"))

    def __post_init__(self) -> None:
        whole("k", self.k, least=3)
        if np.shape(self.sensor) != (3,) or not all(isinstance(v, Real) for v in self.sensor):
            raise sg.InputError(f"sensor={self.sensor} is impossible. Use X,Y,Z.")

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        """A point takes k cycles anyway, so the search needs few units."""
        chosen: Settings = {"engine": "image", "resolution": _LIDAR_STEP, **given}
        chosen = {**super().lidar_defaults(lidar, chosen), **chosen}
        if chosen["engine"] == "image" and isinstance(deadline := chosen["deadline"], int):
            return {**chosen, "units": max(-(-(deadline - 1) // self.k), 1)}
        return chosen

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        """Angles from `estimate_normals`, where that finds a plane. A zero counts as 90 degrees."""
        counts = np.zeros(180 * _BINS_A_DEGREE)
        for frame, _, normals in self.per_frame(frames, outputs["normals"]):
            found = normals[self.approximation.usable(frame.points)]
            exact = estimate_normals(self.usable_points(frame), self.k, viewpoint=self.sensor)
            sines, cosines = np.linalg.norm(np.cross(found, exact), axis=1), (found * exact).sum(1)
            angles = np.where(found.any(axis=1), np.degrees(np.arctan2(sines, cosines)), 90)
            counts += np.histogram(angles[exact.any(axis=1)], len(counts), (0, 180))[0]
        within = np.cumsum(counts) / counts.sum() if counts.any() else np.ones(len(counts))
        median, most = (1 + np.searchsorted(within, [0.5, 0.9])) / _BINS_A_DEGREE
        close = within[5 * _BINS_A_DEGREE - 1]
        return {"within_5_degrees": close, "median_degrees": median, "p90_degrees": most}

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        if quality["median_degrees"] <= POOR_MEDIAN:
            return []
        return [
            f"half of the normals are more than {quality['median_degrees']:.1f} degrees from the "
            f"exact ones. {search_advice(self.approximation)} A finer resolution may help too."
        ]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        usable = self.approximation.usable(frames[0].points)
        colors = (127.5 * (outputs["normals"][: len(usable)][usable] + 1)).astype(np.uint8)
        title = "normals: x, y and z as red, green and blue"
        draw_cloud(frames[0].points[usable], title, folder / "normals.png", colors)

    def cloud(self, frames: Frames, outputs: Arrays) -> sg.PointCloud:
        """The input with the attribute `normal`, which files store where viewers look for it."""
        given, normals = joined(frames), outputs["normals"].astype(np.float32)
        return sg.PointCloud(given.points, given.offsets, {**given.attributes, "normal": normals})
