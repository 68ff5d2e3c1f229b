"""Line buffers: which readers share one, and how its depth follows from their start cycles.

A token is readable one cycle after its write, and its slot may be rewritten in the cycle of its
last read. A reader's lag is its start cycle less the writer's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import Read, Schedule
from streamgrid.dataflow.timing import Timing, greatest_delay
from streamgrid.dataflow.types import VALID, Field


@dataclass(frozen=True, eq=False)
class Edge:
    """From the `writer` stage to one `port` of the `reader` stage."""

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
        while True:
            depth = self.write.moved_before(self.read.last.at(token) + lag) - token
            allowed, token = self.most_lag(depth)
            if allowed >= lag:
                return depth

    @property
    def keeps_pace(self) -> bool:
        """Whether the reader trails a steady writer by a fixed number of words."""
        last = self.read.last
        in_step = (
            last.loops == self.write.loops and (last.shift - self.write.shift) % last.lanes == 0
        )
        return in_step and self.write.is_steady and self.read.random is None


@dataclass(frozen=True, eq=False)
class Buffer:
    """Holds some `fields` of one stage's tokens. Several edges tap one chain of segments."""

    name: str
    fields: Mapping[str, Field]
    edges: tuple[Edge, ...]

    @property
    def writer(self) -> str:
        return self.edges[0].writer

    @property
    def width(self) -> int:
        return sum(field.bits for field in self.fields.values())

    def depth(self, starts: Mapping[str, int]) -> int:
        return max(edge.depth(starts[edge.reader] - starts[edge.writer]) for edge in self.edges)


def buffers_of(graph: Graph, schedules: Mapping[str, Schedule]) -> list[Buffer]:
    """Readers that keep pace share each field that they all need; any other gets its own copy."""
    needs: dict[str, dict[Edge, dict[str, Field]]] = {name: {} for name in graph.stages}
    for stage in graph.stages.values():
        for port, read in schedules[stage.name].reads.items():
            writer = stage.producers[read.input]
            edge = Edge(writer, stage.name, port, schedules[writer].write, read)
            needs[writer][edge] = {VALID: Field(0, 1), **stage.needs[read.input]}

    buffers: dict[str, Buffer] = {}
    for writer, readers in needs.items():
        groups: dict[tuple[Edge, ...], dict[str, Field]] = defaultdict(dict)
        for edge, fields in readers.items():
            for name, field in fields.items():
                sharing = tuple(e for e in readers if e.keeps_pace and name in readers[e])
                groups[sharing if edge.keeps_pace else (edge,)][name] = field
        for edges, fields in groups.items():
            name = writer if len(groups) == 1 else f"{writer}:{edges[-1].reader}"
            if sum(other[-1].reader == edges[-1].reader for other in groups) > 1:
                name += f".{next(iter(fields)) if edges[-1].keeps_pace else edges[-1].port}"
            while name in buffers:
                name += "_"
            buffers[name] = Buffer(name, fields, edges)
    return list(buffers.values())
