"""Crop boxes along the sensor's axes. Their corners are run-time parameters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

import streamgrid as sg
from streamgrid.host import bounding_box

Boxes = Sequence[float] | Sequence[Sequence[float]] | None


@dataclass(frozen=True, kw_only=True)
class Cropping:
    """Each setting is any number of boxes: the least x, y and z of each, and then its greatest.

    crop: if given, only the points in at least one of these stay.
    exclude: the points in any of these are dropped, such as those of the vehicle itself.
    """

    crop: Boxes = None
    exclude: Boxes = None

    def __post_init__(self) -> None:
        for name in ("crop", "exclude"):
            object.__setattr__(self, name, _checked(name, getattr(self, name)))

    def cropped(self, points: sg.Stream, bits: int) -> sg.Stream:
        def is_in(point: sg.Record, name: str) -> sg.Value:
            low, high = (
                sg.parameter(f"{name}_{end}", sg.fixed(bits), unit="position")
                for end in ("low", "high")
            )
            return reduce(operator.and_, (low <= point.xyz) & (point.xyz <= high))

        def stays(point: sg.Record) -> sg.Value:
            in_crop = [is_in(point, name) for name in self._boxes("crop")]
            conditions = [~is_in(point, name) for name in self._boxes("exclude")]
            conditions += [reduce(operator.or_, in_crop)] if in_crop else []
            return reduce(operator.and_, conditions)

        return points.filter(stays, name="crop") if self.crop or self.exclude else points

    def corners(self, points: np.ndarray, approximation: sg.Approximation) -> dict[str, np.ndarray]:
        """The parameters for a frame of `points`. A side beyond all of them moves in, to fit."""
        low, high = np.zeros((2, 3)) if approximation.image else bounding_box(points)
        reach = 0.75 * 2**approximation.bits * float(approximation.resolution)
        return {
            f"{name}_{end}": corner.clip(low - reach, high + reach)
            for name, box in (self._boxes("crop") | self._boxes("exclude")).items()
            for end, corner in zip(("low", "high"), box, strict=True)
        }

    def uncropped(self, points: np.ndarray) -> np.ndarray:
        """Which of `points` stay, in floats."""

        def in_any(setting: str) -> np.ndarray:
            boxes = np.reshape(getattr(self, setting) or (), (-1, 2, 1, 3))
            return ((boxes[:, 0] <= points) & (points <= boxes[:, 1])).all(axis=2).sum(axis=0) > 0

        return (in_any("crop") | (not self.crop)) & ~in_any("exclude")

    def _boxes(self, setting: str) -> dict[str, np.ndarray]:
        boxes = np.reshape(getattr(self, setting) or (), (-1, 2, 3))
        return {f"{setting}{number}": box for number, box in enumerate(boxes)}


def _checked(name: str, given: Boxes) -> tuple[float, ...] | None:
    """All the numbers in a row, as `--set` gives them."""
    refusal = sg.InputError(
        f"{name}={given} is impossible. Give six finite numbers for each box: its least x, y and "
        f"z, and then its greatest, as in {name}=-40,-20,-3,40,20,2."
    )
    try:
        boxes = np.array(() if given is None else given, float).reshape(-1, 2, 3)
    except (TypeError, ValueError) as error:
        raise refusal from error
    if not np.isfinite(boxes).all() or (boxes[:, 0] > boxes[:, 1]).any():
        raise refusal
    return tuple(boxes.ravel().tolist()) or None
