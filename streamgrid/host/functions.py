"""A user's function, or a graph, as a pipeline."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.source import overridden
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.settings import Settings

_HOST_SIDE = ("split", "resolution")


@dataclass(frozen=True, kw_only=True)
class FunctionPipeline(Pipeline):
    """`function` returns a graph, and its keyword arguments are the settings.

    An argument `approximation` gets one whose fields are settings too. Without it, `split` and
    `resolution` still are, for the sources that leave them on `auto`.
    """

    function: Callable[..., object]
    arguments: Settings = field(default_factory=dict)
    takes_approximation: bool = False

    @classmethod
    def of(cls, function: Callable[..., object]) -> FunctionPipeline:
        arguments = {
            name: argument.default
            for name, argument in inspect.signature(function).parameters.items()
            if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        }
        takes = "approximation" in arguments
        given = arguments.pop("approximation", None)
        return cls(
            function=function,
            arguments=arguments,
            takes_approximation=takes,
            approximation=given if isinstance(given, Approximation) else Approximation(),
        )

    def graph(self) -> Graph:
        for name, value in self.arguments.items():
            if value is inspect.Parameter.empty:
                raise InputError(f"{name} has no default. Give it with --set {name}=VALUE.")
        shared = {"approximation": self.approximation} if self.takes_approximation else {}
        graph = self.function(**self.arguments, **shared)
        if not isinstance(graph, Graph):
            name = getattr(self.function, "__name__", "the function")
            raise InputError(f"{name}() must return a Graph, not {graph!r}.")
        return graph

    def resolved(self, frames: Frames) -> Self:
        if self.takes_approximation:
            return super().resolved(frames)
        given = self.approximation
        graph = self.graph().resolved(frames, given.split, given.resolution)
        chosen = next(iter(graph.approximations.values()), given)
        return replace(self, approximation=chosen)

    def scene(self, seed: int) -> Frames:
        """Declared sources make their own traffic, and need no points."""
        graph = self.graph()
        if graph.only_declared_sources:
            return [PointCloud(np.empty((0, 3)))]
        lidar = self.approximation.sensor or next(iter(graph.approximations.values())).sensor
        return Pipeline(approximation=Approximation(lidar=lidar)).scene(seed)

    def settings(self) -> Settings:
        shared = Pipeline(approximation=self.approximation).settings()
        if not self.takes_approximation:
            shared = {name: shared[name] for name in _HOST_SIDE}
        return {**shared, **self.arguments}

    def with_settings(self, settings: Settings) -> Self:
        self._check_known(settings)
        own = {name: settings.get(name, value) for name, value in self.arguments.items()}
        shared = {name: value for name, value in settings.items() if name not in own}
        return replace(self, approximation=overridden(self.approximation, shared), arguments=own)
