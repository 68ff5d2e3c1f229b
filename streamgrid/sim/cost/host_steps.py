"""The work that the host does around the hardware, and the bytes that it moves."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from streamgrid.cloud.approximation import split_of
from streamgrid.cloud.lidar.turns import Turn
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import is_compact
from streamgrid.driver.beats import port_of
from streamgrid.driver.decoding import source_behind
from streamgrid.driver.encoding import Encoded

_POINT_BYTES = 12
# A radix sort of 32-bit keys with their 32-bit rows, one byte a pass, read and written.
_SORT_BYTES = 4 * 8 * 2


class HostSteps:
    """Modelled bytes to and from the host's memory, by step.

    `unsplit_bytes` has only the steps that a design with no split would need too.
    """

    def __init__(self) -> None:
        self.bytes: Counter[str] = Counter()
        self.unsplit_bytes: Counter[str] = Counter()

    def add(self, step: str, bytes_moved: float, *, for_split: bool = False) -> None:
        """Counts more bytes for `step`, under which name the report lists them.

        `for_split` says that the host does this only for the sake of a split.
        """
        self.bytes[step] += math.ceil(bytes_moved)
        if not for_split:
            self.unsplit_bytes[step] += math.ceil(bytes_moved)

    def add_sort(self, step: str, points: int) -> None:
        """Counts making a key from each of `points` and sorting the keys, for a split."""
        self.add(step, points * (_POINT_BYTES + _SORT_BYTES), for_split=True)

    def add_decoding(self, frames: Sequence[PointCloud]) -> None:
        """Counts making points of those of `frames` that came as a sensor's packets."""
        # Files are not all read once more, only to find that they hold points.
        if frames and any(isinstance(frames[end], Turn) for end in (0, -1)):
            pixels = sum(len(frame.points) for frame in frames if isinstance(frame, Turn))
            self.add("decode packets", pixels * _POINT_BYTES)

    def add_frame(self, frame: Encoded) -> None:
        """Counts what `encode` and `decode` do to one frame."""
        graph = frame.graph
        if graph.packet_source:
            # Each token says which pixel it is, and only a bench puts results in a file's order.
            return
        for source in graph.point_sources:
            if source.operator.declared or source.operator.is_raw:
                continue
            placement, port = frame.placements[source.name], port_of(source)
            points = placement.points - placement.skipped
            self.add("quantise", placement.points * _POINT_BYTES + points * port.token_bytes)
            if split_of(graph.approximations[source.name]).sorts_on_host:
                self.add_sort("sort", points)
                self.add("sort", 2 * points * port.token_bytes, for_split=True)
        for output in graph.outputs:
            given = output.operator.type
            behind = source_behind(graph, given.order.of)
            sorted_here = behind and split_of(graph.approximations[behind]).sorts_on_host
            if (given.shuffled or sorted_here) and not is_compact(output):
                tokens = frame.periods * given.tokens
                self.add("restore order", 2 * tokens * port_of(output).token_bytes, for_split=True)
