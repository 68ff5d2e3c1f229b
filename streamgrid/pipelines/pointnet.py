"""The `classify` and `segment` pipelines: a trained network on each frame. They need no torch."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamgrid import Approximation, Backend, Graph, NetworkPipeline, PointCloud
from streamgrid.host import Arrays, Frames
from streamgrid.training import class_scores, part_scores, predicted


@dataclass(frozen=True, kw_only=True)
class Classify(NetworkPipeline):
    """PointNet++ classification of shapes; `train classify` gives it weights."""

    approximation: Approximation = NetworkPipeline.approximation_for("classify")
    task: ClassVar[str] = "classify"

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        logits = np.full((len(frames), self.description.outputs), np.nan)
        for number, _, answer in self.answers(backend, frames, *graphs):
            if len(answer):
                logits[number] = answer[0]
        size = self.description.points
        if drawn := sum(self.approximation.usable(frame.points).sum() > size for frame in frames):
            warnings.warn(
                f"the model takes {size:,} points, so the host drew that many at random from each "
                f"of {drawn:,} larger frames.",
                stacklevel=1,
            )
        return {"labels": predicted(logits, ~np.isnan(logits[:, 0])), "logits": logits}

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        labels = [_label(frame) for frame in frames]
        if self.network is None or None in labels:
            return {}
        return class_scores(outputs["labels"], np.array(labels))

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        lengths = [len(frame.points) for frame in frames]
        return super().cloud(frames, {"labels": np.repeat(outputs["labels"], lengths)})


@dataclass(frozen=True, kw_only=True)
class Segment(NetworkPipeline):
    """PointNet++ part segmentation; `train segment` gives it weights."""

    approximation: Approximation = NetworkPipeline.approximation_for("segment")
    task: ClassVar[str] = "segment"

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        if self.open_frames:
            return self.labelled(backend, frames, *graphs)
        logits = [np.full((len(f.points), self.description.outputs), np.nan) for f in frames]
        for number, rows, answer in self.answers(backend, frames, *graphs):
            logits[number][rows] = answer
        labels = [
            predicted(own, ~np.isnan(own[:, 0]), self._parts_of(_label(frame)))
            for own, frame in zip(logits, frames, strict=True)
        ]
        return {"labels": np.concatenate(labels), "logits": np.concatenate(logits)}

    def _parts_of(self, category: int | None) -> tuple[int, ...]:
        """The parts that a shape of `category` may have, or all parts if that is unknown."""
        known = self.network.labels.parts_of_categories if self.network else ()
        if category is None or not 0 <= category < len(known):
            return tuple(range(self.description.outputs))
        return known[category]

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        if self.network is None or not all(_is_numbered(frame, "part") for frame in frames):
            return {}
        guesses = [rows for *_, rows in self.per_frame(frames, outputs["labels"])]
        labels = [_label(frame) for frame in frames]
        kinds = list(dict.fromkeys(labels))
        categories = np.array([kinds.index(label) for label in labels])
        parts = [frame["part"] for frame in frames]
        return part_scores(guesses, parts, categories, [self._parts_of(kind) for kind in kinds])


def _is_numbered(frame: PointCloud, name: str) -> bool:
    """Whether each point has a whole number as its `name`. A file's may be words, or have gaps."""
    if name not in frame or frame[name].ndim != 1 or frame[name].dtype.kind not in "iuf":
        return False
    return bool((np.isfinite(frame[name]) & (frame[name] == np.round(frame[name]))).all())


def _label(frame: PointCloud) -> int | None:
    """The frame's class, if all its points have one and the same `label`."""
    labels = np.unique(frame["label"]) if _is_numbered(frame, "label") else np.empty(0)
    return int(labels[0]) if len(labels) == 1 else None
