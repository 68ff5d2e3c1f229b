"""Where a stream leaves a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from streamgrid.dataflow.operator import Operator, Read, Schedule, divisors, paced
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing

# In a compact output, the place in its frame that a token has, or had before it was shuffled.
PIXEL = "pixel"


class Output(Operator):
    """Gives every token of every real chunk to an AXI4-Stream port; invalid ones are all zero.

    A result over a frame of any length comes `once_a_frame`: only the frame's last chunk is sent.
    A `compact` one sends only valid tokens, and then an invalid one whose `pixel` is their count.
    Without `pixels` it has no such field.
    """

    def __init__(
        self, name: str, stream: Stream, compact: bool = False, pixels: bool = False
    ) -> None:
        super().__init__(name, tokens=stream)
        self.type, self.compact = replace(stream.type, lanes=1) if compact else stream.type, compact
        self.pixels = pixels
        if compact and not pixels and any(f.unit.index for f in stream.type.fields.values()):
            raise self.refuse("an index counts from its token's place. Use compact(pixels=True).")
        if pixels and PIXEL in stream.names:
            raise self.refuse(
                f"compact() adds a field {PIXEL!r}. Rename the stream's own in a map."
            )
        self.once_a_frame = stream.producer.once_a_frame

    def foldings(self) -> Sequence[int]:
        return () if self.compact else divisors(self.type.chunk)

    def fold(self, folding: int) -> None:
        self.type = replace(self.type, lanes=folding)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        reads = paced(arriving["tokens"], self.type.lanes)
        return Schedule({"tokens": Read.in_order("tokens", reads)}, reads.delayed(1))
