"""The second graph: from two scans' features and a pose to the 6 x 6 normal equations.

Past the transform everything is a plain number of coordinate steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from streamgrid import (
    Approximation,
    Graph,
    Record,
    Stream,
    Value,
    Vector,
    fixed,
    gather,
    knn,
    parameter,
    source,
    where,
)
from streamgrid.pipelines.odometry.features import QUERY_SHARE

# In metres: how far a query's neighbours may be, and how far from their plane or line.
REACH = 3.0
THICKNESS = 0.08
# Chunks have this much more room for queries than an average one needs.
_QUERY_ROOM = 1.25
_MOST_QUERY_SLOTS = 2**20
_NORMAL_FRACTION = 8
_FLATNESS = 6
_LEVER_BITS = 11
_FACING_COSINE = 0.75
_PAIRS = np.transpose(np.triu_indices(7)).tolist()


@dataclass(frozen=True)
class Equations:
    """`hessian @ (turn, shift) = -gradient`, in radians and metres, from `matches` queries.

    `facing` planar queries found a plane that faces the weakest direction; `holding` matched it.
    """

    hessian: np.ndarray
    gradient: np.ndarray
    matches: int
    facing: int
    holding: int


def query_slots(approximation: Approximation) -> int:
    """The number of queries that a chunk has room for."""
    granule = math.lcm(approximation.leaf, approximation.group)
    return math.ceil(approximation.chunk * _QUERY_ROOM / QUERY_SHARE / granule) * granule


def matching_graph(approximation: Approximation, k: int, units: int | None) -> Graph:
    placed = replace(approximation, split="serial", min_range=None, max_range=None)
    step = float(approximation.resolution)
    reach = min(math.ceil(REACH / step), 2**12 - 1)
    references = source("references", placed).map(_in_steps, name="references.steps")
    queries = source("queries", placed, chunk=query_slots(placed), attributes={"edge": fixed(1)})
    moved = queries.map(lambda query: _moved(query, placed.bits), name="transform")

    found = knn(moved["x", "y", "z"], references, k=k, units=units)
    near = found.filter(lambda lists: lists.distance2[-1].steps() <= reach**2, name="near")
    shapes = _shapes(gather(near.index, references), k, reach)
    # Several stages, so that what waits for a long step does so in a buffer and not in registers.
    offsets = moved.map(
        lambda query, shape: (query.place - shape.centre).clip(-reach, reach), shapes, name="apart"
    )
    fitting = shapes.filter(partial(_fits, thickness=THICKNESS / step), moved.edge, name="fits")
    normals = fitting.map(_direction, offsets, moved.edge, name="direction").map(_unit, name="unit")
    rows = normals.map(partial(_row, reach=reach), offsets, moved["lever", "edge"], name="residual")
    terms = rows.map(_products, name="products")
    return Graph(sums=terms.reduce("sum", "frame", longest=_MOST_QUERY_SLOTS, name="equations"))


def pose_parameters(
    pose: np.ndarray, scale: float, weakest: np.ndarray, approximation: Approximation
) -> dict[str, ArrayLike]:
    """A residual of `scale` metres gets no weight. `weakest` is the motion that planes may face."""
    rotation, step = pose[:3, :3], float(approximation.resolution)
    return {
        # Parameters are floored, and a coordinate stands for the middle of its step.
        "rotation": rotation + 2.0**-17,
        "translation": pose[:3, 3] + rotation @ np.full(3, step / 2),
        "per_scale": min(step / scale, 0.5),
        "weakest": np.clip(weakest * _units(approximation)[:6], -1.9, 1.9),
    }


def equations_from(sums: np.ndarray, approximation: Approximation) -> Equations:
    """Unpacks the graph's output, which has no row if no query matched."""
    products, counts = np.split(sums[0] if len(sums) else np.zeros(len(_PAIRS) + 3), [-3])
    table, units = np.zeros((7, 7)), _units(approximation)
    table[np.triu_indices(7)] = products
    table = (table + np.triu(table, 1).T) * np.outer(units, units)
    return Equations(table[:6, :6], table[:6, 6], *map(int, counts))


def _units(approximation: Approximation) -> np.ndarray:
    """What 1 stands for in each number of a row: its turn, its shift and its distance."""
    step = float(approximation.resolution)
    return np.array([step * 2.0 ** (approximation.bits - _LEVER_BITS)] * 3 + [1] * 3 + [step])


def _in_steps(point: Record) -> dict[str, Value]:
    return dict(zip("xyz", point.xyz.steps(), strict=True))


