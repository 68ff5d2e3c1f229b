"""The second graph: the held scan is moved by a pose, and joins the map or is matched with it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike

from streamgrid import (
    Graph,
    Record,
    Stream,
    Value,
    Vector,
    fixed,
    parameter,
    reduce_by,
    resident,
    where,
)
from streamgrid.host import Arrays
from streamgrid.pipelines.odometry.resident.planes import cross, planes, tilt_scale

# A match gives these factors, all but the last times the root of its weight, with so many bits
# after the point: its row of the Jacobian, its distance, its lever, 1, its tilt, and 1 if it holds.
_FRACTIONS = np.array([5, 5, 5, 12, 12, 12, 12, 5, 5, 5, 8, 12, 0])
_ROW, _DISTANCE, _LEVER, _ONE, _TILT, _HOLDS = slice(6), 6, slice(7, 10), 10, 11, 12
# The products of two factors that are summed.
_PAIRS = [
    *combinations_with_replacement(range(_DISTANCE + 1), 2),
    *combinations_with_replacement(range(_LEVER.start, _ONE + 1), 2),
    (_ONE, _TILT),
    (_HOLDS, _HOLDS),
]
_ROTATION_FRACTION = 16
# The most that the sensor turns in a sweep, in radians, and moves, as a share of its range.
_MOST_TURN, _MOST_SHIFT = 0.5, 1 / 8


@dataclass(frozen=True)
class Equations:
    """`hessian @ (turn, shift) = -gradient`, in radians and metres, from `matches` of `points`.

    A motion's quadratic form in `hessian` is how far it moves the matches off their planes, and in
    `inertia` how far it moves them at all. `weight` is the sum of their weights, and `noise` how
    much of that would seem to oppose a motion only because the normals are not exact.
    """

    hessian: np.ndarray
    gradient: np.ndarray
    inertia: np.ndarray
    weight: float
    noise: float
    matches: int
    points: int


@dataclass(frozen=True)
class Matching:
    """The graph, and the formats in which the host talks to it. A scan's zero is mid-box."""

    step: float
    bits: int
    cell: float
    k: int
    deskew: bool

    @cached_property
    def cell_steps(self) -> int:
        return round(self.cell / self.step)

    @property
    def middle(self) -> int:
        return 2 ** (self.bits - 1)

    def graph(self, scan: Stream, capacity: int, units: int | None) -> Graph:
        moved = scan.map(self._swept, name="deskew").map(self._moved, name="transform")
        stores = parameter("store", fixed(1), default=0) == 1
        points = moved.filter(lambda p: p.inside & stores, name="stored")
        queries = moved.filter(lambda p: p.inside & ~stores, name="queries")
        near = resident(
            points, queries, self.k, self.cell, capacity=capacity, units=units, name="map"
        )
        rows = planes(near, self.k, self.cell_steps).map(_factors, moved.lever, name="residual")
        # A match has the time of its k neighbours, so it gives a share of its products for each.
        products = near.rank.map(self._products, rows.broadcast(), name="products")
        sums = reduce_by(products, "part", "sum", "frame", longest=capacity * self.k)
        count = scan.map(lambda _: 1, name="one").reduce("sum", "frame", longest=capacity)
        return Graph(sums=sums.products, points=count)

    def parameters(self, pose: np.ndarray, twist: np.ndarray, scale: float) -> dict[str, ArrayLike]:
        """`twist` is the turn and shift in a sweep. A distance of `scale` cells gets no weight."""
        rotation = pose[:3, :3]
        # Parameters are floored, and a coordinate stands for the middle of its step.
        shift = pose[:3, 3] / self.step + rotation @ np.full(3, 0.5)
        values: dict[str, ArrayLike] = {
            "rotation": rotation + 2.0 ** -(_ROTATION_FRACTION + 1),
            "translation": _within(shift, 2 * self.middle) + self.middle,
            "per_scale": 1 / scale,
        }
        if self.deskew:
            values["turn"] = _within(twist[:3], _MOST_TURN)
            values["shift"] = _within(twist[3:] / self.step, _MOST_SHIFT * self.middle)
        return values

    def equations(self, outputs: Arrays) -> Equations:
        table = np.zeros((len(_FRACTIONS),) * 2)
        table[tuple(np.transpose(_PAIRS))] = outputs["sums"].T.ravel()[: len(_PAIRS)]
        units = 2.0**-_FRACTIONS
        units[:3] *= self.cell
        units[_DISTANCE : _LEVER.stop] *= self.cell
        table = (table + np.triu(table, 1).T) * np.outer(units, units)
        weight, spread = table[_ONE, _ONE], table[_LEVER, _LEVER]
        coupling = np.cross(np.eye(3), table[_ONE, _LEVER])
        turning = np.trace(spread) * np.eye(3) - spread
        return Equations(
            table[_ROW, _ROW],
            table[_ROW, _DISTANCE],
            np.block([[turning, coupling], [coupling.T, weight * np.eye(3)]]),
            weight,
            table[_ONE, _TILT] / tilt_scale(self.k),
            int(table[_HOLDS, _HOLDS]),
            int(outputs["points"].sum()),
        )

    def _swept(self, point: Record) -> Vector:
        """Steps from the sensor, as it stood in the middle of the sweep."""
        place = point.xyz.steps() - self.middle
        if not self.deskew:
            return place
        turn = parameter("turn", fixed(16, 16, signed=True, count=3))
        shift = parameter("shift", fixed(self.bits - 1, 2, signed=True, count=3))
        sweep = (cross(turn, place) + shift).floor()
        return (place + (sweep * (point.time - 0.5)).round()).clip(-self.middle, self.middle - 1)

    def _moved(self, place: Vector) -> dict[str, Value | Vector]:
        rotation = parameter("rotation", fixed(18, _ROTATION_FRACTION, signed=True, count=9))
        translation = parameter("translation", fixed(self.bits + 6, 4, signed=True, count=3))
        turned = Vector(rotation[3 * i : 3 * i + 3].dot(place).floor(4) for i in range(3))
        placed, reach = (turned + translation).floor(), self.middle / self.cell_steps
        return {
            **dict(zip("xyz", placed.bits(0, self.bits).position(), strict=True)),
            "inside": (placed[0] | placed[1] | placed[2]) >> self.bits == 0,
            "lever": (turned / self.cell_steps).floor(4).clip(-reach, reach - 1 / 16),
        }

    def _products(self, part: Value, factors: Vector) -> dict[str, Value | Vector]:
        products = []
        for start in range(0, len(_PAIRS), self.k):
            pairs = [_PAIRS[min(start + i, len(_PAIRS) - 1)] for i in range(self.k)]
            left, right = (Vector(factors[i] for i in side) for side in zip(*pairs, strict=True))
            products.append(left[part] * right[part])
        return {"part": part, "products": Vector(products)}


def _factors(plane: Record, lever: Vector) -> Vector:
    # Tukey's biweight, as its square root on both factors of each product.
    share = (abs(plane.distance) * parameter("per_scale", fixed(12, 8))).floor(8).clip(0, 1)
    root = ((1 - share * share).floor(8) * plane.smooth).floor(8)
    normal = (plane.normal * root).floor(12)
    weighted = [plane.distance * root, *(lever * root), root, plane.tilt * root]
    factors = [*cross(lever, normal), *normal, *weighted, where(root > 0, 1, 0)]
    return Vector(
        (factor * 2.0**fraction).floor()
        for factor, fraction in zip(factors, _FRACTIONS.tolist(), strict=True)
    )


def _within(values: np.ndarray, limit: float) -> np.ndarray:
    return np.clip(values, -limit, math.nextafter(limit, 0))
