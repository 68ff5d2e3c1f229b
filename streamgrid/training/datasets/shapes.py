"""Labelled shapes, and how one is brought to the size and place that a network expects."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from streamgrid.errors import InputError

MAX_LABELS = 4096


@dataclass(frozen=True, eq=False)
class Shapes:
    """(S, N, 3) `points`, a class for each shape, and perhaps (S, N) `parts`."""

    points: np.ndarray
    labels: np.ndarray
    parts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> Shapes:
        parts = None if self.parts is None else self.parts[rows]
        return Shapes(self.points[rows], self.labels[rows], parts)


@dataclass(frozen=True, eq=False)
class DataSet:
    """Names default to numbers. A class of a segmentation set is an object category.

    `scale` is the size of a coordinate's unit, where a file stores whole numbers.
    """

    train: Shapes
    test: Shapes
    class_names: tuple[str, ...] = ()
    part_names: tuple[str, ...] = ()
    scale: float = 1.0

    def scaled(self) -> DataSet:
        """With its points as `streamgrid.read` gives them."""
        train, test = (replace(s, points=s.points * self.scale) for s in (self.train, self.test))
        return replace(self, train=train, test=test, scale=1.0)

    def checked(self, task: str) -> DataSet:
        """Checks that all arrays suit `task`, and fills in the names that are missing."""
        splits = {"train": self.train, "test": self.test}
        for name, shapes in splits.items():
            _check_shapes(name, shapes, task)
        if len(self.train) < 2:
            raise InputError("it has one training shape, and batch norm needs two. Add shapes.")
        classes = _names("labels", {n: s.labels for n, s in splits.items()}, self.class_names)
        parts = {n: s.parts for n, s in splits.items() if s.parts is not None}
        part_names = _names("parts", parts, self.part_names) if task == "segment" else ()
        return replace(self, class_names=classes, part_names=part_names)

    def parts_of_classes(self) -> tuple[tuple[int, ...], ...]:
        """The parts that each category has in the training set; all, if it is not there."""
        parts, labels = self.train.parts, self.train.labels
        assert parts is not None
        found = (np.unique(parts[labels == c]).tolist() for c in range(len(self.class_names)))
        return tuple(tuple(own or range(len(self.part_names))) for own in found)

    def held_out(self, fraction: float) -> DataSet:
        """Replaces the test set with the last `fraction` of each class's training shapes."""
        held = np.zeros(len(self.train), bool)
        for label in np.unique(self.train.labels):
            rows = np.flatnonzero(self.train.labels == label)
            held[rows[len(rows) - math.floor(len(rows) * fraction) :]] = True
        if not held.any() or (~held).sum() < 2:
            raise InputError(
                f"validation={fraction:g} holds out {held.sum()} of {len(held)} training shapes. "
                "Use a fraction that leaves shapes on both sides."
            )
        return replace(self, train=self.train[~held], test=self.train[held])


def _check_shapes(split: str, shapes: Shapes, task: str) -> None:
    points = shapes.points
    if points.ndim != 3 or points.shape[2] != 3 or not points.size:
        raise InputError(
            f"its {split} points have shape {points.shape}, but need shapes × points × 3, with at "
            "least one shape."
        )
    if not (finite := np.isfinite(points).all((1, 2))).all():
        raise InputError(f"{split} shape {finite.argmin()} has NaN or infinite points. Remove it.")
    if task == "segment" and shapes.parts is None:
        raise InputError(f"it has no part labels for its {split} shapes. Use train classify.")
    wanted = [
        ("labels", shapes.labels, points.shape[:1]),
        ("parts", shapes.parts, points.shape[:2]),
    ]
    for name, values, shape in wanted:
        if values is not None and (values.shape != shape or values.dtype.kind not in "iu"):
            raise InputError(
                f"its {split} {name} are {values.dtype} of shape {values.shape}, but need to be "
                f"integers of shape {shape}."
            )


def _names(what: str, splits: dict[str, np.ndarray], names: tuple[str, ...]) -> tuple[str, ...]:
    count = len(names) or min(max(int(splits["train"].max()), 0) + 1, MAX_LABELS)
    for split, values in splits.items():
        if (wrong := (values < 0) | (values >= count)).any():
            raise InputError(
                f"its {split} {what} hold {values[wrong][0]} (shape {np.argwhere(wrong)[0, 0]}), "
                f"which is out of range: they must be from 0 to {count - 1}."
            )
    return names or tuple(map(str, range(count)))


def normalized(points: np.ndarray) -> np.ndarray:
    """Each shape of (..., N, 3) with its mean at zero and its farthest point at radius 1."""
    # Reducing along a contiguous axis is several times faster.
    axes = np.ascontiguousarray(np.swapaxes(points, -1, -2), np.float64)
    axes = axes - axes.mean(-1, keepdims=True)
    radius = np.sqrt(np.square(axes).sum(-2, keepdims=True).max(-1, keepdims=True))
    return np.swapaxes(axes / np.where(radius > 0, radius, 1), -1, -2)


def passes(count: int, size: int) -> np.ndarray:
    """Rows of seeded draws of `size` from `count` points, which together hold every point.

    A shape that fits is one row, in its own order.
    """
    if count <= size:
        return np.arange(count)[None]
    order = np.random.default_rng(0).permutation(count)
    return np.resize(order, (math.ceil(count / size), size))


def resampled(count: int, size: int) -> np.ndarray:
    """Exactly `size` rows of `count`: a seeded draw, or all of them with some twice."""
    return np.resize(passes(count, size)[0], size)
