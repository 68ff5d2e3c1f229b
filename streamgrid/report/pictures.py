"""Pictures of clouds, each seen along its thinnest axis."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 300_000
_MOST_CLASSES = 10
# The room that `draw_cloud` has for the cloud, across and up, in printer's points.
_PLOT_POINTS = np.array([470, 305])


class _Style(TypedDict, total=False):
    """Keywords of matplotlib's `scatter`."""

    c: np.ndarray
    s: float
    marker: str
    linewidths: float
    cmap: str
    vmin: float
    vmax: float
    plotnonfinite: bool


def draw_cloud(
    points: np.ndarray, title: str, path: Path, values: np.ndarray | None = None, cell: float = 0
) -> None:
    """Shaded by depth, or by `values`: a number, a class or an 8-bit colour for each point.

    With a `cell`, each point is a square of about that side.
    """
    step = 1 + len(points) // _MOST_POINTS
    figure, axes, seen = _view(points[::step], (8, 5.5))
    order = np.argsort(seen[:, 2], kind="stable")
    shading = _by_depth(seen[order]) if values is None else _by_value(values[::step][order])
    dots = axes.scatter(seen[order, 0], seen[order, 1], **(_marks(seen, cell) | shading))
    if shading.get("cmap") == "tab10":
        classes, names = dots.legend_elements(num=np.unique(shading["c"]).tolist())
        axes.legend(classes, names, loc="upper right")
    elif values is not None and "cmap" in shading:
        figure.colorbar(dots)
    axes.set_title(title, parse_math=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def draw_marked(points: np.ndarray, marked: np.ndarray, label: str, path: Path) -> None:
    """Shaded by depth, with the `marked` points in red."""
    figure, axes, seen = _view(points, (10, 7))
    rest = seen[~marked][:: 1 + len(points) // _MOST_POINTS]
    axes.scatter(rest[:, 0], rest[:, 1], **(_by_depth(rest) | {"s": 0.6, "linewidths": 0}))
    title = f"{label}: {marked.sum():,} of {len(points):,}"
    axes.scatter(seen[marked, 0], seen[marked, 1], s=7, c="red", linewidths=0, label=title)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=130, metadata={"Software": None})


def _view(points: np.ndarray, inches: tuple[float, float]) -> tuple[Figure, Axes, np.ndarray]:
    """Empty axes, and the points as across, up and depth."""
    # Matplotlib is slow to load, and most commands draw nothing.
    from matplotlib.figure import Figure

    figure = Figure(figsize=inches, layout="constrained")
    axes = figure.subplots()
    depth = int(np.argmin(points.std(axis=0, dtype=np.float64))) if len(points) else 2
    across, up = (axis for axis in range(3) if axis != depth)
    axes.set(xlabel="xyz"[across], ylabel="xyz"[up])
    axes.set_aspect("equal", adjustable="datalim")
    return figure, axes, points[:, [across, up, depth]]


def _marks(seen: np.ndarray, cell: float) -> _Style:
    if not cell or len(seen) == 0:
        return {"s": np.clip(20_000 / max(len(seen), 1), 0.6, 20), "linewidths": 0}
    side = min(cell * _PLOT_POINTS / (np.ptp(seen[:, :2], axis=0) + cell))
    return {"s": np.clip(side**2, 0.6, 400), "marker": "s", "linewidths": 0}


def _by_depth(seen: np.ndarray) -> _Style:
    return {"c": seen[:, 2], "cmap": "winter", **_usual_range(seen[:, 2])}


def _by_value(values: np.ndarray) -> _Style:
    if values.ndim == 2:
        return {"c": np.clip(values / 255, 0, 1)}
    if values.dtype.kind in "biu" and len(values) and np.ptp(1.0 * values) < _MOST_CLASSES:
        least = int(values.min()) - 0.5
        return {"c": 1 * values, "cmap": "tab10", "vmin": least, "vmax": least + _MOST_CLASSES}
    return {"c": values, "cmap": "viridis", "plotnonfinite": True, **_usual_range(values)}


def _usual_range(values: np.ndarray) -> _Style:
    """A few strays would otherwise take most of the colours."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [2, 98]) if len(finite) else (0, 1)
    return {"vmin": low, "vmax": high}
