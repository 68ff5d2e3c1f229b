"""Gaussian splats: the usual 3DGS property names, and PlayCanvas's compressed PLY.

In memory, `sh` is N × coefficients × 3 with the constant term first, `opacity` is a logit,
`scale` holds logarithms, and `rotation` is a quaternion in the order w, x, y, z.
"""

from collections.abc import Sequence

import numpy as np

from streamgrid.cloud.files.columns import Columns
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_SH_CONSTANT = 0.28209479177387814
# Many viewers take the properties by their place, whatever the header calls them.
_FILE_ORDER = ("normal", "f_dc", "f_rest", "opacity", "scale", "rot")
_CHUNK = 256
_PACKED = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_OPACITY_MARGIN = 1e-4  # keeps the logits of 0 and 255 finite


def from_file_names(attributes: Columns) -> Columns:
    """Join `f_dc` and `f_rest` into `sh`, and rename `rot`. Other clouds pass unchanged."""
    if "f_dc" not in attributes or attributes["f_dc"].shape[1:] != (3,):
        return attributes
    rest = {"rotation" if name == "rot" else name: values for name, values in attributes.items()}
    constant = rest.pop("f_dc")
    higher = rest.pop("f_rest", constant[:, :0])
    if higher.ndim != 2 or higher.shape[1] % 3:
        raise InputError("its f_rest fields do not divide among three colours. Export it again.")
    # The file has all of red's coefficients, then green's, then blue's.
    higher = higher.reshape(len(higher), 3, higher.shape[1] // 3).transpose(0, 2, 1)
    return {"sh": np.concatenate([constant[:, None], higher], axis=1)} | rest


def to_file_names(attributes: Columns) -> Columns:
    if "sh" not in attributes or attributes["sh"].shape[2:] != (3,):
        return attributes
    rest = {"rot" if name == "rotation" else name: values for name, values in attributes.items()}
    sh = rest.pop("sh")
    higher = sh[:, 1:].transpose(0, 2, 1).reshape(len(sh), 3 * (sh.shape[1] - 1))
    named = {"f_dc": sh[:, 0], "f_rest": higher} | rest
    return {name: named[name] for name in _FILE_ORDER if name in named} | named


def unpack(vertex: Columns, chunk: Columns, sh: Columns) -> PointCloud:
    """Decode the three elements of a compressed PLY. Each 256 splats share a row of bounds."""
    for name in _PACKED:
        if name not in vertex or vertex[name].dtype.name != "uint32":
            raise InputError(f"a compressed splat needs the uint vertex property {name!r}.")
    position, rotation, scale, color = (vertex[name] for name in _PACKED)
    owner = np.arange(len(position)) // _CHUNK

    def within_bounds(shares: np.ndarray, names: Sequence[str]) -> np.ndarray:
        low, high = (_bounds(chunk, side, names, len(owner))[owner] for side in ("min", "max"))
        return low + shares * (high - low)

    rgba = _shares(color, (8, 8, 8, 8))
    # The first version of the format had no bounds for colour.
    rgb = within_bounds(rgba[:, :3], "rgb") if "min_r" in chunk else rgba[:, :3]
    alpha = rgba[:, 3].astype(np.float64).clip(_OPACITY_MARGIN, 1 - _OPACITY_MARGIN)
    attributes = {
        "f_dc": (rgb - 0.5) / _SH_CONSTANT,
        "opacity": np.log(alpha / (1 - alpha)).astype(np.float32),
        "scale": within_bounds(_shares(scale, (11, 10, 11)), ["scale_x", "scale_y", "scale_z"]),
        "rot": _quaternions(rotation),
    }
    if sh:
        attributes["f_rest"] = _higher_coefficients(sh, len(owner))
    return PointCloud(within_bounds(_shares(position, (11, 10, 11)), "xyz"), attributes=attributes)


def _bounds(chunk: Columns, side: str, names: Sequence[str], splats: int) -> np.ndarray:
    keys = [f"{side}_{name}" for name in names]
    needed = -(-splats // _CHUNK)
    if any(key not in chunk or len(chunk[key]) < needed for key in keys):
        raise InputError(
            f"its {splats:,} compressed splats need {needed:,} 'chunk' rows with "
            f"{', '.join(keys)}. Export it again."
        )
    return np.stack([chunk[key] for key in keys], axis=1, dtype=np.float32)


def _shares(words: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """The bit fields of `words`, highest first, each scaled to 0..1."""
    shares = np.empty((len(words), len(widths)), np.float32)
    for index, width in enumerate(widths):
        full = (1 << width) - 1
        shares[:, index] = (words >> sum(widths[index + 1 :]) & full) / full
    return shares


def _quaternions(words: np.ndarray) -> np.ndarray:
    """Two bits name the largest component, which follows from the other three."""
    others = (_shares(words, (10, 10, 10)) - 0.5) * 2**0.5
    is_largest = np.arange(4) == (words >> 30)[:, None]
    quaternions = np.empty((len(words), 4), np.float32)
    quaternions[is_largest] = np.sqrt(np.maximum(1 - (others**2).sum(axis=1), 0))
    quaternions[~is_largest] = others.ravel()
    return quaternions


def _higher_coefficients(sh: Columns, splats: int) -> np.ndarray:
    keys = [f"f_rest_{index}" for index in range(len(sh))]
    if any(key not in sh or len(sh[key]) != splats for key in keys):
        raise InputError("its 'sh' element needs a row of f_rest_0, f_rest_1... for each splat.")
    # A byte is one of 256 equal bins across -4..4, and stands for its centre; the ends are exact.
    levels = (np.arange(256, dtype=np.float32) + 0.5) / 32 - 4
    levels[[0, -1]] = -4, 4
    return levels[np.stack([sh[key] for key in keys], axis=1).astype(np.uint8)]
