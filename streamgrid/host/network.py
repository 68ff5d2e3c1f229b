"""A network that `train` or `export` gave, as a pipeline. It needs no torch."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from streamgrid.cloud.approximation import AUTO, Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.settings import Settings
from streamgrid.sim.backend import Backend
from streamgrid.training.datasets.generated import CLASSES, PARTS, generated
from streamgrid.training.datasets.shapes import normalized, passes
from streamgrid.training.network.approximations import IMPLIED, approximation_for, changed
from streamgrid.training.network.architecture import Architecture, described
from streamgrid.training.network.balancing import FOLDINGS, multiply_accumulates
from streamgrid.training.network.description import Description
from streamgrid.training.network.formats import LOGIT_STEP
from streamgrid.training.network.neighborhoods import checked_points
from streamgrid.training.network.searches import Searches
from streamgrid.training.network.stored import Network, untrained

# `multipliers=auto` aims at a frame in this many cycles, up to the most multipliers.
_FRAME_CYCLES = 2**15
_MOST_MULTIPLIERS = 2048
_PROFILED_FRAMES = 32
_POINT_BYTES = 12


@dataclass(frozen=True, kw_only=True)
class NetworkPipeline(Pipeline):
    """Runs a `network`, or else the seeded, untrained weights of `preset`, on each frame.

    A subclass names its `task`, and gives a `host` that makes its outputs from `answers`.
    `deadlines` are those of the searches in turn, once a share has been profiled. `features` names
    the attributes that are a converted network's channels after x, y and z. `sort` says who makes
    an `axis` split, the `chip` or the `host`, and `folding` how the layers share multipliers; on
    `auto`, both are as the network has them.
    """

    network: Network | None = None
    preset: str = "small"
    multipliers: int | Literal["auto"] | None = "auto"
    weights: str = "preset"
    deadlines: tuple[int | float | None, ...] | None = None
    features: str = AUTO
    sort: str = AUTO
    folding: str = AUTO

    task: ClassVar[str]
    unused: ClassVar[tuple[str, ...]] = IMPLIED
    older_settings: ClassVar[Settings] = {"sort": "host", "folding": "proportional"}

    def graph(self) -> Graph:
        searches = self._searches()
        network = replace(
            self.network or untrained(searches), searches=searches, folding=self._folding()
        )
        multipliers = None if self.multipliers == "auto" else self.multipliers
        return network.graph(multipliers, self.weights == "stream")

    def graphs(self) -> Mapping[str, Graph]:
        if self.network is None:
            warnings.warn(
                f"these weights are untrained. Run `streamgrid train {self.task} -o model`, and "
                f"give `model` in place of `{self.task}`.",
                stacklevel=1,
            )
        return super().graphs()

    @staticmethod
    def approximation_for(task: str) -> Approximation:
        """The default for the preset network of `task`."""
        return approximation_for(Architecture.preset(task).points, {}, task=task)

    def __post_init__(self) -> None:
        if self.weights not in ("preset", "stream"):
            raise InputError(f"weights={self.weights} is unknown. Use preset or stream.")
        if self.sort not in (AUTO, "chip", "host"):
            raise InputError(f"sort={self.sort} is unknown. Use chip or host.")
        if self.folding not in (AUTO, *FOLDINGS):
            raise InputError(f"folding={self.folding} is unknown. Use {' or '.join(FOLDINGS)}.")

    @property
    def architecture(self) -> Architecture | None:
        if self.network:
            return self.network.architecture
        outputs = len(CLASSES if self.task == "classify" else PARTS)
        return Architecture.preset(self.task, self.preset, outputs)

    @property
    def description(self) -> Description:
        """Its steps, with the `points` of a frame and the count of `outputs`."""
        if self.network:
            return self.network.searches.description
        assert self.architecture is not None
        return described(self.architecture)

    def reading(self) -> Settings:
        """A converted network takes arrays of shapes, as its module did, and never an image."""
        return {} if self.architecture else {"layout": "batch"}

    def settings(self) -> Settings:
        hidden = ["network", *(["preset"] if self.network else [])]
        hidden += ["features"] if self.description.channels == 3 else []
        return {name: value for name, value in super().settings().items() if name not in hidden}

    def with_settings(self, settings: Settings) -> Self:
        self._check_known(settings)
        shared = {n: v for n, v in settings.items() if n in Approximation.__dataclass_fields__}
        own = {name: value for name, value in settings.items() if name not in shared}
        chosen = changed(self.approximation, self.description.points, shared, self.task)
        if chosen != self.approximation:
            own.setdefault("deadlines", None)
        return Pipeline.with_settings(replace(self, approximation=chosen), own)

    def resolved(self, frames: Frames) -> Self:
        searches = self._searches()
        chosen = replace(self, sort=searches.sort, folding=self._folding())
        if isinstance(self.approximation.deadline, float):
            sample = [frames[i] for i in range(min(len(frames), _PROFILED_FRAMES))]
            searches = searches.profiled([shape for *_, shape in self._passes(sample)])
            steps = tuple(searches.deadlines().values())
            approximation = replace(self.approximation, deadline=steps[0] if steps else None)
            chosen = replace(chosen, approximation=approximation, deadlines=steps)
        if self.multipliers == "auto":
            work = sum(multiply_accumulates(searches).values())
            count = min(math.ceil(work / _FRAME_CYCLES), _MOST_MULTIPLIERS)
            chosen = replace(chosen, multipliers=count)
        return chosen

    def _folding(self) -> str:
        own = self.network.folding if self.network else "balanced"
        return own if self.folding == AUTO else self.folding

    def _searches(self) -> Searches:
        trained = self.network.searches.sort if self.network else "chip"
        return replace(self._approximated(), sort=trained if self.sort == AUTO else self.sort)

    def _approximated(self) -> Searches:
        """The searches as they were trained, unless another approximation replaces them all."""
        trained = self.network.searches if self.network else None
        if self.deadlines is None and trained and trained.approximation == self.approximation:
            return trained
        searches = Searches(self.description, self.approximation, architecture=self.architecture)
        if self.deadlines is None:
            return searches
        names = [search.name for search in searches.with_engines()]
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

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return [] if self.network else ["the labels mean nothing: the weights are untrained."]

    def scene(self, seed: int) -> Frames:
        shapes = generated(len(CLASSES), self.description.points, (3, seed))
        assert shapes.parts is not None
        labelled = self.network and self.network.labels.names in (CLASSES, PARTS)
        radius = float(self.approximation.resolution) * 2 ** (self.approximation.bits - 2)
        further = np.zeros((self.description.points, self.description.channels - 3))
        extra = {"features": further} if further.size else {}
        return [
            PointCloud(
                points * radius,
                None,
                extra | ({"label": np.full(len(points), label), "part": parts} if labelled else {}),
            )
            for points, label, parts in zip(shapes.points, shapes.labels, shapes.parts, strict=True)
        ]

    def _passes(self, frames: Frames) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each pass through the hardware: its frame's number, its rows, and the shape."""
        for number, frame in enumerate(frames):
            points = np.asarray(frame.points)
            usable = np.flatnonzero(self.approximation.usable(points))
            draws = passes(len(usable), self.description.points)
            for draw in draws if self.task == "segment" else draws[:1]:
                rows = usable[draw]
                if not len(rows):
                    yield number, rows, np.empty((0, self.description.channels))
                elif self.architecture:
                    yield number, rows, normalized(points[rows])
                else:
                    shape = np.column_stack([points, *self._features_of(frame)])[rows]
                    yield number, rows, checked_points(self._searches(), [shape])

    def _features_of(self, frame: PointCloud) -> list[np.ndarray]:
        """The attributes that give a point's further channels. A colour counts from 0 to 1."""
        wanted = self.description.channels - 3
        names = str(self.features).split(",")
        offered = [name for name in frame.attributes if name not in ("label", "part")]
        if names == [AUTO] or not wanted:
            names = ["normal"] if wanted == 3 and "normal" in frame else offered if wanted else []
        columns = [frame[n] / 255 if n == "color" else frame[n] for n in names if n in frame]
        widths = [math.prod(each.shape[1:]) for each in columns]
        # A reader may reorder attributes of unlike widths, so those must be named.
        unclear = self.features == AUTO and len(widths) > 1 and max(widths) > 1
        if sum(widths) != wanted or len(columns) < len(names) or unclear:
            raise InputError(
                f"the network takes {wanted} channels after x, y and z, and a frame has the "
                f"attributes {', '.join(offered) or 'none'}. Name those that it takes, in order, "
                "with --set features=NAME,NAME."
            )
        return columns

    def answers(
        self, backend: Backend, frames: Frames, graph: Graph
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each pass through the hardware: its frame's number, its rows, and the logits.

        A point that got no answer has NaN.
        """
        work = list(self._passes(frames))
        if self.architecture:
            points = sum(len(rows) for _, rows, _ in work)
            backend.host_steps.add("normalise", 3 * _POINT_BYTES * points)
        framed = self.network.frame if self.network else PointCloud
        results = backend.stream(graph, [framed(shape) for *_, shape in work])
        for (number, rows, _), arrays in zip(work, results, strict=True):
            logits = arrays["logits"] * LOGIT_STEP
            if self.task == "segment":
                logits[~arrays["logits_valid"]] = np.nan
            yield number, rows, logits
