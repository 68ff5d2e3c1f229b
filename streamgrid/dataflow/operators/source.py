"""Where points and per-frame parameters enter a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamgrid.checks import whole
from streamgrid.cloud.approximation import Approximation, Setting, pinned
from streamgrid.dataflow.operator import PARAMS, Operator, Schedule, blaming, divisors
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import XYZ, Field, Order, StreamType, Unit, check_field_name
from streamgrid.errors import GraphError, InputError


class Source(Operator):
    """Takes beats from an AXI4-Stream port at a steady rate, as a sensor gives them."""

    lanes_free = False

    def foldings(self) -> Sequence[int]:
        return divisors(self.type.chunk) if self.lanes_free else ()

    def fold(self, folding: int) -> None:
        self.type = replace(self.type, lanes=folding)

    def period_divisor(self) -> int:
        return self.type.tokens // self.type.lanes

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        return Schedule({}, Timing.even(period, self.type.tokens, self.type.lanes))


class Parameters(Source):
    """Takes one beat a frame, and repeats it every period."""

    once_a_frame = True

    def __init__(self, parameters: Sequence[Parameter], like: StreamType) -> None:
        super().__init__(PARAMS)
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


def source(
    name: str = "points",
    approximation: Approximation | None = None,
    *,
    attributes: Mapping[str, Field] | None = None,
    lanes: int | None = None,
    align: int = 1,
    **settings: Setting,
) -> Stream:
    """A stream of points with fields x, y, z and the cloud's `attributes`, each in its format.

    `settings` override fields of `approximation`. The frame's origin is a multiple of `align`
    steps, which puts it on a voxel grid.
    """
    stage = Source(name)
    stage.lanes_free, lanes = lanes is None, 1 if lanes is None else lanes
    with blaming(name):
        chosen = pinned(overridden(approximation or Approximation(), settings))
        if chosen.chunk % whole("lanes", lanes, most=256):
            raise InputError(f"lanes={lanes} must divide chunk={chosen.chunk}.")
        stage.origin_multiple = whole("align", align, most=2**chosen.bits)
        fields = {a: Field(0, 2**chosen.bits - 1, Unit(0, 1, i)) for i, a in enumerate(XYZ)}
        for attribute, format in (attributes or {}).items():
            check_field_name(attribute)
            if attribute in XYZ or not isinstance(format, Field):
                raise InputError(
                    f"attribute {attribute!r} needs its own name and a fixed() format."
                )
            fields[attribute] = format
    stage.type = StreamType(
        fields, chosen.chunk, Order(stage), chosen, chosen.chunks or 1, lanes, chosen.chunks is None
    )
    return stage.output
