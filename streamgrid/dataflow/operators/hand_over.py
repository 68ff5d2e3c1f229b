"""A wire from one graph to another, which holds each frame and goes through it many times."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from streamgrid.checks import whole
from streamgrid.dataflow.operator import Memory, blaming
from streamgrid.dataflow.operators.compact import LOST, no_room
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.source import Source
from streamgrid.dataflow.stream import Compacted, Stream
from streamgrid.dataflow.tracing.expressions import maximum
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import Order, fixed
from streamgrid.errors import GraphError

# The parameter that lets the held frame go, and takes the one after it.
NEXT = "next_frame"
MOST_TOKENS = 2**20
# A frame's first token reaches the input queue this much later than from a plain port.
REPLAY_CYCLES = 3
# So slow a pace hides those cycles between frames.
_TOKEN_CYCLES = 4
_FEWEST_CHUNKS = 4


def hand_over(
    stream: Stream, capacity: int, *, chunk: int = 16, name: str = "handed"
) -> tuple[Compacted, Stream]:
    """An output for the graph of `stream`, and a source for a second graph on the same chip.

    The second holds each frame's first `capacity` valid tokens while the next frame comes in, and
    streams them in chunks of `chunk` every time that it runs. Its frames are what the first gives.
    The first graph gains an output `NAME_overflow`, which counts the tokens that found no room.
    """
    with blaming(name):
        if not isinstance(stream, Stream) or stream.producer.declared:
            raise GraphError(f"{stream!r} is not a stream of values.")
        if stream.type.origin is None:
            raise GraphError("both graphs need the same origin. Give source() an origin.")
        chunk = whole("chunk", chunk, most=MOST_TOKENS // _FEWEST_CHUNKS)
        capacity = whole("capacity", capacity, _FEWEST_CHUNKS * chunk, MOST_TOKENS)
    source = ReplaySource(stream, capacity, chunk, name)
    return Handed(stream, False, source), source.output


class ReplaySource(Source):
    """Has room for two frames: one comes in while it streams the other, once for each `params`.

    With `next_frame` set it moves on first, and streams the new frame's tokens as they come. An
    invalid token ends each frame.
    """

    is_raw = on_chip = keeps_state = True
    parameters = (Parameter(NEXT, fixed(1), default=1),)

    def __init__(self, stream: Stream, capacity: int, chunk: int, name: str) -> None:
        super().__init__(name)
        self.capacity, given = capacity, stream.type.only(stream.names)
        unlimited = replace(
            given.approximation,
            min_range=None,
            max_range=None,
            lidar=None,
            split="serial",
            chunk=chunk,
            chunks=None,
        )
        self.type = replace(
            given,
            order=Order(self),
            approximation=unlimited,
            chunk=chunk,
            chunks=1,
            lanes=1,
            open_frames=True,
            filtered=False,
            at_frame_end=False,
        )

    def busy_cycles(self) -> int:
        return self.type.tokens * _TOKEN_CYCLES

    def memories(self, live: Set[str]) -> list[Memory]:
        width, tokens = sum(field.bits for field in self.type.fields.values()), self.type.tokens
        return [Memory(2 * self.capacity, width, tokens, tokens)]

    def notes(self) -> Mapping[str, int]:
        return {"capacity": self.capacity}


@dataclass(frozen=True, eq=False)
class Handed(Compacted):
    """What `hand_over` gives for the first graph."""

    to: ReplaySource


class HandingOutput(Output):
    """A compact output whose port is wired to that of the source `to`."""

    on_chip = True

    def __init__(self, name: str, stream: Stream, to: ReplaySource) -> None:
        super().__init__(name, stream, compact=True)
        self.to = to

    def losses(self) -> Stream:
        ones = self.inputs["tokens"].map(lambda _: 1, name=f"{self.name}.valid")
        return ones.reduce("sum", "frame", name=f"{self.name}.total").map(
            lambda total: {LOST: maximum(total - self.to.capacity, 0)}, name=f"{self.name}.lost"
        )

    def overflow_warning(self, lost: int) -> str:
        return no_room("hand_over", lost)
