"""The hardware that draws a tile: projection in traced expressions, the sort, and blending.

An ellipse is worked out in pixels from the tile's first. For one too large for that, the unit is
2 ** `coarseness` pixels, so that no word grows with a Gaussian's size or its nearness.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import streamgrid as sg
from streamgrid.pipelines.splat.chip import formats
from streamgrid.pipelines.splat.chip.numbers import (
    MANTISSA_BITS,
    doubled,
    halved,
    normalised,
    raw,
    roots,
    saturated,
    tabulated,
    with_point,
)
from streamgrid.pipelines.splat.projection import BLUR

Fields = dict[str, sg.Value | sg.Vector]

# A size is below 2 ** this many units, and has this many bits after the point.
_SIZE_ORDER, _UNIT_FRACTION = 8, 7
_LARGEST, _FARTHEST = 2**_SIZE_ORDER, 2 ** (_SIZE_ORDER + 2)
# A depth is at least 2 ** -this of the largest coordinate from the eye, or nothing is drawn.
_GRAZING = 7
_SHIFT_BITS, _MOST_SHIFT = 4, 15
# The most pixels that a lane of an `auto` tile sends in a cycle.
_MOST_BANKS = 8
# The blur in units, as a size. It stops shrinking where the slopes would outgrow their words.
_BLURS = [BLUR**0.5 * formats.DEVIATION / 2 ** min(coarseness, 2) for coarseness in range(16)]
# The sizes from the centre at which alpha is too faint, by the high bits of the faintness.
_REACHES = np.ceil(np.sqrt(8 - np.arange(32) / 4) * 32) / 32
# 1 / √x in the middle of each 1/128, for a squared length of 1/4 to 3.
_INVERSE_LENGTHS = np.rint(511 / np.sqrt(np.maximum(np.arange(385) + 0.5, 32) / 32)) / 256


def auto_tile(lane_cycles: int) -> tuple[int, int]:
    """The largest square, up to 128 a side, that leaves in a period of so many `lane_cycles`."""
    side = next((n for n in (128, 64, 32) if n * n < _MOST_BANKS * lane_cycles), 16)
    return side, side


@dataclass(frozen=True)
class Chip:
    """The settings that shape the hardware. `tile` is a width and a height."""

    approximation: sg.Approximation
    degree: int
    tile: tuple[int, int]
    lanes: int
    cycles: int
    sorts: bool

    def graph(self) -> sg.Graph:
        """A frame is the Gaussians that may show in one tile, roughly from front to back."""
        return sg.Graph(pixels=self._blended(self._ellipses()).color)

    @cached_property
    def probe(self) -> sg.Graph:
        """The same for the kernels alone, with the rows in their order, and how many were drawn."""
        ellipses = self._ellipses(index="origin")
        order = ellipses.origin if self.sorts else ellipses.depth.compact()
        return sg.Graph(pixels=self._blended(ellipses), order=order)

    def _blended(self, ellipses: sg.Stream) -> sg.Stream:
        return sg.blend(ellipses, *self.tile, lanes=self.lanes, cycles=self.cycles)

    def _ellipses(self, index: str | None = None) -> sg.Stream:
        fields = formats.gaussian_fields(self.approximation.bits, self.degree)
        gaussians = sg.source(
            "gaussians", self.approximation, attributes=fields, coordinates=False, packed=True
        )
        sights = gaussians.map(self._sight, name="sight")
        centers = sights.map(self._center, gaussians, name="center")
        shadows = centers.map(self._shadows, gaussians, name="shadows")
        shapes = shadows.map(_shape, centers, name="shape")
        colors = sights.map(self._color, gaussians, name="color")
        ellipses = shapes.map(self._ellipse, centers, gaussians, colors, name="ellipse")
        ellipses = ellipses.filter(lambda ellipse: ellipse.shows, name="cull")
        return sg.sort(ellipses, "depth", index=index) if self.sorts else ellipses

    @cached_property
    def _camera(self) -> sg.Record:
        fields = formats.parameter_fields(self.approximation.bits)
        return sg.Record({name: sg.parameter(name, field) for name, field in fields.items()})

    @cached_property
    def _axes(self) -> list[sg.Vector]:
        axes = with_point(self._camera.axes, formats.AXES_FRACTION)
        return [axes[0:3], axes[3:6], axes[6:9]]

    def _sight(self, gaussian: sg.Record) -> Fields:
        """The line from the eye to the centre is `way` × 2 ** (`order` + 1) fine steps."""
        offset = gaussian.center - self._camera.eye
        bits = self.approximation.bits + formats.FINE_BITS + formats.EYE_BITS
        sizes, order = normalised(list(abs(offset)), 0, bits)
        return {
            "way": with_point(sg.where(offset < 0, -sizes, sizes), MANTISSA_BITS),
            "order": order,
        }

    def _center(self, sight: sg.Record, gaussian: sg.Record) -> Fields:
        """The centre in units, its depth, and what turns the Gaussian's sizes into units."""
        camera, fraction = self._camera, MANTISSA_BITS - 1
        x, y, z = (saturated(sight.way.dot(axis), 2, fraction) for axis in self._axes)
        least = fraction - _GRAZING
        (mantissa,), order = normalised(
            [raw(z, fraction).bits(0, MANTISSA_BITS)], least, MANTISSA_BITS
        )
        depth = (sight.order + order << formats.DEPTH_FRACTION) + mantissa.bits(1, fraction - 1)
        inverse = tabulated(np.reciprocal, mantissa, stride=1)
        slopes = halved((sg.Vector([x, y]) * inverse).floor(18) << _GRAZING, order, 3)

        # The largest size is below 2 ** (excess + _SIZE_ORDER) pixels.
        bias = formats.EXPONENT_BIAS - formats.DEPTH_BIAS + _SIZE_ORDER
        exponent = gaussian.sizes >> 3 * formats.SIZE_BITS
        excess = (exponent + camera.focus - bias) - (sight.order + order)
        coarseness, fineness = (each.clip(0, _MOST_SHIFT) for each in (excess, -excess))
        finest = (slopes << _MOST_SHIFT).floor(_UNIT_FRACTION)
        center = halved(finest, coarseness + (_MOST_SHIFT - camera.focus), _SHIFT_BITS + 1)
        guard = with_point(camera.guard, formats.GUARD_FRACTION)
        return {
            "center": saturated(center, _FARTHEST, _UNIT_FRACTION),
            "slopes": saturated(slopes, 2, formats.GUARD_FRACTION).clip(guard[:2], guard[2:]),
            "zoom": halved((inverse << _SIZE_ORDER).floor(9), fineness, _SHIFT_BITS),
            "coarseness": coarseness,
            "depth": depth,
            "is_ahead": (z >= 2.0**-_GRAZING) & (depth >= camera.near),
        }

    def _shadows(self, center: sg.Record, gaussian: sg.Record) -> Fields:
        """How far each of the Gaussian's own three axes reaches `across` and `down` the image."""
        w, x, y, z = with_point(gaussian.rotation, formats.ROTATION_FRACTION)
        xx, yy, zz, xy, xz, yz, wx, wy, wz = (
            (product << 1).floor(14)
            for product in (x * x, y * y, z * z, x * y, x * z, y * z, w * x, w * y, w * z)
        )
        own_axes = [
            sg.Vector([1 - (yy + zz), xy + wz, xz - wy]),
            sg.Vector([xy - wz, 1 - (xx + zz), yz + wx]),
            sg.Vector([xz + wy, yz - wx, 1 - (xx + yy)]),
        ]
        bits, (*sideways, forward) = formats.SIZE_BITS, self._axes
        sizes = sg.Vector(gaussian.sizes.bits(i * bits, bits) for i in range(3))
        sizes = (with_point(sizes, bits) * center.zoom).floor(9)
        shadows: Fields = {}
        for name, axis, slope in zip(("across", "down"), sideways, center.slopes, strict=True):
            jacobian = (axis - (forward * slope).floor(formats.AXES_FRACTION)).floor(15)
            shares = saturated(sg.Vector(own.dot(jacobian) for own in own_axes), 1, 15)
            shadows[name] = (shares * sizes).round(_UNIT_FRACTION)
        return shadows

    def _color(self, sight: sg.Record, gaussian: sg.Record) -> sg.Vector:
        color = with_point(gaussian.base, formats.BASE_FRACTION)
        if self.degree:
            way = sight.way.floor(10)
            inverse = sg.Vector(_INVERSE_LENGTHS.tolist())[raw(way.dot(way).floor(7), 7)]
            x, y, z = saturated(way * inverse, 1, 9)
            sheen = with_point(gaussian.sheen, formats.SHEEN_FRACTION)
            basis = formats.harmonics(x, y, z, lambda product: product.floor(9))[: len(sheen) // 3]
            color += sg.Vector(sheen[channel::3].dot(basis) for channel in range(3))
        return color.round().clip(0, 1023)

    def _ellipse(
        self, shape: sg.Record, center: sg.Record, gaussian: sg.Record, color: sg.Vector
    ) -> Fields:
        """The fields that `blend` takes, and whether they can colour a pixel of the tile."""
        (x, y), coarseness, corner = center.center, center.coarseness, self._camera.corner
        reach = sg.Vector(_REACHES.tolist())[gaussian.faintness >> 5]
        wide, tall = ((size * reach).floor(_UNIT_FRACTION) for size in (shape.width, shape.height))
        is_near = (
            (x + wide >= 0) & (x - wide <= corner[0]) & (y + tall >= 0) & (y - tall <= corner[1])
        )
        last_column, last_row = (side - 1 for side in self.tile)
        is_coarse = coarseness > 0
        left = sg.where(is_coarse, 0, ((x - wide).floor() + 1).clip(0, last_column))
        right = sg.where(is_coarse, corner[0], sg.minimum((x + wide).floor(), corner[0]))
        row = sg.where(is_coarse, 0, y.floor().clip(0, last_row))

        across, down = (saturated(each, _FARTHEST, _UNIT_FRACTION) for each in (left - x, row - y))
        u, v, most = (
            across * shape.u_by_x,
            across * shape.v_by_x + down * shape.v_by_y,
            max(self.tile),
        )
        slopes = {
            name: saturated(
                halved(shape[name], coarseness, _SHIFT_BITS).round(14), 2, 14, signed=sign
            )
            for name, sign in (("u_by_x", False), ("v_by_x", True), ("v_by_y", False))
        }
        is_seen = center.is_ahead & (gaussian.faintness < formats.FAINTEST)
        return {
            "left": left,
            "right": right.clip(0, last_column),
            "row": row,
            "u": saturated(u, 2 * most, 9),
            "v": saturated(v, 2 * most, 9),
            **slopes,
            "spread": saturated(
                doubled(shape.spread, coarseness, _SHIFT_BITS), 512, 8, signed=False
            ),
            "faintness": with_point(gaussian.faintness, formats.FAINTNESS_FRACTION),
            "color": color,
            "depth": center.depth,
            "shows": is_seen & is_near & (abs(v.floor()) < 2 * most),
        }


def _shape(shadows: sg.Record, center: sg.Record) -> Fields:
    """The conic as two squares, u² + v², and the extent. The covariance is the shadows' products.

    `down` is split into its part along `across`, and the rest. Unlike a determinant, that cancels
    no large numbers when an ellipse is long and thin.
    """
    blur, blur2 = sg.Vector([[size, size**2] for size in _BLURS])[center.coarseness]
    width, u_by_x = roots(shadows.across.dot(shadows.across) + blur2)
    *along, blurred = saturated(sg.Vector([*shadows.across, blur]) * u_by_x, 1, 16)
    slant = saturated(shadows.down.dot(along), _LARGEST, 9)
    rest = sg.Vector([*(shadows.down - sg.Vector(along) * slant), blurred * slant])
    rest = saturated(rest, _LARGEST, 8)
    spread, v_by_y = roots(rest.dot(rest) + blur2)
    width, spread = (saturated(size, 2 * _LARGEST, 8, signed=False) for size in (width, spread))
    # This is at most an eighth above the root of their squares.
    height = sg.maximum(abs(slant), spread) + sg.minimum(abs(slant), spread) * 0.5
    return {
        "u_by_x": u_by_x,
        "v_by_x": saturated((-(slant * v_by_y).floor(12) * u_by_x).round(14), 8, 14),
        "v_by_y": v_by_y,
        "spread": spread,
        "width": width,
        "height": height.floor(_UNIT_FRACTION),
    }
