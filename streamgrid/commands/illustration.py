"""The pictures in a folder of results: the pipeline's own, or else its first frame."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from streamgrid.commands.job import Job
from streamgrid.host.normalizing import as_given
from streamgrid.report.page import pictures_among
from streamgrid.sim.backend import Arrays

CLOUD = "cloud.png"


def illustrate(job: Job, outputs: Arrays, folder: Path) -> None:
    frames, charts = as_given(job.frames), pictures_among(folder.iterdir())
    if outputs:
        with job.blaming():
            job.pipeline.draw(frames, outputs, folder)
    if pictures_among(folder.iterdir()) != charts:
        return
    first = frames[0]
    rows = np.flatnonzero(job.pipeline.approximation.usable(first.points))
    if len(rows) == 0:
        return
    # Matplotlib is slow to load, and a design of declared stages has no cloud.
    from streamgrid.report.pictures import draw_cloud

    title, values = "the first frame" if len(frames) > 1 else "the input", None
    if name := _per_point(outputs, len(first.points)):
        title, values = f"{title}, coloured by {name}", np.asarray(outputs[name])[rows]
    elif "color" in first and first["color"].dtype == np.uint8 and first["color"][0].size == 3:
        values = first["color"][rows]
    draw_cloud(first.points[rows], title, folder / CLOUD, values)


def _per_point(outputs: Arrays, first_points: int) -> str | None:
    """The first output that has one number for each point of the input."""
    offsets = outputs.get("offsets")
    if offsets is None or len(offsets) < 2 or offsets[1] != first_points:
        return None
    own_rows = tuple(name.removesuffix("_offsets") for name in outputs if "_offsets" in name)
    for name, values in outputs.items():
        numeric = np.shape(values) == (offsets[-1],) and np.asarray(values).dtype.kind in "biuf"
        if numeric and name != "offsets" and not name.startswith(own_rows):
            return name
    return None
