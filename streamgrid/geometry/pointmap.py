"""Scale-and-shift normalisation of pointmaps: images whose pixels are x, y, z."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.arrays import Array, as_array, dtype_name, library, like, to_numpy
from streamgrid.errors import InputError

_OBJECT_CENTRIC = ("object_scene", "object_quantile", "object_norm_median")
_APPARENT_SIZE = ("apparent_scene", "apparent_object")
_DISPARITY = ("disparity_scene", "disparity_object")
_MASKED = (*_OBJECT_CENTRIC, "apparent_object", "disparity_object")
POINTMAP_VARIANTS = ("basic", *_OBJECT_CENTRIC, *_APPARENT_SIZE, *_DISPARITY)

_LONGEST_SIDE = 2048
_LONGEST_MASK_SIDE = 4096


@dataclass(frozen=True)
class NormalizedPointmap:
    """`points` has the layout, type and device of the input. `scale` and `shift` are 3 values."""

    points: Array
    scale: np.ndarray
    shift: np.ndarray
    variant: str

    def denormalize(self, points: Array = None) -> Array:
        """`points`, by default this map's own, in the original units. NaN stays NaN."""
        points = self.points if points is None else _checked_points(points)
        matrix = np.diag([*self.scale, 1.0])
        matrix[3, :3] = self.shift
        with np.errstate(all="ignore"):
            x, y, z = _transform(_planes(points), matrix)
            if self.variant in _DISPARITY:
                z = library(points).exp(z)
                x, y = x * z, y * z
        return _stack_like([x, y, z], points)


def normalize_pointmap(
    pointmap: Array,
    mask: Array = None,
    variant: str = "basic",
    *,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    allow_override: bool = False,
    scale_factor: float = 1.0,
    quantile_drop: float = 0.1,
    log_shift: float = 0.0,
    clip: float | None = None,
    require_valid: bool = False,
) -> NormalizedPointmap:
    """Shift and scale a 3 × H × W, H × W × 3 or N × 3 pointmap to a canonical range.

    `mask` holds values in 0..1, and those above 0.5 select the object; an image mask of another
    size is resized by nearest neighbour. Without one, the object is the whole scene. A median
    ignores NaN and takes the lower middle value. A point with a non-finite coordinate, or beyond
    `clip`, becomes three NaN. docs/files.md has each variant's formula and rules for overrides.

    Gradients reach a tensor's points; the scale and shift count as constants.
    """
    _check_settings(variant, scale_factor, quantile_drop, log_shift, clip)
    pointmap = _checked_points(pointmap)
    planes = _planes(pointmap)
    if planes[0].ndim == 2:
        _check_sides(planes[0].shape, _LONGEST_SIDE, "pointmap")
    selected = _selection(mask, tuple(planes[0].shape))
    scale, shift = _override(scale, "scale"), _override(shift, "shift")
    xp = library(pointmap)

    with np.errstate(all="ignore"):
        if variant in _DISPARITY:
            planes = [planes[0] / planes[2], planes[1] / planes[2], xp.log(planes[2])]
        scene = np.stack([to_numpy(plane).ravel() for plane in planes])
        if variant in _OBJECT_CENTRIC:
            chosen = _object_points(scene, selected)
            found = _object_centric(scene, chosen, variant, quantile_drop, require_valid)
            scale = scale if allow_override and scale is not None else found[0] * scale_factor
            shift = shift if allow_override and shift is not None else found[1]
        elif scale is None or shift is None:
            chosen = _object_points(scene, selected) if variant in _MASKED else scene
            scale, shift = _from_depth(chosen, variant, scale_factor, log_shift)
        scale, shift = np.full(3, scale, scene.dtype), np.full(3, shift, scene.dtype)

        planes = _transform(planes, _inverse_matrix(scale, shift))
        _check_overflow(scene, planes)
        if clip:
            beyond = _clipped_size(planes, variant) > clip
            planes = [xp.where(beyond, math.nan, plane) for plane in planes]
    return NormalizedPointmap(_stack_like(planes, pointmap), scale, shift, variant)


def _object_centric(
    scene: np.ndarray, chosen: np.ndarray, variant: str, quantile_drop: float, require_valid: bool
) -> tuple[float, ArrayLike]:
    """The scale, not yet multiplied by `scale_factor`, and the shift of the `chosen` points."""
    if not np.isfinite(chosen).any():
        if require_valid:
            raise InputError("the mask selects no finite point. Check the mask and the pointmap.")
        return 1.0, 0.0
    shift = np.array([_median(axis) for axis in chosen], scene.dtype)
    if variant == "object_scene":
        return _median(abs(scene - shift[:, None]).max(axis=0)), shift
    radius = np.linalg.norm(chosen - shift[:, None], axis=0)
    radius = radius[~np.isnan(radius)]
    if variant == "object_norm_median" or not len(radius):
        return _median(radius), shift
    low, high = np.quantile(radius, [quantile_drop, 1 - quantile_drop])
    return 2 * float(high - low), shift


def _from_depth(
    points: np.ndarray, variant: str, scale_factor: float, log_shift: float
) -> tuple[float, ArrayLike]:
    """The scale and shift of the variants that are not object-centric."""
    depth = _median(points[2])
    if variant in _APPARENT_SIZE:
        return depth * scale_factor, 0.0
    if variant == "disparity_object":
        return 1.0, [_median(points[0]), _median(points[1]), depth]
    if variant == "disparity_scene":
        return 1.0, [0, 0, depth + log_shift]
    sizes = abs(points - np.array([[0], [0], [depth]]))
    return np.nansum(sizes) / np.count_nonzero(~np.isnan(sizes)), [0, 0, depth]


