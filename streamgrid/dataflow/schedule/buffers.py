"""Line buffers: which readers share one, and how its depth follows from their start cycles.

A token is readable one cycle after its write, and its slot may be rewritten in the cycle of its
last read. A reader's lag is its start cycle less the writer's.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Read, Schedule
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.dataflow.types import VALID, Field

# A buffer of up to this many words is too small for a block of its own.
FEW_WORDS = 16
_GUESSES = 4


@dataclass(frozen=True, eq=False)
class Edge:
    """The tokens that go from the `writer` stage to one `port` of the `reader` stage."""

    writer: str
    reader: str
    port: str
    write: Timing
    read: Read

    @cached_property
    def least_lag(self) -> int:
        """The lag from which every token is there when it is first read."""
        return greatest_delay(self.write, self.read.first)[0] + 1

    def most_lag(self, depth: int) -> tuple[int, int]:
        """The lag up to which `depth` overwrites nothing live, and the token that limits it."""
        delay, token = greatest_delay(self.read.last, self.write.shifted(depth))
        return -delay, token

    def depth(self, lag: int) -> int:
        """The most tokens that are live at once."""
        token = 0
        for _ in range(_GUESSES):
            depth = self.write.moved_before(self.read.last.at(token) + lag) - token
            allowed, token = self.most_lag(depth)
            if allowed >= lag:
                return depth
        # Around idle cycles the guesses creep. Tokens differ by under two periods' worth.
        deeper = range(depth + 1, depth + 2 * self.write.tokens + 1)
        return deeper[bisect_left(deeper, lag, key=lambda depth: self.most_lag(depth)[0])]

    @cached_property
    def in_step(self) -> bool:
        """Whether the reader takes the writer's words in order, at the writer's cadence."""
        last = self.read.last
        aligned = (last.shift - self.write.shift) % last.lanes == 0
        return last.loops == self.write.loops and aligned and self.read.random is None

    @property
    def keeps_pace(self) -> bool:
        """Whether the reader trails a steady writer by a fixed number of words."""
        return self.in_step and self.write.is_steady


@dataclass(frozen=True, eq=False)
class Buffer:
    """Holds some `fields` of one stage's tokens. Several edges share it if they are in step.

    With `banks`, they share it because no two of them read one of those in the same cycle.
    """

    name: str
    fields: Mapping[str, Field]
    edges: tuple[Edge, ...]
    block_words: int = 1
    banks: int = 0

    @property
    def writer(self) -> str:
        return self.edges[0].writer

    @property
    def is_chain(self) -> bool:
        """Whether it is built as a chain of segments. Otherwise sharing needs a banked ring."""
        return not self.banks and self.edges[0].keeps_pace

    @property
    def width(self) -> int:
        return sum(field.bits for field in self.fields.values())

    @property
    def word(self) -> int:
        """Tokens in a word of its memory. A depth is a whole number of these."""
        edge = self.edges[0]
        return 1 if edge.read.random else math.gcd(edge.write.lanes, edge.read.last.lanes)

    def rounded(self, depth: int) -> int:
        block = self.block_words * self.word
        return depth if depth <= FEW_WORDS * self.word else -(-depth // block) * block

    def depth(self, starts: Mapping[str, int]) -> int:
        lags = ((edge, starts[edge.reader] - starts[edge.writer]) for edge in self.edges)
        return self.rounded(max(edge.depth(lag) for edge, lag in lags))


def buffers_of(
    graph: Graph, schedules: Mapping[str, Schedule], block_words: int = 1
) -> list[Buffer]:
    """Readers that keep pace share each field that they all need; any other gets its own copy.

    A declared stream has no valid bit, and its readers share even if it idles between chunks.
    """
    declared = {s.name for s in graph.stages.values() if s.operator.declared}

    def shares(edge: Edge) -> bool:
        return edge.in_step if edge.writer in declared else edge.keeps_pace

    needs: dict[str, dict[Edge, dict[str, Field]]] = {name: {} for name in graph.stages}
    for stage in graph.stages.values():
        for port, read in schedules[stage.name].reads.items():
            writer = stage.producers[read.input]
            edge = Edge(writer, stage.name, port, schedules[writer].write, read)
            valid = {} if writer in declared else {VALID: Field(0, 1)}
            needs[writer][edge] = {**valid, **stage.needs[read.input]}

    buffers: dict[str, Buffer] = {}
    for writer, readers in needs.items():
        groups: dict[tuple[Edge, ...], dict[str, Field]] = defaultdict(dict)
        for edge, fields in readers.items():
            for name, field in fields.items():
                sharing = (e for e in readers if shares(e) and name in readers[e])
                groups[tuple(sharing) if shares(edge) else (edge,)][name] = field
        for edges, fields in groups.items():
            name = writer if len(groups) == 1 else f"{writer}:{edges[-1].reader}"
            if sum(other[-1].reader == edges[-1].reader for other in groups) > 1:
                name += f".{next(iter(fields)) if shares(edges[-1]) else edges[-1].port}"
            while name in buffers:
                name += "_"
            buffers[name] = Buffer(name, fields, edges, block_words)
    return list(buffers.values())
