"""The `classify` and `segment` pipelines: a PointNet++ that `train` wrote. They need no torch."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamgrid.cloud.approximation import AUTO, Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.sim.backend import Arrays, Backend
from streamgrid.training.datasets.generated import CLASSES, PARTS, generated
from streamgrid.training.datasets.shapes import normalized, passes
from streamgrid.training.fit.scores import class_scores, part_scores, predicted
from streamgrid.training.network.approximations import IMPLIED, approximation_for, changed
from streamgrid.training.network.architecture import Architecture
from streamgrid.training.network.design import multiply_accumulates
from streamgrid.training.network.formats import LOGIT_STEP
from streamgrid.training.network.searches import Searches
from streamgrid.training.network.stored import Network, untrained

# `multipliers=auto` aims at a frame in this many cycles, up to the most multipliers.
_FRAME_CYCLES = 2**15
_MOST_MULTIPLIERS = 2048
_PROFILED_FRAMES = 32
_POINT_BYTES = 12


@dataclass(frozen=True, kw_only=True)
class _PointNet(Pipeline):
    """Without a `network`, it has the seeded, untrained weights of `preset`.

    `deadlines` are those of the searches in turn, once a share has been profiled.
    """

    network: Network | None = None
    preset: str = "small"
    multipliers: int | str | None = AUTO
    weights: str = "preset"
    deadlines: tuple[int | float | None, ...] | None = None

    task: ClassVar[str]
    unused: ClassVar[tuple[str, ...]] = IMPLIED

    def __post_init__(self) -> None:
        if self.weights not in ("preset", "stream"):
            raise InputError(f"weights={self.weights} is unknown. Use preset or stream.")

    @property
    def architecture(self) -> Architecture:
        if self.network:
            return self.network.architecture
        outputs = len(CLASSES if self.task == "classify" else PARTS)
        return Architecture.preset(self.task, self.preset, outputs)

    def settings(self) -> dict[str, Any]:
        hidden = ("network", "preset") if self.network else ("network",)
        return {name: value for name, value in super().settings().items() if name not in hidden}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        self._check_known(settings)
        shared = {n: v for n, v in settings.items() if n in Approximation.__dataclass_fields__}
        own = {name: value for name, value in settings.items() if name not in shared}
        chosen = changed(self.approximation, self.architecture.points, shared, self.task)
        stale: dict[str, Any] = {} if chosen == self.approximation else {"deadlines": None}
        return replace(self, approximation=chosen, **(stale | own))

    def resolved(self, frames: Frames) -> Self:
        chosen, searches = self, self._searches()
        if isinstance(self.approximation.deadline, float):
            sample = [frames[i] for i in range(min(len(frames), _PROFILED_FRAMES))]
            searches = searches.profiled([shape for *_, shape in self._passes(sample)])
            steps = tuple(searches.deadlines().values())
            approximation = replace(self.approximation, deadline=steps[0])
            chosen = replace(chosen, approximation=approximation, deadlines=steps)
        if self.multipliers == AUTO:
            tokens = [stream.type.tokens for stream in searches.streams().points]
            work = sum(multiply_accumulates(self.architecture, tokens).values())
            count = min(math.ceil(work / _FRAME_CYCLES), _MOST_MULTIPLIERS)
            chosen = replace(chosen, multipliers=count)
        return chosen

    def _searches(self) -> Searches:
        """As trained; but another approximation applies to every layer."""
        trained = self.network.searches if self.network else None
        if self.deadlines is None and trained and trained.approximation == self.approximation:
            return trained
        searches = Searches(self.architecture, self.approximation)
        if self.deadlines is None:
            return searches
        names = searches.names()
        if not isinstance(self.deadlines, tuple | list) or len(self.deadlines) != len(names):
            raise InputError(f"deadlines needs a number of steps for each of {', '.join(names)}.")
        # Deadlines alone leave a layer the rest of its own approximation.
        kept: Mapping[str, Approximation] = {}
        deadline = self.approximation.deadline
        if trained and replace(trained.approximation, deadline=deadline) == self.approximation:
            kept = trained.own
        own = {
            name: replace(kept.get(name, self.approximation), deadline=steps)
            for name, steps in zip(names, self.deadlines, strict=True)
        }
        return replace(searches, own=own)

    def graph(self) -> Graph:
        searches = self._searches()
        network = replace(self.network, searches=searches) if self.network else None
        multipliers: Any = None if self.multipliers == AUTO else self.multipliers
        return (network or untrained(searches)).graph(multipliers, self.weights == "stream")

    def plan(self, backend: Backend, frames: Frames) -> list[Plan]:
        if self.network is None:
            warnings.warn(
                f"these weights are untrained. Run `streamgrid train {self.task} -o model`, and "
                f"give `model` in place of `{self.task}`.",
                stacklevel=1,
            )
        return [backend.plan(self.graph())]

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return [] if self.network else ["the labels mean nothing: the weights are untrained."]

    def scene(self, seed: int) -> Frames:
        shapes = generated(len(CLASSES), self.architecture.points, (3, seed))
        assert shapes.parts is not None
        labelled = self.network and self.network.labels.names in (CLASSES, PARTS)
        return [
            PointCloud(
                points,
                None,
                {"label": np.full(len(points), label), "part": parts} if labelled else {},
            )
            for points, label, parts in zip(shapes.points, shapes.labels, shapes.parts, strict=True)
        ]

    def _passes(self, frames: Frames) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each pass through the hardware: its frame's number, its rows, and the shape."""
        for number, frame in enumerate(frames):
            points = np.asarray(frame.points)
            usable = np.flatnonzero(self.approximation.usable(points))
            draws = passes(len(usable), self.architecture.points)
            for draw in draws if self.task == "segment" else draws[:1]:
                rows = usable[draw]
                yield number, rows, normalized(points[rows]) if len(rows) else points[rows]

    def _answers(
        self, backend: Backend, frames: Frames, graph: Graph
    ) -> Iterator[tuple[int, np.ndarray, Arrays]]:
        work = list(self._passes(frames))
        backend.host_steps.add(
            "normalise", 3 * _POINT_BYTES * sum(len(rows) for _, rows, _ in work)
        )
        results = backend.stream(graph, [shape for *_, shape in work])
        for (number, rows, _), arrays in zip(work, results, strict=True):
            yield number, rows, arrays


