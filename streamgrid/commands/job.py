"""What every command starts from: a pipeline with its settings resolved, and its frames."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid import __version__
from streamgrid.checks import whole
from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.files import read_frames
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.sensors import metadata_file
from streamgrid.cloud.lidar.turns import Turn
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.commands.design_options import DesignOptions, design_options
from streamgrid.commands.fitting import check_fit, fastest_that_fits
from streamgrid.commands.synth.devices import device_named
from streamgrid.commands.synth.estimate import Estimate, estimate
from streamgrid.commands.targeting import FrameLoad, frame_load, longest_periods, planned_rates
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.driver.encoding import Frame, FrameAsCloud, Placed
from streamgrid.errors import InputError
from streamgrid.host.graphs import PipelineGraph, graphs_of
from streamgrid.host.loading import (
    STORED_LIDAR,
    STORED_SCRIPT,
    Loaded,
    PipelineLike,
    blaming_script,
    load,
)
from streamgrid.host.normalizing import normalized
from streamgrid.host.pipeline import Frames, Pipeline, Settings
from streamgrid.host.profiling import profiled
from streamgrid.host.sensors import SAMPLED_TURNS, sensors_file, set_up
from streamgrid.report.staging import file_hash
from streamgrid.report.stored import FORMAT
from streamgrid.report.types import Provenance, Report, StoredDesign
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.backend import Backend, Tally
from streamgrid.sim.cost.technology import Layer, Layers, Technology, layers_of, load_technology
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.dram.addresses import Placement

Inputs = str | PathLike[str] | Frame | Sequence[str | PathLike[str] | Frame] | None
# Up to this many frames are read once and held; more are read again for each pass.
_FRAMES_HELD = 4


@dataclass(frozen=True)
class Job:
    loaded: Loaded
    pipeline: Pipeline
    frames: Frames
    options: DesignOptions
    provenance: Provenance
    tech: Sequence[Layer] = ()
    input_files: Sequence[Path] = ()
    waits_for_dram: bool = False

    @cached_property
    def technology(self) -> Technology:
        technology, clock = load_technology(self.tech), self.options.target.clock
        clock_mhz = clock / 1e6 if clock else technology.clock_mhz
        return replace(
            technology, clock_mhz=clock_mhz, waits=technology.waits or self.waits_for_dram
        )

    @cached_property
    def graphs(self) -> dict[str, PipelineGraph]:
        with self.blaming():
            return graphs_of(self.pipeline, self.frames)

    @cached_property
    def frame_load(self) -> FrameLoad | None:
        """The frame that the target's rate is for. A stored design keeps its own."""
        target, stored = self.options.target, self.loaded.frame_load
        shares_device = self.options.device and len(self.graphs) > 1
        if not (target.has_rate or target.clock or shares_device):
            return None
        unchanged = self.pipeline.settings() == self.loaded.pipeline.settings()
        if stored and unchanged and target.points in (None, stored["points"]):
            return FrameLoad(**stored)
        points, graphs = target.points or (stored or {}).get("points"), self.graphs.values()
        with self.blaming():
            return frame_load(self.pipeline, list(graphs), self.frames, points)

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """Each graph's plan, which every backend of this job shares."""
        if self.estimate:
            check_fit(self.estimate, has_target=self._has_target)
        return self._plans

    @cached_property
    def estimate(self) -> Estimate | None:
        """What the design takes of its device, if it has one."""
        return self._estimate_of(self._plans) if self.options.device else None

    @property
    def _has_target(self) -> bool:
        return self.options.target.has_rate or self.options.target.latency is not None

    @cached_property
    def _periods(self) -> Mapping[str, int]:
        """The longest period of each graph: for the rate, or else the least that fits."""
        options, graphs = self.options, {name: g.resolved for name, g in self.graphs.items()}
        if self.frame_load is not None and options.target.has_rate:
            with_spare = not options.as_written
            return longest_periods(options.target, self.frame_load, graphs, with_spare=with_spare)
        if options.device is None or self._has_target:
            return {}
        if options.periods and self.pipeline.settings() == self.loaded.pipeline.settings():
            return options.periods
        load = self.frame_load or FrameLoad([1], 1, 1)
        return fastest_that_fits(graphs, load, lambda at: self._estimate_of(self._plans_at(at)))

    @cached_property
    def _plans(self) -> dict[str, Plan]:
        plans = self._plans_at(self._periods)
        known = {
            prefix + buffer
            for number, plan in enumerate(plans.values())
            for prefix in ("", f"{number}/")
            for buffer in plan.depths
        }
        if unknown := [name for name in self.options.depths if name not in known]:
            buffers = ", ".join(name for plan in plans.values() for name in plan.depths)
            raise InputError(f"--depth: there is no buffer {unknown[0]!r}, only {buffers}.")
        self._keep_sources(plans.values())
        return plans

    def _plans_at(self, periods: Mapping[str, int]) -> dict[str, Plan]:
        with self.blaming():
            return {
                name: self.options.plan(graph.resolved, periods.get(name), f"{number}/")
                for number, (name, graph) in enumerate(self.graphs.items())
            }

    def _estimate_of(self, plans: Mapping[str, Plan]) -> Estimate:
        options = self.options
        with self.blaming():
            designs = [emit(plan, options.top, options.interface()) for plan in plans.values()]
        return estimate(device_named(str(options.device)), designs)

    def target_figures(self, plans: Sequence[Plan]) -> Report:
        """The report's `target`, if there is a clock, a rate or a latency."""
        target = self.options.target
        planned = planned_rates(target, self.frame_load, plans) if self.frame_load else {}
        if target.latency is not None:
            planned["latency"] = max(plan.latency for plan in plans)
        return {"target": {"asked": target.given(), "planned": planned}} if planned else {}

    def backend(
        self,
        kind: type[Backend] = Backend,
        plans: Mapping[str, Plan] | None = None,
        /,
        **options: Any,
    ) -> Backend:
        """A backend that runs each graph by its plan: the job's own, or else that in `plans`."""
        chosen, graphs = self.pipeline.approximation, self.graphs
        options.setdefault("memory", Placement(self.technology.dram))
        if issubclass(kind, CycleBackend):
            options["bandwidth"] = self.options.bandwidth
            options["dram_mhz"] = self.technology.clock_mhz if self.technology.waits else None
        backend = kind(
            planner=self.options.plan,
            split=chosen.split,
            resolution=chosen.resolution,
            clock=self.options.target.clock,
            **options,
        )
        with backend.timed("plan"):
            plans = plans or self.plans
        backend.tallies |= {each.written: Tally(plans[name]) for name, each in graphs.items()}
        return backend

    def _keep_sources(self, plans: Iterable[Plan]) -> None:
        """A stored script needs the Verilog files that lay beside it."""
        if script := self.loaded.files.get(STORED_SCRIPT):
            folder = script.resolve().parent
            operators = (stage.operator for plan in plans for stage in plan.graph.stages.values())
            for path in (path for op in operators for path in op.files):
                if path.is_relative_to(folder):
                    self.loaded.files[path.relative_to(folder).as_posix()] = path

    def blaming(self) -> AbstractContextManager[None]:
        return blaming_script(self.loaded.files.get(STORED_SCRIPT))

    def _streamed(self, frame: PointCloud) -> int:
        usable = self.pipeline.approximation.usable(frame.points)
        return int((usable & frame.is_placed if isinstance(frame, FrameAsCloud) else usable).sum())

    def report_head(self) -> Report:
        counts = ((len(frame.points), self._streamed(frame)) for frame in self.frames)
        design: StoredDesign = {"recipe": self.loaded.recipe, "options": asdict(self.options)}
        if self.options.device and not self._has_target:
            design["options"]["periods"] = dict(self._periods)
        if self.frame_load:
            design["workload"] = asdict(self.frame_load)
        return {
            "format": FORMAT,
            "pipeline": self.loaded.name,
            "settings": self.pipeline.settings(),
            "design": design,
            "provenance": self.provenance.copy(),
            "frames": [{"points": points, "skipped": points - used} for points, used in counts],
        }


