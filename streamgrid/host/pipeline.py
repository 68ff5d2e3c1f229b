"""A pipeline: settings, the graphs that they give, and the host function that runs those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.files import joined
from streamgrid.cloud.lidar.generated import street_recording
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.scenes import street_scan
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.source import overridden
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.errors import InputError
from streamgrid.host.packing import packed
from streamgrid.host.spool import copy_rows
from streamgrid.settings import Setting, Settings
from streamgrid.sim.backend import Arrays, Backend

Frames = Sequence[PointCloud]
# A query and 128 others: four for each of the default units.
_IMAGE_CANDIDATES = 129


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """Subclass it as a frozen dataclass. Its fields and its approximation's are its settings.

    Most pipelines give only `graph`, which then runs once a frame. One that runs several graphs,
    or iterates, gives `graphs` and `host` instead.
    """

    approximation: Approximation = Approximation()

    # Fields of the approximation that make no difference here, and so are not settings.
    unused: ClassVar[tuple[str, ...]] = ()
    # The frames that `quality` needs, one after another.
    least_frames: ClassVar[int] = 1
    # Whether quality cannot fall when a search sees more, which lets `explore` prune.
    monotone: ClassVar[bool] = False
    # What a stored folder means by lacking a setting that is newer than it.
    older_settings: ClassVar[Settings] = {}
    # Whether each frame's outputs can be mapped back on their own, as `--normalize` needs.
    normalizable: ClassVar[bool] = True
    # Whether its sources may be a LiDAR's packets. With a `host` of its own, it must say so.
    takes_packets: ClassVar[bool] = True
    # A subclass declares these by giving `host` and `plan`.
    own_host: ClassVar[bool] = False
    own_plan: ClassVar[bool] = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        cls.own_plan = cls.plan is not Pipeline.plan
        if cls.host is not Pipeline.host and not cls.own_host:
            cls.own_host, cls.normalizable = True, vars(cls).get("normalizable", False)
            cls.takes_packets = vars(cls).get("takes_packets", False)

    def graph(self) -> Graph:
        """The graph for these settings."""
        raise InputError(f"{type(self).__name__} needs a graph() method, or graphs() and host().")

    def graphs(self) -> Mapping[str, Graph]:
        """Every graph that `host` runs, by name."""
        return {"graph": self.graph()}

    def reading(self) -> Settings:
        """Options of `read` for its input files, unless the user gives others."""
        return {}

    def parameters(self, frame: PointCloud) -> Mapping[str, ArrayLike]:
        """The values of the graph's parameters for one frame."""
        return {}

    def plan(self, backend: Backend, frames: Frames) -> list[Plan]:
        """Plans every graph through `backend`, without running any.

        A subclass may give this in place of `graphs`. Its graphs are then named 0, 1 and so on.
        """
        return [backend.plan(graph, frames) for graph in self.graphs().values()]

    def host(self, backend: Backend, frames: Frames, *graphs: Graph) -> Arrays:
        """Takes the values of `graphs()`, runs them, and gives the arrays of `outputs.npz`."""
        if len(graphs) != 1:
            raise InputError(f"{type(self).__name__} needs a host() method to run its graphs.")
        return self.named(packed(graphs[0], backend.stream(graphs[0], frames, self.parameters)))

    def named(self, outputs: Arrays) -> Arrays:
        """The arrays of `outputs.npz`, from those that the graph's outputs give."""
        return outputs

    def lidar_defaults(self, lidar: Lidar, given: Settings) -> Settings:
        """Defaults that suit a sensor's turns. The settings in `given` are the user's, and win."""
        return {"deadline": _IMAGE_CANDIDATES} if given.get("engine") == "image" else {}

    def resolved(self, frames: Frames) -> Self:
        """A copy with every `auto` setting chosen, once for all `frames`."""
        return replace(self, approximation=self.approximation.resolved(frames))

    def quality(self, frames: Frames, outputs: Arrays) -> dict[str, float]:
        """Scores against the exact algorithm or the labels; the first is the one that counts."""
        return {}

    def warnings(self, quality: Mapping[str, float]) -> list[str]:
        """What to tell the user about a poor result."""
        return []

    def space(self, frames: Frames) -> Mapping[str, Sequence[Setting]]:
        """The values of each setting that `explore` searches by default."""
        if self.approximation.engine == "image":
            return {"deadline": [33, 49, 65, 97, 129, 161, 193, 257, 385, 513]}
        if self.approximation.chunks is not None or self.approximation.image:
            deadline = self.approximation.deadline or 256
            deadlines = [max(int(deadline * share), 1) for share in (0.5, 1, 2, 4)]
            return {"window": [1, 3, 5], "deadline": deadlines}
        most = max(len(frame.points) for frame in frames)
        return {
            "split": ["serial", "azimuth", "axis", "morton"],
            "chunk": [2**n for n in range(7, 14) if 2**n < max(most, 256)],
            "window": [1, 3, 5, 7, 9],
            "deadline": [64, 128, 192, 256, 384, 512, 1024],
            "engine": ["tiles", "kdtree"],
        }

    def scene(self, seed: int) -> Frames:
        """The frames to use when no input is given."""
        lidar = self.approximation.sensor
        return street_recording(lidar, seed)[:] if lidar else [street_scan(seed)]

    def draw(self, frames: Frames, outputs: Arrays, folder: Path) -> None:
        """Writes pictures or other files of its own into `folder`."""

    def cloud(self, frames: Frames, outputs: Arrays) -> PointCloud:
        """What `--save` writes: the input with its per-point outputs, or the points put out."""
        for name, points in outputs.items():
            if f"{name}_offsets" in outputs and points.shape[1:] == (3,):
                prefix = f"{name}_"
                own = {
                    n.removeprefix(prefix): v for n, v in outputs.items() if n.startswith(prefix)
                }
                offsets = own.pop("offsets")
                own = {n: v for n, v in own.items() if len(v) == len(points)}
                return PointCloud(points, offsets, own)
        cloud = joined(frames)
        offsets_like = (len(frames) + 1,)
        extra = {
            name: values
            for name, values in outputs.items()
            if len(values) == len(cloud.points)
            and not (name.endswith("offsets") and values.shape == offsets_like)
        }
        return PointCloud(cloud.points, cloud.offsets, {**cloud.attributes, **extra})

    def settings(self) -> Settings:
        """Every setting's value, by the name that `--set` takes."""
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "approximation"}
        lidar = self.approximation.sensor
        unused = (*self.unused, *(() if self.takes_packets else ("lidar", "packets")))
        shared = vars(self.approximation) | {"lidar": lidar and lidar.name}
        shared = {name: value for name, value in shared.items() if name not in unused}
        return own | {name: value for name, value in shared.items() if name not in own}

    def with_settings(self, settings: Settings) -> Self:
        """A copy with some settings changed."""
        self._check_known(settings)
        own = {f.name: settings[f.name] for f in fields(self) if f.name in settings}
        shared = {name: value for name, value in settings.items() if name not in own}
        return replace(self, approximation=overridden(self.approximation, shared), **own)

    def _check_known(self, settings: Settings) -> None:
        known = self.settings()
        for name in settings:
            if name not in known:
                raise InputError(f"{name} is not a setting here. Use {', '.join(known) or 'none'}.")

    def usable_points(self, frame: PointCloud) -> np.ndarray:
        """The points of `frame` that stream, as float64."""
        return frame.points[self.approximation.usable(frame.points)].astype(np.float64)

    def per_frame(
        self, frames: Frames, values: np.ndarray
    ) -> Iterator[tuple[PointCloud, int, np.ndarray]]:
        """Each frame with its first packed row, and its rows of the per-point `values`."""
        start = 0
        for frame in frames:
            yield frame, start, copy_rows(values, start, start + len(frame.points))
            start += len(frame.points)
