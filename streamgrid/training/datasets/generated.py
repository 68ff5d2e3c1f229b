"""Seeded furniture with parts, so that training works with no data at hand."""

from __future__ import annotations

from itertools import product

import numpy as np

from streamgrid.training.datasets.shapes import DataSet, Shapes, normalized

CLASSES = ("table", "chair", "lamp", "shelf")
PARTS = ("top", "leg", "seat", "back", "chair_leg", "base", "pole", "shade", "side", "board")
# A part's name, and the centre and the size of one box of it.
_Box = tuple[str, tuple[float, float, float], tuple[float, float, float]]


def generated_data(points: int) -> DataSet:
    return DataSet(generated(256, points, (1, 0)), generated(64, points, (2, 0)), CLASSES, PARTS)


def generated(count: int, points: int, seed: int | tuple[int, ...]) -> Shapes:
    """`count` shapes, of each class in turn, with z up."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % len(CLASSES)
    clouds, parts = zip(
        *(_surface(_boxes(CLASSES[c], rng), points, rng) for c in labels), strict=True
    )
    return Shapes(normalized(np.stack(clouds)).astype(np.float32), labels, np.stack(parts))


def _boxes(kind: str, rng: np.random.Generator) -> list[_Box]:
    width, depth, height = rng.uniform((0.8, 0.7, 0.6), (1.5, 1.2, 1.1))
    thick = rng.uniform(0.05, 0.12)

    def legs(part: str) -> list[_Box]:
        corners = product((-0.42 * width, 0.42 * width), (-0.42 * depth, 0.42 * depth))
        return [(part, (x, y, height / 2), (thick, thick, height)) for x, y in corners]

    if kind == "table":
        return [("top", (0, 0, height), (width, depth, thick)), *legs("leg")]
    if kind == "chair":
        back = rng.uniform(0.4, 1.1)
        return [
            ("seat", (0, 0, height), (width, depth, thick)),
            ("back", (0, depth / 2, height + back / 2), (width, thick, back)),
            *legs("chair_leg"),
        ]
    if kind == "lamp":
        return [
            ("base", (0, 0, 0), (width / 2, width / 2, thick)),
            ("pole", (0, 0, height), (thick, thick, 2 * height)),
            ("shade", (0, 0, 2 * height), (depth / 2, depth / 2, rng.uniform(0.2, 0.5))),
        ]
    sides: list[_Box] = [
        ("side", (x, 0, height), (thick, depth / 2, 2 * height)) for x in (-width / 2, width / 2)
    ]
    levels = np.linspace(0, 2 * height, rng.integers(3, 6))
    return sides + [("board", (0, 0, z), (width, depth / 2, thick)) for z in levels]


def _surface(
    boxes: list[_Box], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    names, centers, sizes = (np.array(column) for column in zip(*boxes, strict=True))
    areas = (sizes.prod(1, keepdims=True) / sizes).ravel()
    box, axis = np.divmod(rng.choice(len(areas), count, p=areas / areas.sum()), 3)
    within = rng.uniform(-0.5, 0.5, (count, 3))
    within[np.arange(count), axis] = rng.choice((-0.5, 0.5), count)
    return centers[box] + within * sizes[box], np.array([PARTS.index(n) for n in names])[box]