def prepare(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    *,
    settings: Settings | None = None,
    limit: int | None = None,
    seed: int = 0,
    reading: Mapping[str, Any] | None = None,
    tech: Layers = None,
    **options: Any,
) -> Job:
    """`reading` holds options of `read`, `tech` changes the technology table, and `options` are
    fields of `DesignOptions`.
    """
    if unknown := set(options) - {option.name for option in fields(DesignOptions)}:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    loaded = load(pipeline)
    design = design_options(loaded.options, options)
    with blaming_script(loaded.files.get(STORED_SCRIPT)):
        described = sensors_file(loaded.pipeline, settings or {})
        reading = {**loaded.pipeline.reading(), **(reading or {})}
        frames, hashes, files = _frames(inputs, limit, reading, described)
        chosen = set_up(loaded.pipeline, settings or {}, frames, stored=bool(loaded.options))
        lidar = chosen.approximation.sensor
        if lidar and lidar.file:
            loaded.files[STORED_LIDAR] = lidar.file
        if frames is None:
            frames = chosen.scene(whole("--seed", seed, 0))[:limit]
        if lidar and not hashes:
            chosen = set_up(chosen, {}, frames, stored=True)
        chosen = _for_placed(chosen, frames, design.normalize)
        split_is_free = chosen.approximation.split == AUTO and not chosen.own_host
        frames = normalized(chosen, frames, design.normalize)
        sample = frames[:SAMPLED_TURNS] if chosen.approximation.image else frames
        chosen = profiled(chosen.resolved(sample), sample)
    provenance: Provenance = {"version": __version__, "seed": seed, "inputs": hashes}
    job = Job(loaded, chosen, frames, design, provenance, layers_of(tech), files)
    # Only its graph can tell that a pipeline reads an image, which no split may reorder.
    if split_is_free and any(s.is_image for g in job.graphs.values() for s in g.written.sources):
        return replace(job, pipeline=_unsorted(chosen))
    return job


