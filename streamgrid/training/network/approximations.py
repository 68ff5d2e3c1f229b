"""The approximation of a network, from the few settings that a user gives."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.approximation import AUTO, Approximation, pinned, split_of, window_of
from streamgrid.cloud.grids import Grid
from streamgrid.dataflow.operator import divisors
from streamgrid.dataflow.operators.source import overridden
from streamgrid.errors import InputError
from streamgrid.settings import Settings

# Shapes are normalised to the unit ball, so `bits` decides the step, and no range applies.
IMPLIED = ("resolution", "min_range", "max_range", "lidar", "packets")
DEFAULT: Settings = {"split": "axis", "window": 3, "leaf": 4, "bits": 12}
# Sampling a fixed count from each thin slab costs segmentation more than co-training wins back.
CHUNKS = {"classify": 16, "segment": 4}
EXACT: Settings = {"split": "serial", "chunks": 1, "window": 1, "deadline": None, "leaf": 16}
PAPER = {"split": "grid", "grid": (3, 3, 1), "window": (2, 2), "engine": "kdtree", "deadline": 0.25}
GRIDS = ("grid", "balanced")
# Room in an even grid's cells for shapes that are more lopsided than those at hand.
_HEADROOM = 1.2


def approximation_for(
    points: int,
    settings: Settings,
    shapes: Iterable[np.ndarray] = (),
    task: str = "classify",
) -> Approximation:
    """The default for shapes of `points`, changed by `settings`.

    Unless they are given, `chunk` is what holds a shape, or the fullest grid cell of `shapes`, and
    `deadline` is half of a window.
    """
    if implied := [name for name in IMPLIED if name in settings]:
        raise InputError(f"{implied[0]} is not a setting here, since shapes are normalised.")
    given = {name: value for name, value in settings.items() if value != AUTO}
    if "chunk" in given and given.get("chunks") is None:
        given["chunks"] = math.ceil(points / whole("chunk", given["chunk"]))
    chosen = {**DEFAULT, "chunks": CHUNKS[task], "chunk": 1, **given}
    if chosen["split"] in GRIDS and settings.get("chunks") in (None, AUTO):
        chosen["chunks"] = None
    approximation = pinned(overridden(Approximation(), chosen))
    chunk = approximation.chunk if "chunk" in given else _capacity(approximation, points, shapes)
    approximation = replace(approximation, chunk=chunk)
    if "deadline" not in given:
        seen = int(window_of(approximation).members(approximation.chunks or 1).sum(1).max())
        half = seen * min(chunk, math.ceil(points / (approximation.chunks or 1))) / 2
        approximation = replace(approximation, deadline=_whole_leaves(half, approximation))
    return for_unit_ball(approximation, points)


def for_unit_ball(approximation: Approximation, points: int) -> Approximation:
    """Fixes the chunks that hold `points`, and takes the finest step that spans the unit ball."""
    split = DEFAULT["split"] if approximation.split == AUTO else approximation.split
    approximation = pinned(replace(approximation, split=str(split)))
    chunks = approximation.chunks or math.ceil(points / approximation.chunk)
    if chunks * approximation.chunk < points:
        raise InputError(
            f"{chunks} chunks of {approximation.chunk} cannot hold a shape of {points} points. "
            f"Use chunk={math.ceil(points / chunks)}, or more chunks."
        )
    step = 2.0 ** (2 - whole("bits", approximation.bits, 4, 20))
    return replace(approximation, chunks=chunks, resolution=step, min_range=None, max_range=None)


def leaves_frames_open(approximation: Approximation | None) -> bool:
    """Whether it gives no count of chunks, and has a split that needs none."""
    return (
        approximation is not None
        and approximation.chunks is None
        and approximation.split not in (AUTO, "axis", *GRIDS)
    )


def for_frames(
    approximation: Approximation | None, shapes: np.ndarray, are_pieces: bool = False
) -> Approximation:
    """Fixes the chunks and the step for frames like the (B, N, 3) `shapes`, taken as they are.

    With no `approximation` the index work is exact. Coordinates get about twice the room they take,
    or four times if the shapes `are_pieces` of longer frames.
    """
    given = overridden(Approximation(), EXACT) if approximation is None else approximation
    if given.lidar or given.min_range or given.max_range:
        raise InputError("lidar and the ranges are settings of a run. Leave them out here.")
    points, given = shapes.shape[1], pinned(given)
    if given.chunk == Approximation.chunk and not are_pieces:
        given = replace(given, chunks=given.chunks or math.ceil(points / given.chunk))
        given = replace(given, chunk=_capacity(given, points, shapes))
    chosen = for_unit_ball(given, points)
    if given.resolution != AUTO:
        return replace(chosen, resolution=given.resolution)
    radius = 2.0 ** (round(math.log2(np.abs(shapes).max() or 1)) + are_pieces)
    return replace(chosen, resolution=float(chosen.resolution) * radius)


def changed(
    approximation: Approximation, points: int, settings: Settings, task: str
) -> Approximation:
    """Applies `settings`. After a new split or count of chunks, derived ones are chosen again."""
    kept = settings_of(approximation)
    moved = {name for name, value in settings.items() if kept[name] != value}
    if moved & {"split", "grid", "chunks", "chunk"}:
        gridded = approximation.grid or settings.get("grid") or settings.get("split") in GRIDS
        freed = ["chunk", *(["chunks"] if gridded or "chunk" in moved else [])]
        if "split" in moved and approximation.grid:
            freed += ["grid", "window"]
        if isinstance(approximation.deadline, int):
            freed.append("deadline")
        kept = {name: value for name, value in kept.items() if name not in freed}
    chosen = approximation_for(points, {**kept, **settings}, task=task)
    if approximation.resolution == AUTO:
        return chosen
    finer = 2.0 ** (chosen.bits - approximation.bits)
    return replace(chosen, resolution=float(approximation.resolution) / finer)


def changed_for_open_frames(
    approximation: Approximation, trained: Approximation, settings: Settings
) -> Approximation:
    """Applies `settings`, of which those on `auto` are as `trained`, and suits a sensor's turns."""
    given = {n: getattr(trained, n) if v == AUTO else v for n, v in settings.items()}
    chosen = overridden(approximation, given | {"chunks": None})
    if given.get("chunks") is not None or chosen.split in GRIDS:
        raise InputError(
            "a count of chunks and a grid are for frames of a fixed size. Leave them out, or use "
            "--set lidar=none --set chunks=N."
        )
    if lidar := chosen.image:
        if settings.get("split", AUTO) == AUTO:
            chosen = replace(chosen, split="serial")
        if settings.get("chunk", AUTO) == AUTO:
            fitting = [n for n in divisors(lidar.pixels, 2 * chosen.chunk) if n % chosen.leaf == 0]
            near = min(fitting, key=lambda n: abs(n - chosen.chunk), default=chosen.chunk)
            chosen = replace(chosen, chunk=near)
    finer = 2.0 ** (chosen.bits - approximation.bits)
    return replace(chosen, resolution=float(approximation.resolution) / finer)


def settings_of(approximation: Approximation) -> Settings:
    return {name: value for name, value in asdict(approximation).items() if name not in IMPLIED}


def _capacity(approximation: Approximation, points: int, shapes: Iterable[np.ndarray]) -> int:
    split, needed = split_of(approximation), points / whole("chunks", approximation.chunks)
    if type(split) is Grid:
        fullest = max((split.capacity(shape) for shape in shapes if len(shape)), default=points)
        needed = min(max(fullest * _HEADROOM, needed), points)
    return _whole_leaves(needed, approximation)


def _whole_leaves(points: float, approximation: Approximation) -> int:
    return math.ceil(points / approximation.leaf) * approximation.leaf
