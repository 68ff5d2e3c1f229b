"""The plane through each query's neighbours, and how far it can be trusted. Lengths are in cells.

For points near a plane, every column of the adjugate of their scatter matrix lies along its normal.
So the fit needs no eigenvector, and the adjugate's trace measures the area that the points span.
"""

from __future__ import annotations

import math
from functools import partial

from streamgrid import Record, Stream, Value, Vector, where

# A patch that is narrower than this, as one ring is, has no normal. One as thick has no weight.
NARROWEST, THICKEST = 0.15, 0.5
_UPPER = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
_ROOTS = 128


def planes(neighbors: Stream, k: int, cell_steps: int) -> Stream:
    """For each query with `k` neighbours that span a plane: its `normal` and `distance` from it.

    The plane passes through the nearest neighbour, since their mean lies inside a curved surface.
    `smooth` falls from 1 to 0 with their thickness. `tilt` is the variance of the normal that this
    thickness causes, times `tilt_scale(k)`.
    """
    # The scatter matrix is k * k times the covariance, and this brings it back near that.
    shrink = 2.0 ** -(k * k - 1).bit_length()
    narrowest = _roughly(NARROWEST**2 * k * k * shrink)
    per_thickness = _roughly(1 / (THICKEST**2 * k * max(k - 3, 1) * shrink))

    sums = neighbors.map(partial(_moments, cell_steps=cell_steps), name="moments").reduce("sum", k)
    # Several stages, so that what waits for a long step does so in a buffer and not in registers.
    whole = sums.filter(lambda total: total.count == k, name="whole")
    spans = whole.map(partial(_scatter, k=k, shrink=shrink), name="scatter").map(_span, name="span")
    wide = spans.filter(lambda span: span.area > span.spread * narrowest, name="wide")
    fits = wide.map(_per_area, name="fit")
    return fits.map(
        partial(_plane, per_thickness=per_thickness), wide.row, sums.nearest, name="plane"
    )


def tilt_scale(k: int) -> int:
    """A fit takes 3 of the neighbours' degrees of freedom, and a normal tilts in 2 directions."""
    return 2 * max(k - 3, 1)


def cross(a: Vector, b: Vector) -> Vector:
    return Vector(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))


def _moments(neighbor: Record, cell_steps: int) -> dict[str, Value | Vector | int]:
    offset = (Vector([neighbor.dx, neighbor.dy, neighbor.dz]).steps() / cell_steps).floor(8)
    return {
        "count": 1,
        "nearest": where(neighbor.rank == 0, offset, 0),
        "first": offset,
        "second": Vector(offset[i] * offset[j] for i, j in _UPPER),
    }


def _scatter(total: Record, k: int, shrink: float) -> Vector:
    outer = Vector(total.first[i] * total.first[j] for i, j in _UPPER)
    return ((total.second * k - outer) * shrink).floor(15).clip(-4, 4 - 2**-15)


def _span(scatter: Vector) -> dict[str, Value | Vector]:
    """The adjugate's largest `column`, the same `row` of the matrix, and the traces of both."""
    xx, xy, xz, yy, yz, zz = scatter
    top = [yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy]
    rest = [xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy]
    a, b, c, d, e, f = Vector(top + rest).floor(16).clip(-2, 2 - 2**-16)
    first, second = (a >= d) & (a >= f), d >= f

    def largest(*options: list[Value]) -> Vector:
        return where(first, Vector(options[0]), where(second, *map(Vector, options[1:])))

    return {
        "column": largest([a, b, c], [b, d, e], [c, e, f]),
        "row": largest([xx, xy, xz], [xy, yy, yz], [xz, yz, zz]),
        "area": (a + d + f).clip(0, 2 - 2**-16),
        "spread": (xx + yy + zz).clip(0, 4 - 2**-15),
    }


def _per_area(span: Record) -> dict[str, Value | Vector]:
    """The normal times its own largest entry, and the inverse of the patch's squared width."""
    return {
        "leaning": span.column.divide(span.area, 12).clip(-1, 1),
        "narrowness": span.spread.divide(span.area, 4).clip(0, 127),
    }


def _plane(
    fit: Record, row: Vector, nearest: Vector, per_thickness: float
) -> dict[str, Value | Vector]:
    inverse_roots = Vector(min((_ROOTS / (i + 0.5)) ** 0.5, 1.75) for i in range(_ROOTS))
    largest = (fit.leaning.max() * _ROOTS).floor().clip(0, _ROOTS - 1)
    normal = (fit.leaning * inverse_roots[largest].floor(9)).floor(12).clip(-1, 1)
    thickness = row.dot(fit.leaning).floor(15).clip(0, 1)
    return {
        "normal": normal,
        "distance": (-normal.dot(nearest)).floor(12).clip(-2, 2),
        "smooth": (1 - thickness * per_thickness).floor(8).clip(0, 1),
        "tilt": (thickness * fit.narrowness).floor(12).clip(0, 2),
    }


def _roughly(number: float) -> float:
    """To three bits, which makes a small multiplier."""
    mantissa, exponent = math.frexp(number)
    return math.ldexp(round(mantissa * 8), exponent - 3)