def _median(values: np.ndarray) -> float:
    values = values[~np.isnan(values)]
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle]) if len(values) else math.nan


def _object_points(scene: np.ndarray, selected: np.ndarray) -> np.ndarray:
    if not selected.any():
        raise InputError("the mask selects no pixel: an object needs values above 0.5.")
    return scene[:, selected]


def _inverse_matrix(scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    matrix = np.diag([*(1 / scale), 1.0])
    matrix[3, :3] = -shift * (1 / scale)
    if not ((scale > 0).all() and np.isfinite(scale).all() and np.isfinite(matrix).all()):
        raise InputError(
            f"scale {scale.tolist()} and shift {shift.tolist()} give no finite transform with a "
            "positive scale. Check that the points are finite, distinct and in front of the camera."
        )
    return matrix


def _transform(planes: list[Array], matrix: np.ndarray) -> list[Array]:
    """Row vectors times `matrix`, zeros included, so one bad coordinate spoils all three."""
    x, y, z = planes
    entries = like(matrix, x)
    *moved, weight = (
        x * entries[0, i] + y * entries[1, i] + z * entries[2, i] + entries[3, i] for i in range(4)
    )
    return [plane / weight for plane in moved]


def _check_overflow(before: np.ndarray, planes: list[Array]) -> None:
    was_finite = np.isfinite(before).all(axis=0)
    if not all(np.isfinite(to_numpy(plane).ravel()[was_finite]).all() for plane in planes):
        raise InputError(f"the normalised points overflow {before.dtype}. Use a larger scale.")


def _clipped_size(planes: list[Array], variant: str) -> Array:
    x, y, z = planes
    if variant in _OBJECT_CENTRIC:
        return (x * x + y * y + z * z) ** 0.5
    return abs(z) if variant in _DISPARITY else z


def _checked_points(points: Array) -> Array:
    points = as_array(points, "pointmap", np.float64)
    if dtype_name(points) not in ("float32", "float64"):
        raise InputError(f"pointmap is {dtype_name(points)}. Convert it to float32 or float64.")
    if points.ndim not in (2, 3) or points.shape[_channel_axis(points)] != 3:
        raise InputError(
            f"pointmap has shape {tuple(points.shape)}, but needs (3, H, W), (H, W, 3) or (N, 3)."
        )
    return points


def _channel_axis(points: Array) -> int:
    return 0 if points.ndim == 3 and len(points) == 3 else -1


def _planes(points: Array) -> list[Array]:
    return list(library(points).moveaxis(points, _channel_axis(points), 0))


def _stack_like(planes: list[Array], points: Array) -> Array:
    return library(points).stack(planes, _channel_axis(points))


def _check_sides(shape: tuple[int, ...], longest: int, name: str) -> None:
    if not all(1 <= side <= longest for side in shape):
        raise InputError(f"{name} is {tuple(shape)}, but sides go from 1 to {longest}. Resize it.")


def _selection(mask: Array, shape: tuple[int, ...]) -> np.ndarray:
    """A flag for each point, in row order, that says whether it belongs to the object."""
    if mask is None:
        return np.ones(math.prod(shape), bool)
    mask = to_numpy(mask)
    if mask.ndim == 3 and len(mask) == 1:
        mask = mask[0]
    if mask.ndim != len(shape) or (len(shape) == 1 and mask.shape != shape):
        raise InputError(
            f"mask has shape {mask.shape}, but needs to be an image for an image of points, "
            "or one value for each of N × 3 points."
        )
    if mask.dtype.kind not in "biuf" or not ((mask >= 0) & (mask <= 1)).all():
        raise InputError("mask values must be from 0 to 1. Divide an 8-bit mask by 255.")
    if mask.ndim == 2:
        _check_sides(mask.shape, _LONGEST_MASK_SIDE, "mask")
        sides = zip(mask.shape, shape, strict=True)
        mask = mask[np.ix_(*(np.arange(new) * old // new for old, new in sides))]
    return mask.ravel() > 0.5


def _override(given: ArrayLike | None, name: str) -> np.ndarray | None:
    values = np.empty(0) if given is None else to_numpy(as_array(given, name, np.float64))
    if values.size == 0:
        return None
    if values.shape != (3,) or not np.isfinite(values).all():
        raise InputError(f"{name} must be three finite values, not {values.tolist()}.")
    if name == "scale" and (values <= 0).any():
        raise InputError(f"scale must be positive, not {values.tolist()}.")
    return values


def _check_settings(
    variant: str, scale_factor: float, quantile_drop: float, log_shift: float, clip: float | None
) -> None:
    if variant not in POINTMAP_VARIANTS:
        raise InputError(f"no variant {variant!r}; there are {', '.join(POINTMAP_VARIANTS)}.")
    if not 0 < scale_factor < math.inf:
        raise InputError(f"scale_factor must be positive and finite, not {scale_factor}.")
    if not 0 <= quantile_drop < 0.5:
        raise InputError(f"quantile_drop must be at least 0 and below 0.5, not {quantile_drop}.")
    if not math.isfinite(log_shift):
        raise InputError(f"log_shift must be finite, not {log_shift}.")
    if clip is not None and not 0 <= clip < math.inf:
        raise InputError(f"clip must be finite and not negative, not {clip}. 0 turns it off.")
    if clip and variant == "basic":
        raise InputError("the basic variant does not clip. Leave out clip, or choose another.")
