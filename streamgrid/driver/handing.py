"""A frame on the wire between two graphs, which a simulation carries from one to the other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Operator
from streamgrid.dataflow.operators.hand_over import HandingOutput, ReplaySource
from streamgrid.dataflow.types import Tokens
from streamgrid.errors import InputError


@dataclass(frozen=True, eq=False)
class Sent:
    """The beats of the first graph's frame `number`: valid tokens, and then an invalid one."""

    beats: Tokens
    number: int

    def held(self, source: ReplaySource) -> Tokens:
        """What `source` streams of them, in whole chunks."""
        count, chunk = min(len(self.beats) - 1, source.capacity), source.type.chunk
        slots = np.arange((count // chunk + 1) * chunk)
        return Tokens(slots < count, self.beats.take(np.minimum(slots, count)).fields)


def handed_over(graph: Graph, outputs: Mapping[str, Tokens], number: int) -> dict[Operator, Sent]:
    """What a frame of `graph` sends to other graphs, by the source that takes it."""
    return {
        stage.operator.to: Sent(outputs[stage.name], number)
        for stage in graph.outputs
        if isinstance(stage.operator, HandingOutput)
    }


def sent_to(source: ReplaySource, frame: object) -> Sent:
    handed = frame.handed if isinstance(frame, FrameArrays) else {}
    if source.type.order.of not in handed:
        raise InputError(
            f"source {source.name!r} is wired to another graph. In a host function, give it a "
            "frame as backend.run() or backend.stream() gave it for that graph."
        )
    return handed[source.type.order.of]


def moves_on(source: ReplaySource, held: Sent | None, sent: Sent) -> bool:
    """Whether `sent` follows the frame that is `held`. If not, it must be that frame."""
    if held is not None and sent is not held and sent.number != held.number + 1:
        raise InputError(
            f"source {source.name!r} holds frame {held.number}, and can only run that again or "
            f"take the next, not frame {sent.number}. Run every frame at least once, in order."
        )
    return sent is not held


class FrameArrays(dict[str, np.ndarray]):
    """One frame's results by name. `points` has the rows of each source and output stage."""

    def __init__(self, points: dict[str, int]) -> None:
        super().__init__()
        self.points = points
        self.handed: dict[Operator, Sent] = {}
