"""Headerless rows of float32, as KITTI and nuScenes store their scans in `.bin` files."""

import warnings
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.columns import guess_names, named, to_cloud
from streamgrid.cloud.files.options import ReadOptions, check_count
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

_USUAL_WIDTHS = (4, 5, 6)
_SAMPLE = 30_000
_BINS = 8


def read(path: Path, options: ReadOptions) -> PointCloud:
    size = path.stat().st_size
    width = options.column_count or _find_width(path, size)
    if size % (4 * width):
        raise InputError(
            f"it ends inside point {size // (4 * width) + 1:,}: {size:,} bytes is not a whole "
            f"number of rows of {width} float32. It is truncated, or needs another --columns."
        )
    check_count(size // (4 * width))
    table = list(np.fromfile(path, "<f4").reshape(-1, width).T)
    cloud = to_cloud(named(table, options.column_names or _names(table)))
    scans = path.absolute().parent
    labels = scans.parent / "labels" / f"{path.stem}.label"
    if scans.name == "velodyne" and labels.is_file():
        _add_semantic(cloud, labels)
    return cloud


def _add_semantic(cloud: PointCloud, labels: Path) -> None:
    """SemanticKITTI has a uint32 for each point: its class, and in the high half its instance."""
    if labels.stat().st_size == 4 * len(cloud.points):
        cloud.attributes.setdefault("semantic", np.fromfile(labels, "<u4").astype(np.uint16))
    else:
        warnings.warn(
            f"{labels}: left out, since it has {labels.stat().st_size // 4:,} labels for "
            f"{len(cloud.points):,} points. It is truncated, or belongs to another scan.",
            stacklevel=2,
        )


def _names(table: list[np.ndarray]) -> list[str]:
    if len(table) != 5:
        return guess_names(table)
    last = table[4]
    is_ring = bool((last == last.round()).all()) and last.min() >= 0 and 0 < last.max() < 256
    return ["x", "y", "z", "intensity", "ring" if is_ring else "column5"]


def _find_width(path: Path, size: int) -> int:
    sample = np.fromfile(path, "<f4", count=min(size // 4, _SAMPLE))
    _check_plausible(sample)
    period = _period(sample)
    if period >= 3:
        return period
    if path.name.lower().endswith(".pcd.bin"):
        return 5
    fitting = [width for width in _USUAL_WIDTHS if size % (4 * width) == 0]
    if len(fitting) > 1:
        raise InputError(
            f"its {size:,} bytes could be rows of {' or '.join(map(str, fitting))} float32, and "
            "the values do not tell which. Use --columns 4 for KITTI, --columns 5 for nuScenes, "
            "or names such as --columns x,y,z,r,g,b."
        )
    return fitting[0] if fitting else 4


def _check_plausible(sample: np.ndarray) -> None:
    """Refuse data that is not float32, which shows in its wild exponents."""
    size = abs(sample[np.isfinite(sample) & (sample != 0)])
    if np.count_nonzero((size > 1e19) | (size < 1e-19)) > max(0.1 * len(size), 1):
        raise InputError(
            "its bytes do not look like little-endian float32. Convert it to .npy, or "
            "use --columns to read it as float32 anyway."
        )


def _period(values: np.ndarray) -> int:
    """The row width, from 1 to 6, that best explains how the values are distributed.

    At the true width each column has its own distribution; at another, the columns mix. The
    size alone cannot tell: every fifth KITTI scan also divides into rows of five.
    """
    finite = np.isfinite(values)
    index, values = np.flatnonzero(finite), values[finite]
    if len(values) < 24:
        return 1
    edges = np.sort(values)[len(values) * np.arange(1, _BINS) // _BINS]
    bins = np.searchsorted(edges, values)

    def cost(period: int) -> float:
        counts = np.bincount(index % period * _BINS + bins, minlength=period * _BINS)
        counts = counts.reshape(period, _BINS)
        shares = np.maximum(counts, 1) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        # A wider row must pay for its freedom: the Bayesian criterion, and a margin per value.
        penalty = (_BINS - 1) * np.log(len(values)) / 2 + 0.005 * len(values)
        return float(period * penalty - (counts * np.log(shares)).sum())

    return min(range(1, 7), key=cost)
