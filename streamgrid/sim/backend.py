"""What a pipeline's host function runs its graphs through."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.decoding import FrameArrays, arrays_of
from streamgrid.dataflow.encoding import Encoded, Frame, clouds_of, encode
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.plan import Plan, schedule
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import evaluate
from streamgrid.rtl_templates.verilog import Rtl
from streamgrid.sim.host_steps import HostSteps

Arrays = dict[str, np.ndarray]
ParameterValues = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None
Progress = Callable[[str, float, float | None], None]


@dataclass
class Tally:
    """What has been counted for one graph, over all its calls. Accesses are words, by buffer."""

    plan: Plan
    periods: int = 0
    predicted: int = 0
    simulated: int = 0
    peaks: dict[str, int] = field(default_factory=dict)
    reads: Counter[str] = field(default_factory=Counter)
    writes: Counter[str] = field(default_factory=Counter)


class Backend:
    """Plans each graph once, and runs it. This one computes values alone, with the kernels.

    `split` and `resolution` stand in for sources that are still on `auto`.
    """

    name = "kernel"

    def __init__(
        self,
        *,
        planner: Callable[[Graph], Plan] = schedule,
        split: str = AUTO,
        resolution: float | str = AUTO,
        progress: Progress | None = None,
    ) -> None:
        self.tallies: dict[Graph, Tally] = {}
        self.host_steps = HostSteps()
        self.mismatches: int | None = None
        self.seconds: dict[str, float] = {}
        self._planner, self._split, self._resolution = planner, split, resolution
        self._progress: Progress = progress or (lambda task, done, total: None)

    def plan(self, graph: Graph, frames: Sequence[Frame] = ()) -> Plan:
        """The graph's one plan; the first call's `frames` settle its `auto` settings."""
        if graph not in self.tallies:
            clouds = _Lazy(frames, lambda frame: _all_points(graph, frame))
            resolved = graph.resolved(clouds, self._split, self._resolution)
            with self.timed("plan"):
                self.tallies[graph] = Tally(self._planner(resolved))
        return self.tallies[graph].plan

    def run(
        self, graph: Graph, frames: Sequence[Frame], parameters: ParameterValues = None
    ) -> list[Arrays]:
        """Each frame's outputs. `parameters` is a mapping, or a function from a frame to one."""
        return list(self.stream(graph, frames, parameters))

    def stream(
        self, graph: Graph, frames: Sequence[Frame], parameters: ParameterValues = None
    ) -> Iterator[FrameArrays]:
        """As `run`, holding one frame at a time. The frames go in back to back."""
        plan = self.plan(graph, frames)
        tally, periods = self.tallies[graph], 0

        def encoded(frame: Frame) -> Encoded:
            return encode(
                plan.graph, frame, parameters(frame) if callable(parameters) else parameters
            )

        for frame, outputs in self.simulate(tally, _Lazy(frames, encoded)):
            periods += frame.periods
            self.host_steps.add_frame(frame)
            yield arrays_of(frame, outputs)
        tally.periods += periods
        tally.predicted += plan.cycles(periods)

    def simulate(
        self, tally: Tally, frames: Sequence[Encoded]
    ) -> Iterator[tuple[Encoded, dict[str, Tokens]]]:
        """Each frame with its outputs' tokens; adds what it observes to `tally`."""
        for frame in frames:
            with self.timed("simulate"):
                outputs = evaluate(tally.plan.graph, frame.tokens)
            yield frame, outputs

    def designs(self) -> list[Rtl]:
        """The Verilog that it simulated, if any."""
        return []

    @contextmanager
    def timed(self, task: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[task] = self.seconds.get(task, 0.0) + time.perf_counter() - start


def _all_points(graph: Graph, frame: Frame) -> PointCloud:
    """A frame's sources share one origin, so their step must cover them together."""
    clouds = list({id(cloud.points): cloud for cloud in clouds_of(graph, frame).values()}.values())
    if len(clouds) == 1:
        return clouds[0]
    return PointCloud(np.concatenate([np.asarray(cloud.points, np.float64) for cloud in clouds]))


class _Lazy(Sequence[Any]):
    """`function` of each item, computed on access so that frames need not be held."""

    def __init__(self, items: Sequence[Any], function: Callable[[Any], Any]) -> None:
        self._items, self._function = items, function

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return map(self._function, self._items)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> _Lazy: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _Lazy(self._items[index], self._function)
        return self._function(self._items[index])