def _moved(query: Record, bits: int) -> dict[str, Value | Vector]:
    rotation = parameter("rotation", fixed(18, 16, signed=True, count=9))
    translation = parameter("translation", fixed(bits + 4, 4), unit="position")
    turned = Vector(rotation[3 * i : 3 * i + 3].dot(query.xyz).floor(4) for i in range(3))
    place = (turned + translation).steps().floor()
    return {
        # A query that leaves the references' box searches from its side, and keeps its true place.
        **dict(zip("xyz", place.clip(0, 2**bits - 1), strict=True)),
        "place": place,
        "lever": (turned.steps() * 2.0 ** (_LEVER_BITS - bits)).floor().clip(*_signed(_LEVER_BITS)),
        "edge": query.edge == 1,
    }


def _shapes(neighbors: Stream, k: int, reach: int) -> Stream:
    """For each query's `k` neighbours: their centre, and the line and plane that they span.

    The line runs to the neighbour farthest from the centre. The plane also holds the one farthest
    from that line. `thickness` is the most that any is off the plane, times the normal's length.
    """

    def widest(vectors: Stream, name: str) -> Stream:
        return vectors.top_k(1, lambda v: abs(v).sum(), k, name=name)

    centres = neighbors.reduce("mean", k, name="mean").map(lambda c: c.xyz.floor(1), name="centre")
    offsets = neighbors.map(
        lambda p, centre: (p.xyz - centre).clip(-reach, reach), centres.broadcast(), name="offset"
    )
    lines = widest(offsets, "line")
    normals = widest(offsets.map(_cross, lines.broadcast(), name="cross"), "normal")
    heights = offsets.map(lambda o, normal: abs(o.dot(normal)), normals.broadcast(), name="height")
    return centres.map(
        lambda *each: dict(zip(("centre", "line", "normal", "thickness"), each, strict=True)),
        lines,
        normals,
        heights.reduce("max", k, name="thickness"),
        name="shape",
    )


def _fits(shape: Record, edge: Value, thickness: float) -> Value:
    """Whether the neighbours of an edge lie on a line, or those of a planar query on a plane."""
    area, length = _length(shape.normal), _length(shape.line)
    is_line = area < length * thickness
    # Noise sets the normal of a patch that is not much wider than it is thick.
    is_wide = shape.thickness.floor() * length.floor() * _FLATNESS < area.floor() ** 2
    return where(edge, is_line, ~is_line & is_wide & (shape.thickness < area * thickness))


def _direction(shape: Record, offset: Vector, edge: Value) -> Vector:
    """The way from the line or plane to the query, shifted down so that dividers are short."""
    vector = where(edge, _cross(_cross(shape.line, offset), shape.line), shape.normal).floor()
    for shift in (16, 8, 4, 2, 1):
        vector = where(abs(vector).max() >= 2 ** (9 + shift), vector >> shift, vector)
    return vector.clip(*_signed(10))


def _unit(vector: Vector) -> Vector:
    return vector.divide(_length(vector).floor(), _NORMAL_FRACTION).clip(-1, 1)


def _row(normal: Vector, offset: Vector, query: Record, reach: int) -> dict[str, Value | Vector]:
    """The query's row of the Jacobian and its distance from the plane or line, both weighted."""
    distance = normal.dot(offset).floor(2).clip(-reach, reach)
    # Tukey's biweight, as its square root on both factors of each product.
    share = (abs(distance) * parameter("per_scale", fixed(18, 18))).floor(8).clip(0, 1)
    weight = (1 - share * share).floor(8)
    turn = _cross(query.lever, normal).floor(2)
    weakest = parameter("weakest", fixed(16, 14, signed=True, count=6))
    faces = ~query.edge & (abs(weakest.dot([*turn, *normal])) > _FACING_COSINE)
    return {
        "turn": (turn * weight).floor(2),
        "shift": (normal * weight).floor(_NORMAL_FRACTION),
        "distance": (distance * weight).floor(4),
        "counts": Vector([share < 1, faces, faces & (share < 1)]),
    }


def _products(row: Record) -> list[Value]:
    factors = [*row.turn, *row.shift, row.distance]
    return [*(factors[i] * factors[j] for i, j in _PAIRS), *row.counts.steps()]


def _cross(a: Vector, b: Vector) -> Vector:
    return Vector(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))


def _length(vector: Vector) -> Value:
    """A length with no root, from 3% under to 14% over. It only sets weights and limits."""
    sizes = abs(vector)
    return (sizes.max() * 5 + sizes.sum() * 3) / 8


def _signed(bits: int) -> tuple[int, int]:
    return -(2**bits), 2**bits - 1
