import math

import numpy as np
import pytest

from streamgrid.cloud.files import read_frames
from streamgrid.errors import InputError
from streamgrid.geometry.pointmap import POINTMAP_VARIANTS, normalize_pointmap

NAN = math.nan
# The object is the first four points. Its medians are 0, 0, 4, and its radii 0, 3, 5 and 4.
ROWS = np.array([[0, 0, 4], [2, -2, 3], [3, 4, 4], [0, 0, 8], [0, 0, 16], [0, 9, 12], [0, 0, 10.0]])
POINTMAP = ROWS.T.reshape(3, 1, 7)
MASK = np.array([[1, 0.9, 0.6, 0.51, 0.5, 0.2, 0]])
KNOWN = {
    "basic": ((5 + 15 + 27) / 21, [0, 0, 8]),
    "object_scene": (4, [0, 0, 4]),
    "object_quantile": (2 * (4.7 - 0.9), [0, 0, 4]),
    "object_norm_median": (3, [0, 0, 4]),
    "apparent_scene": (8, [0, 0, 0]),
    "apparent_object": (4, [0, 0, 0]),
    "disparity_scene": (1, [0, 0, math.log(8)]),
    "disparity_object": (1, [0, 0, math.log(4)]),
}


def rows_of(result):
    return result.points.reshape(3, -1).T


@pytest.mark.parametrize("variant", POINTMAP_VARIANTS)
def test_known_answers(variant):
    scale, shift = KNOWN[variant]
    x, y, z = ROWS.T
    space = np.c_[x / z, y / z, np.log(z)] if "disparity" in variant else ROWS
    result = normalize_pointmap(POINTMAP, MASK, variant)
    np.testing.assert_allclose([result.scale, result.shift], [[scale] * 3, shift], atol=1e-12)
    np.testing.assert_allclose(rows_of(result), (space - shift) / scale, atol=1e-12)
    np.testing.assert_allclose(result.denormalize(), POINTMAP, atol=1e-12)

    doubled = normalize_pointmap(POINTMAP, MASK, variant, scale_factor=2, log_shift=1)
    assert doubled.scale[0] == pytest.approx(scale * (2 if variant[0] in "oa" else 1))
    assert doubled.shift[2] == pytest.approx(shift[2] + (variant == "disparity_scene"))


@pytest.mark.parametrize("variant", POINTMAP_VARIANTS)
def test_overrides(variant):
    def used(**options):
        result = normalize_pointmap(POINTMAP, MASK, variant, **options)
        return result.scale.tolist() == [1, 2, 3], result.shift.tolist() == [4, 5, 6]

    centric = variant.startswith("object")
    assert used(scale=[1, 2, 3], shift=[4, 5, 6]) == (not centric, not centric)
    assert used(scale=[1, 2, 3], allow_override=True) == (centric, False)
    assert used(scale=[], shift=[4, 5, 6], allow_override=True) == (False, centric)


@pytest.mark.parametrize(
    ("variant", "clip", "clipped"),
    [
        ("object_scene", 1.0, [2, 4, 5, 6]),
        ("apparent_object", 2.0, [4, 5, 6]),
        ("disparity_scene", 0.8, [1]),
        ("object_scene", 0, []),
    ],
)
def test_clipping(variant, clip, clipped):
    rows = rows_of(normalize_pointmap(POINTMAP, MASK, variant, clip=clip))
    assert np.flatnonzero(np.isnan(rows).all(axis=1)).tolist() == clipped


@pytest.mark.parametrize("bad", [NAN, math.inf])
def test_one_bad_coordinate_spoils_its_point(bad):
    result = normalize_pointmap([[bad, 1, 2], [1, 1, 4], [1, 1, 6]], variant="apparent_scene")
    np.testing.assert_array_equal(result.points, [[NAN] * 3, [0.25, 0.25, 1], [0.25, 0.25, 1.5]])


def test_medians_skip_nan_by_axis_but_a_radius_does_not():
    rows = [[NAN, 0, 9], [0, 0, 1], [0, 0, 3], [0, 0, 20], [0, 0, 30]]
    result = normalize_pointmap(rows, variant="object_norm_median")
    assert (result.shift[2], result.scale[0]) == (9, 8)


def test_a_mask_is_resized_by_nearest_neighbour():
    pointmap = np.ones((2, 2, 3))
    pointmap[..., 2] = [[1, 2], [3, 4]]
    mask = np.zeros((5, 4))
    mask[2, 0] = mask[1, 1] = mask[4, 3] = 1  # only the first is sampled
    assert normalize_pointmap(pointmap, mask, "apparent_object").scale[0] == 3


def test_an_object_with_no_finite_point():
    pointmap = np.where(MASK > 0.5, NAN, POINTMAP)
    result = normalize_pointmap(pointmap, MASK, "object_scene", scale_factor=2)
    assert (result.scale.tolist(), result.shift.tolist()) == ([2, 2, 2], [0, 0, 0])
    with pytest.raises(InputError, match="no finite point"):
        normalize_pointmap(pointmap, MASK, "object_scene", require_valid=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "other"}, "no variant"),
        ({"mask": MASK * 0, "variant": "object_scene"}, "selects no pixel"),
        ({"mask": MASK * 255}, "from 0 to 1"),
        ({"mask": MASK * NAN}, "from 0 to 1"),
        ({"mask": np.ones((1, 4097))}, "1 to 4096"),
        ({"pointmap": np.ones((3, 1, 2049))}, "1 to 2048"),
        ({"pointmap": np.ones((2, 2, 2))}, "shape"),
        ({"pointmap": np.ones((3, 2, 2)), "variant": "object_scene"}, "positive scale"),
        ({"pointmap": -POINTMAP, "variant": "apparent_scene"}, "positive scale"),
        ({"pointmap": POINTMAP * NAN}, "positive scale"),
        ({"scale": [1, 2]}, "three finite values"),
        ({"scale": [1, 0, 1]}, "must be positive"),
        ({"scale": [1e-320] * 3, "shift": [0] * 3}, "no finite transform"),
        ({"scale": [1e-308] * 3, "shift": [0] * 3}, "overflow"),
        ({"quantile_drop": 0.5}, "quantile_drop"),
        ({"scale_factor": 0}, "scale_factor"),
        ({"clip": -1}, "not negative"),
        ({"clip": 1}, "does not clip"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        normalize_pointmap(**{"pointmap": POINTMAP} | options)


def test_tensors_match_arrays_and_carry_gradients():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(POINTMAP, requires_grad=True)
    for variant in POINTMAP_VARIANTS[1:]:
        result = normalize_pointmap(tensor, torch.tensor(MASK), variant, clip=1.2)
        expected = normalize_pointmap(POINTMAP, MASK, variant, clip=1.2)
        np.testing.assert_allclose(result.points.detach(), expected.points, atol=1e-12)
        np.testing.assert_allclose(
            result.denormalize().detach(), expected.denormalize(), atol=1e-12
        )
    normalize_pointmap(tensor, variant="apparent_scene").points.sum().backward()
    np.testing.assert_allclose(tensor.grad, 1 / 8)


@pytest.mark.parametrize("variant", POINTMAP_VARIANTS)
def test_a_tum_frame_round_trips_in_float32(data, variant):
    points = read_frames(data / "rgbd" / "tum")[0].points
    pointmap = points.T.reshape(3, 480, 640).astype(np.float32)
    mask = np.pad(np.ones((100, 100)), 50)
    back = normalize_pointmap(pointmap, mask, variant).denormalize()
    np.testing.assert_allclose(back, pointmap, rtol=0, atol=1e-4, strict=True)
