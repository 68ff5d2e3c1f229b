"""The normal of the plane through some points, in whole numbers and with no iteration in time.

It is the eigenvector of their covariance with the least eigenvalue. The adjugate has the same
eigenvectors, and that one with the greatest eigenvalue, so each column of a high power of the
adjugate points along it. A symmetric matrix is a vector of xx, yy, zz, yz, zx and xy.
"""

from __future__ import annotations

import streamgrid as sg

# A neighbourhood may be a hundred times longer than wide, which takes 13 bits of its covariance.
COVARIANCE_BITS = 22
# With a sign, one multiplier of an FPGA takes these.
POWER_BITS = 17
# With the last product, that gives the adjugate's 16th power.
SQUARINGS = 3
# Rounding the covariance moves its eigenvalues by less than this.
ROUNDING = 4
NORMAL_FRACTION = 14


def moments(spoke: sg.Vector) -> dict[str, sg.Vector | int]:
    """The terms whose sums over the points `normal` takes."""
    return {"count": 1, "first": spoke, "second": _outer(spoke)}


def normal(sums: sg.Record, sight: sg.Vector) -> sg.Vector:
    """The unit normal on the side of `sight`, or zero if the points span no plane."""
    scatter = sums["count"] * sums.second - _outer(sums.first)
    covariance = _shrunk(scatter, COVARIANCE_BITS, stages=6)
    adjugate = _adjugate(covariance)
    spans_plane = adjugate[:3].sum() > ROUNDING * covariance[:3].sum()
    power = _shrunk(adjugate, POWER_BITS)
    for _ in range(SQUARINGS):
        power = _shrunk(_squared(power), POWER_BITS)
    (xx, yy, zz), (x, y, z) = power[:3], _columns(power)
    longest = sg.where(xx >= sg.maximum(yy, zz), x, sg.where(yy >= zz, y, z))
    along = _shrunk(sg.Vector(column.dot(longest) for column in (x, y, z)), POWER_BITS)
    along = sg.where(along.dot(sight) < 0, -along, along)
    unit = along * sg.reciprocal(sg.sqrt(along.dot(along), 2), 2 * POWER_BITS)
    return sg.where(spans_plane, unit.round(NORMAL_FRACTION).clip(-1, 1), 0)


def _outer(vector: sg.Vector) -> sg.Vector:
    x, y, z = vector
    return sg.Vector([x * x, y * y, z * z, y * z, z * x, x * y])


def _columns(matrix: sg.Vector) -> list[sg.Vector]:
    xx, yy, zz, yz, zx, xy = matrix
    return [sg.Vector(column) for column in ((xx, xy, zx), (xy, yy, yz), (zx, yz, zz))]


def _adjugate(matrix: sg.Vector) -> sg.Vector:
    xx, yy, zz, yz, zx, xy = matrix
    diagonal = [yy * zz - yz * yz, zz * xx - zx * zx, xx * yy - xy * xy]
    return sg.Vector([*diagonal, zx * xy - xx * yz, xy * yz - yy * zx, yz * zx - zz * xy])


def _squared(matrix: sg.Vector) -> sg.Vector:
    xx, yy, zz, yz, zx, xy = matrix
    yz2, zx2, xy2 = matrix[3:] * matrix[3:]
    diagonal = [xx * xx + zx2 + xy2, yy * yy + xy2 + yz2, zz * zz + yz2 + zx2]
    others = [(yy + zz) * yz + zx * xy, (zz + xx) * zx + xy * yz, (xx + yy) * xy + yz * zx]
    return sg.Vector([*diagonal, *others])


def _shrunk(numbers: sg.Vector, bits: int, stages: int = 5) -> sg.Vector:
    """Halved, fewer than `2**stages` times, until the sizes of the first three fit `bits` together.

    No entry of our matrices is larger than their trace, so all then fit in `bits` and a sign.
    """
    size = abs(numbers[:3]).sum()
    for shift in (2**stage for stage in reversed(range(stages))):
        is_large = size >= 2 ** (bits + shift - 1)
        size, numbers = (sg.where(is_large, each >> shift, each) for each in (size, numbers))
    return (numbers + 2**bits).bits(0, bits + 1) - 2**bits
