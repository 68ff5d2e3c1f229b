"""Builds a kd-tree of each chunk in place, by sorting ever shorter runs along their widest axes.

A tree of `size` places is implicit. The node at place `p` has as its level the trailing zeros of
`p`, and its children at `p - 2**(level - 1)` and `p + 2**(level - 1)`. Place 0 is the root, with
only a right child. Invalid tokens sort last, so a tree of `n` points fills places `0..n-1`.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.dataflow.logic import Logic, comparator, counters, gated
from streamgrid.dataflow.operator import Operator, Read, Schedule, groups_of, paced
from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing, span_of
from streamgrid.dataflow.types import SLOT, XYZ, Field, token_bits

AXIS = "axis"
KEY = "key"
# Below this a run has no node with children left to choose.
_SHORTEST_RUN = 4
# From a run's last read to its axis: the read, the box, its extents.
AXIS_LATENCY = 3


def tree_height(chunk: int) -> int:
    """The level of the root in a tree of `chunk` points; leaves are at level 0."""
    return (max(chunk, _SHORTEST_RUN) - 1).bit_length()


def median_cuts(points: Stream, name: str) -> Stream:
    """Each chunk as the nodes of its tree: a point, and the `axis` along which it cuts."""
    nodes, height = points[XYZ], tree_height(points.type.chunk)
    runs = tuple(2**level for level in range(height, 0, -1) if 2**level >= _SHORTEST_RUN)
    for run in runs:
        cuts = ChooseCuts(nodes, run, f"{name}.cut{run}").output
        sort = SortRuns(cuts[(*XYZ, AXIS)], cuts[KEY], run, f"{name}.sort{run}")
        nodes = sort.output
    sort.widest_runs, sort.makes_tree = runs, True
    return nodes


class ChooseCuts(Operator):
    """Gives each `run` of points its widest `axis`, and as `key` their coordinates along it.

    The first level pads each chunk to one run. At later levels a run's first point is already an
    ancestor's node: it keeps its axis, stays out of the box, and gets the least key.
    """

    def __init__(self, points: Stream, run: int, name: str) -> None:
        super().__init__(name, points=points)
        given = points.type
        self.run, self.taken = run, min(run, given.chunk)
        self.keeps_first = AXIS in given.fields
        coordinates = [given.fields[axis] for axis in XYZ]
        key = Field(min(f.low for f in coordinates), max(f.high for f in coordinates))
        fields = {**given.fields, AXIS: Field(0, 2), KEY: key}
        self.type = replace(given, fields=fields, chunk=max(run, given.chunk), lanes=1)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"points": {*XYZ, *(live & {AXIS, SLOT} & set(self.inputs["points"].type.fields))}}

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        given = self.inputs["points"].type
        ahead = paced(arriving["points"], 1, self.taken)
        if self.taken < self.run:
            # Chunks at even intervals leave room for the padding.
            spacing = period // given.tokens if ahead.is_steady else 1
            ahead = Timing.even(period, given.chunks).each((given.chunk, spacing))
        starts, within = groups_of(ahead, self.taken)
        behind = starts.delayed(span_of(within) + AXIS_LATENCY)
        reads = {
            "ahead": Read.in_order("points", ahead),
            "behind": Read.in_order("points", behind.each((self.taken, 1))),
        }
        return Schedule(reads, behind.each((self.run, 1)).delayed(2))

    def built_from(self, live: Set[str]) -> Logic:
        """Each axis has its least, its greatest and its extent."""
        bits = self.type.fields[KEY].width
        axis = Logic(bits, add_bits=bits, select_bits=2 * bits) + comparator(bits) * 3
        axis += gated(bits) * 2
        marked = Logic(token_bits(self.type.only(live).fields), select_bits=2 * bits, timers=1)
        return axis * 3 + marked + counters(self.taken, self.run) + Logic(control_bits=4)