@dataclass(frozen=True, kw_only=True)
class Classify(_PointNet):
    """PointNet++ classification of shapes; `train classify` gives it weights."""

    approximation: Approximation = approximation_for(Architecture.preset("classify").points, {})
    task: ClassVar[str] = "classify"

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        logits = np.full((len(frames), self.architecture.outputs), np.nan)
        for number, _, arrays in self._answers(backend, frames, *graphs):
            if len(arrays["logits"]):
                logits[number] = arrays["logits"][0] * LOGIT_STEP
        size = self.architecture.points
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
class Segment(_PointNet):
    """PointNet++ part segmentation; `train segment` gives it weights."""

    approximation: Approximation = approximation_for(
        Architecture.preset("segment").points, {}, task="segment"
    )
    task: ClassVar[str] = "segment"

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        logits = [np.full((len(f.points), self.architecture.outputs), np.nan) for f in frames]
        for number, rows, arrays in self._answers(backend, frames, *graphs):
            values = np.where(arrays["logits_valid"][:, None], arrays["logits"], np.nan)
            logits[number][rows] = values * LOGIT_STEP
        labels = [
            predicted(own, ~np.isnan(own[:, 0]), self._parts_of(_label(frame)))
            for own, frame in zip(logits, frames, strict=True)
        ]
        return {"labels": np.concatenate(labels), "logits": np.concatenate(logits)}

    def _parts_of(self, category: int | None) -> tuple[int, ...]:
        """All parts, unless the frame says which category it is of."""
        known = self.network.labels.parts_of_categories if self.network else ()
        if category is None or not 0 <= category < len(known):
            return tuple(range(self.architecture.outputs))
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


def trained(path: Path) -> Classify | Segment:
    """The pipeline of a `network.npz`."""
    network = Network.load(path)
    kind = Segment if network.architecture.ups else Classify
    return kind(network=network, approximation=network.searches.approximation)


def _is_numbered(frame: PointCloud, name: str) -> bool:
    """Whether each point has a whole number as its `name`. A file's may be words, or have gaps."""
    if name not in frame or frame[name].ndim != 1 or frame[name].dtype.kind not in "iuf":
        return False
    return bool((np.isfinite(frame[name]) & (frame[name] == np.round(frame[name]))).all())


def _label(frame: PointCloud) -> int | None:
    """The frame's class, if all its points have one and the same `label`."""
    labels = np.unique(frame["label"]) if _is_numbered(frame, "label") else np.empty(0)
    return int(labels[0]) if len(labels) == 1 else None
