"""Numbers that the host sends once a frame, so that changing them needs no new hardware."""

from __future__ import annotations

import dataclasses
import re
import zlib
from dataclasses import dataclass

from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.provenance import SourceLine, calling_line
from streamgrid.dataflow.tracing.nodes import Input, Node
from streamgrid.dataflow.types import Field


@dataclass(frozen=True)
class Parameter:
    """One number of the parameter `name`: all of it, or one `element` of its `count`."""

    name: str
    field: Field
    element: int | None = None
    default: float | None = None
    count: int = 1
    made_at: SourceLine | None = dataclasses.field(default_factory=calling_line, compare=False)

    @classmethod
    def constant(cls, value: float, field: Field) -> Parameter:
        """A constant in the user's units, whose steps depend on the frame's step and origin."""
        unit = field.unit
        # The name is part of a stored design's ports, so this text must never change.
        text = (
            f"({value!r}, Field(low={field.low}, high={field.high}, unit=Unit("
            f"fraction={unit.fraction}, power={unit.power}, axis={unit.axis}, flag=False, "
            "index=None, empty=None), count=None))"
        )
        return cls(f"constant_{zlib.crc32(text.encode()):08x}", field, None, value)

    @property
    def is_constant(self) -> bool:
        """Whether it stands for a number in the pipeline's text, and is named by a checksum."""
        return re.fullmatch(r"(constant|radius2)_[0-9a-f]{8}", self.name) is not None

    @property
    def key(self) -> str:
        """Its field in the `params` stream."""
        return self.name if self.element is None else f"{self.name}_{self.element}"

    def node(self) -> Node:
        return ParameterInput(self.field.low, self.field.high, PARAMS, self.key, parameter=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParameterInput(Input):
    """The field of the `params` stream that holds `parameter`."""

    parameter: Parameter
