"""Predictions and their scores, as the ModelNet and ShapeNet-Part benchmarks define them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

PartsOf = Sequence[Sequence[int]]


def predicted(logits: np.ndarray, answered: np.ndarray, among: Sequence[int] = ()) -> np.ndarray:
    """Each row's best output, of those `among` if any are given; -1 where there is no answer."""
    best = np.asarray(among)[logits[:, list(among)].argmax(1)] if among else logits.argmax(1)
    return np.where(answered, best, -1)


def class_scores(guesses: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """`accuracy` is the share of right guesses, and `class_accuracy` its mean over classes."""
    right = guesses == labels
    return {"accuracy": float(right.mean()), "class_accuracy": _class_mean(right, labels)}


def part_scores(
    guesses: Sequence[np.ndarray], parts: Sequence[np.ndarray], categories: np.ndarray, own: PartsOf
) -> dict[str, float]:
    """A shape's IoU is the mean over its category's parts, where one absent from both scores 1.

    `miou` is the mean over shapes, and `class_miou` the mean over categories.
    """

    def iou(guess: np.ndarray, truth: np.ndarray, part: int) -> float:
        union = ((guess == part) | (truth == part)).sum()
        return ((guess == part) & (truth == part)).sum() / union if union else 1.0

    shapes = list(zip(guesses, parts, categories, strict=True))
    ious = np.array([np.mean([iou(g, t, part) for part in own[c]]) for g, t, c in shapes])
    return {
        "miou": float(ious.mean()),
        "class_miou": _class_mean(ious, categories),
        "accuracy": float((np.concatenate(guesses) == np.concatenate(parts)).mean()),
    }


def _class_mean(values: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([values[labels == label].mean() for label in np.unique(labels)]))
