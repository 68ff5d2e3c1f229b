"""Pictures of clouds."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_MOST_POINTS = 300_000


def draw_marked(points: np.ndarray, marked: np.ndarray, label: str, path: Path) -> None:
    """The cloud seen along its thinnest axis, shaded by depth, with the `marked` points in red."""
    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplots()
    depth = int(np.argmin(points.std(axis=0))) if len(points) else 2
    across, up = (axis for axis in range(3) if axis != depth)
    rest = points[~marked][:: 1 + len(points) // _MOST_POINTS]
    low, high = np.percentile(rest[:, depth], [2, 98]) if len(rest) else (0, 1)
    shading = {"c": rest[:, depth], "cmap": "winter", "vmin": low, "vmax": high}
    axes.scatter(rest[:, across], rest[:, up], s=0.6, linewidths=0, **shading)
    title = f"{label}: {marked.sum():,} of {len(points):,}"
    axes.scatter(
        points[marked, across], points[marked, up], s=7, c="red", linewidths=0, label=title
    )
    axes.set(xlabel="xyz"[across], ylabel="xyz"[up])
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=130, metadata={"Software": None})
