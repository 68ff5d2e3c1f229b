"""Where points and per-frame parameters enter a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.operator import PARAMS, Operator, Schedule, divisors
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import Order, StreamType
from streamgrid.errors import GraphError, InputError


class Source(Operator):
    """Takes beats from an AXI4-Stream port at a steady rate, as a sensor gives them.

    One that `bursts` takes a period's beats at its start instead, one a cycle.
    """

    lanes_free = False
    bursts = False

    def foldings(self) -> Sequence[int]:
        return divisors(self.type.chunk) if self.lanes_free else ()

    def fold(self, folding: int) -> None:
        self.type = replace(self.type, lanes=folding)

    def period_divisor(self) -> int:
        return self.type.tokens // self.type.lanes

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        tokens, lanes = self.type.tokens, self.type.lanes
        if self.bursts:
            return Schedule({}, Timing(period, ((tokens // lanes, 1), (lanes, 0))))
        return Schedule({}, Timing.even(period, tokens, lanes))


class Parameters(Source):
    """Takes one beat a frame, and repeats it every period."""

    once_a_frame = True

    def __init__(self, parameters: Sequence[Parameter], sources: Sequence[Source]) -> None:
        super().__init__(PARAMS)
        like = sources[0].type
        self.holds_parameters = any(source.holds_parameters for source in sources)
        self.members: dict[str, Parameter] = {}
        for parameter in parameters:
            if self.members.setdefault(parameter.key, parameter) != parameter:
                raise GraphError(f"two different parameters are both named {parameter.name!r}.")
        fields = {key: parameter.field for key, parameter in self.members.items()}
        self.type = StreamType(
            fields, 1, Order(self), like.approximation, open_frames=like.open_frames
        )


def overridden(approximation: Approximation, settings: Mapping[str, Any]) -> Approximation:
    for name in settings:
        if name not in Approximation.__dataclass_fields__:
            known = ", ".join(Approximation.__dataclass_fields__)
            raise InputError(f"{name} is not a setting. The approximation has {known}.")
    return replace(approximation, **settings)