def _frames(
    inputs: Inputs, limit: int | None, reading: Mapping[str, Any], described: Path | None
) -> tuple[Frames | None, list[dict[str, str]], list[Path]]:
    """`described` is the file of the design's own sensor, for captures that come with none."""
    if limit is not None:
        whole("--limit", limit)
    given: list[Any] = (
        [inputs]
        if isinstance(inputs, str | PathLike | PointCloud | np.ndarray | Placed | Mapping)
        else list(inputs or [])
    )
    if not given:
        return None, [], []
    if all(isinstance(each, str | PathLike) for each in given):
        options = ReadOptions.of(dict(reading))
        if described and not any(metadata_file(Path(each), options) for each in given):
            reading = {**reading, "metadata": described}
        frames = read_frames(given, limit=limit, **reading)
        hashes = [{"name": path.name, "sha256": file_hash(path)} for path in frames.paths]
        return list(frames) if len(frames) <= _FRAMES_HELD else frames, hashes, frames.paths
    if any(isinstance(each, str | PathLike) for each in given):
        raise InputError("give the inputs as paths or as clouds, not as both.")
    held = [frame for each in given for frame in _in_memory(each)][:limit]
    if not held:
        raise InputError("the input has no frames.")
    digests = (hashlib.sha256(frame.points.tobytes()).hexdigest() for frame in held)
    return held, [{"name": f"frame {i}", "sha256": digest} for i, digest in enumerate(digests)], []


def _in_memory(given: Frame) -> Iterable[PointCloud]:
    if isinstance(given, Turn):
        return [given]
    if isinstance(given, Placed | Mapping):
        return [FrameAsCloud(given)]
    return map(_on_host, (given if isinstance(given, PointCloud) else PointCloud(given)).frames())


def _for_placed(pipeline: Pipeline, frames: Frames, normalize: str | None) -> Pipeline:
    """Frames that the caller placed, or gave by source, must reach the graph as they are."""
    # Frames that are read on access come from files.
    given = (
        [f.given for f in frames if isinstance(f, FrameAsCloud)] if isinstance(frames, list) else []
    )
    if given and (pipeline.own_host or normalize):
        cause = "--normalize" if normalize else f"the host function of {type(pipeline).__name__}"
        raise InputError(
            f"{cause} takes plain clouds, not a Placed or one for each source. Give a plain cloud."
        )
    return (
        _unsorted(pipeline)
        if pipeline.approximation.split == AUTO and any(isinstance(each, Placed) for each in given)
        else pipeline
    )


def _unsorted(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, approximation=replace(pipeline.approximation, split="serial"))


def _on_host(frame: PointCloud) -> PointCloud:
    attributes = {name: to_numpy(values) for name, values in frame.attributes.items()}
    return PointCloud(to_numpy(frame.points), attributes=attributes, headers=frame.headers)
