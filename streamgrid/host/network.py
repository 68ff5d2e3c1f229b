"""A network that `train` or `export` gave, as a pipeline. It needs no torch."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from streamgrid.cloud.approximation import AUTO, Approximation
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.packets import INTENSITY, MOST_LOAD
from streamgrid.dataflow.operators.source import overridden
from streamgrid.dataflow.schedule.cadence import DEFAULT_CLOCK
from streamgrid.driver.handing import FrameArrays
from streamgrid.errors import InputError
from streamgrid.host.packing import packed
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.settings import Settings
from streamgrid.sim.backend import Arrays, Backend
from streamgrid.training.datasets.generated import CLASSES, PARTS, generated
from streamgrid.training.datasets.shapes import normalized, passes
from streamgrid.training.network.approximations import (
    GRIDS,
    IMPLIED,
    approximation_for,
    changed,
    changed_for_open_frames,
)
from streamgrid.training.network.architecture import Architecture, described
from streamgrid.training.network.balancing import FOLDINGS, multiply_accumulates
from streamgrid.training.network.description import SOURCE, LinearLayer, NetworkDescription
from streamgrid.training.network.formats import LOGIT_STEP
from streamgrid.training.network.neighborhoods import checked_points
from streamgrid.training.network.searches import Searches
from streamgrid.training.network.stored import Network, untrained

# `multipliers=auto` aims at a frame in this many cycles, up to the most multipliers.
_FRAME_CYCLES = 2**15
_MOST_MULTIPLIERS = 2048
# On open frames it aims at a point in this many, or in this share of those that a sensor leaves.
_POINT_CYCLES = 32
_SENSOR_SHARE = 0.75
# Attributes that are answers, and so never a network's channels by default.
_TRUTHS = ("label", "part", "semantic")
_PROFILED_FRAMES = 32
_POINT_BYTES = 12


@dataclass(frozen=True, kw_only=True)
class NetworkPipeline(Pipeline):
    """Runs a `network`, or else the seeded, untrained weights of `preset`, on each frame.

    A `delayed` preset runs each level's layers once for each point.
    A subclass names its `task`, and gives a `host` that makes its outputs from `answers`.
    `deadlines` are those of the searches in turn, once a share has been profiled. `features` names
    the attributes that are a converted network's channels after x, y and z. `sort` says who makes
    an `axis` split, the `chip` or the `host`, and `folding` how the layers share multipliers; on
    `auto`, both are as the network has them.

    A converted network that pools nothing over the frame has `open_frames` while `chunks` is None.
    """

    network: Network | None = None
    preset: str = "small"
    delayed: bool = False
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
        return network.graph(multipliers, self.weights == "stream", self._packet_features())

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
        return replace(Architecture.preset(self.task, self.preset, outputs), delayed=self.delayed)

    @property
    def description(self) -> NetworkDescription:
        """Its steps, with the `points` of a frame and the count of `outputs`."""
        if self.network:
            return self.network.searches.description
        assert self.architecture is not None
        return described(self.architecture)

    @property
    def _is_local(self) -> bool:
        return self.architecture is None and self.description.is_local

    @property
    def open_frames(self) -> bool:
        """Whether frames of any length stream through whole. `labelled` then gives the outputs."""
        return self._is_local and self.approximation.chunks is None

    def reading(self) -> Settings:
        """A converted network takes arrays of shapes, as its module did, and never an image."""
        return {} if self.architecture else {"layout": "batch"}

    def settings(self) -> Settings:
        hidden = ["network", *(["preset", "delayed"] if self.network else [])]
        hidden += ["features"] if self.description.channels == 3 else []
        shown = {name: value for name, value in super().settings().items() if name not in hidden}
        of_scans = Pipeline(approximation=self.approximation).settings() if self._is_local else {}
        return shown | {name: value for name, value in of_scans.items() if name != "resolution"}

    def with_settings(self, settings: Settings) -> Self:
        self._check_known(settings)
        shared = {n: v for n, v in settings.items() if n in Approximation.__dataclass_fields__}
        own = {name: value for name, value in settings.items() if name not in shared}
        chosen = self._changed(shared)
        if chosen != self.approximation:
            own.setdefault("deadlines", None)
        return Pipeline.with_settings(replace(self, approximation=chosen), own)

    def _changed(self, settings: Settings) -> Approximation:
        given, points = self.approximation, self.description.points
        if self.network is None or not self._is_local:
            return changed(given, points, settings, self.task)
        trained = self.network.searches.approximation
        wanted = overridden(given, {"lidar": settings.get("lidar", given.lidar)})
        gridded = settings.get("split", given.split) in GRIDS
        if wanted.sensor or (settings.get("chunks", given.chunks) is None and not gridded):
            return changed_for_open_frames(given, trained, settings)
        if settings.get("min_range") or settings.get("max_range"):
            raise InputError("min_range and max_range are for open frames. Add --set chunks=none.")
        fixed = {name: value for name, value in settings.items() if name not in IMPLIED}
        return changed(given if given.chunks else trained, points, fixed, self.task)

    def resolved(self, frames: Frames) -> Self:
        searches = self._searches()
        chosen = replace(self, sort=searches.sort, folding=self._folding())
        if isinstance(self.approximation.deadline, float):
            if self.open_frames:
                searches = searches.profiled([self.usable_points(frames[0])])
            else:
                sample = [frames[i] for i in range(min(len(frames), _PROFILED_FRAMES))]
                searches = searches.profiled([shape for *_, shape in self._passes(sample)])
            steps = tuple(searches.deadlines().values())
            approximation = replace(self.approximation, deadline=steps[0] if steps else None)
            chosen = replace(chosen, approximation=approximation, deadlines=steps)
        if self.multipliers == "auto":
            chosen = replace(chosen, multipliers=min(_enough(searches), _MOST_MULTIPLIERS))
        return chosen

    def _folding(self) -> str:
        own = self.network.folding if self.network else "balanced"
        return own if self.folding == AUTO else self.folding

    def _searches(self) -> Searches:
        trained = self.network.searches.sort if self.network else "chip"
        return replace(self._approximated(), sort=trained if self.sort == AUTO else self.sort)

    def _approximated(self) -> Searches:
        """The searches as they were trained, unless another approximation replaces them all."""
        trained = replace(self.network.searches, open_frames=False) if self.network else None
        searches = Searches(self.description, self.approximation, architecture=self.architecture)
        if trained and self.open_frames:
            trained = searches = trained.opened(self.approximation)
        chosen = searches.approximation
        if self.deadlines is None and trained and trained.approximation == chosen:
            return trained
        if self.deadlines is None:
            return searches
        names = [search.name for search in searches.with_engines()]
        if not isinstance(self.deadlines, tuple | list) or len(self.deadlines) != len(names):
            raise InputError(f"deadlines needs a number of steps for each of {', '.join(names)}.")
        # Deadlines alone leave a layer the rest of its own approximation.
        kept: Mapping[str, Approximation] = {}
        if trained and replace(trained.approximation, deadline=chosen.deadline) == chosen:
            kept = trained.own
        own = {
            name: replace(kept.get(name, chosen), deadline=steps)
            for name, steps in zip(names, self.deadlines, strict=True)
        }
        return replace(searches, own=own)

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        return [] if self.network else ["the labels mean nothing: the weights are untrained."]

    def scene(self, seed: int) -> Frames:
        if self.open_frames:
            return self._street(seed)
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

    def _street(self, seed: int) -> Frames:
        scans, further = super().scene(seed), self.description.channels - 3
        if self.approximation.sensor or not further:
            return scans
        return [
            PointCloud(scan.points, None, {"features": np.zeros((len(scan.points), further))})
            for scan in scans
        ]

    def _passes(self, frames: Frames) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each pass through the hardware: its frame's number, its rows, and the shape."""
        for number, frame in enumerate(frames):
            points = np.asarray(frame.points)
            usable = np.flatnonzero(self.approximation.usable(points))
            draws = passes(len(usable), self.description.points)
            if len(draws) > 1 and self._is_local:
                warnings.warn(
                    f"the network takes {self.description.points:,} points at a time, so the host "
                    "drew several passes from a frame. --set chunks=none streams frames whole.",
                    stacklevel=1,
                )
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
        offered = [name for name in frame.attributes if name not in _TRUTHS]
        if names == [AUTO] or not wanted:
            usual = {1: INTENSITY, 3: "normal"}.get(wanted, "")
            names = [usual] if usual in offered else offered if wanted else []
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

    def _packet_features(self) -> list[str]:
        if self.description.channels == 3:
            return []
        return [INTENSITY] if self.features == AUTO else str(self.features).split(",")

    def labelled(self, backend: Backend, frames: Frames, graph: Graph) -> Arrays:
        """The chip's `labels` and `logits` for open frames, with -1 and NaN where it gave none."""

        def results() -> Iterator[FrameArrays]:
            given = frames if graph.packet_source else Lazy(frames, self._whole)
            for number, arrays in enumerate(backend.stream(graph, given)):
                arrays.pop("logits_valid", None)
                if (answered := arrays.pop("labels_valid", None)) is None:
                    answered = self.approximation.usable(frames[number].points)
                arrays["logits"] = arrays["logits"] * LOGIT_STEP
                arrays["labels"][~answered], arrays["logits"][~answered] = -1, np.nan
                yield arrays

        return packed(graph, results())

    def _whole(self, frame: PointCloud) -> PointCloud:
        """A frame as the source takes it, with a row for each of its own."""
        assert self.network is not None
        shape = np.column_stack([frame.points, *self._features_of(frame)])
        usable = self.approximation.usable(frame.points)
        if usable.any():
            checked_points(self._searches(), [shape[usable]])
        shape[~usable, 3:] = 0
        return self.network.frame(shape)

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
            if self.task == "segment" and "logits_valid" in arrays:
                logits[~arrays["logits_valid"]] = np.nan
            yield number, rows, logits


def _enough(searches: Searches) -> int:
    """The multipliers that `auto` aims at."""
    work = sum(multiply_accumulates(searches).values())
    if not searches.open_frames:
        return math.ceil(work / _FRAME_CYCLES)
    cycles: float = _POINT_CYCLES * searches.tokens(SOURCE)
    if lidar := searches.approximation.image:
        cycles = min(cycles, _SENSOR_SHARE * MOST_LOAD * lidar.turn_seconds * DEFAULT_CLOCK)
    # Each layer rounds its share up.
    return math.ceil(work / cycles) + len(searches.description.all(LinearLayer))
