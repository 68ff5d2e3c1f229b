"""A balanced kd-tree of a whole frame with buckets at its leaves, and every visit to it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from streamgrid.commands.compare.baselines.traffic import UNBOUNDED, Asked
from streamgrid.kernels.reach import FULL_REACH, magnitude_bits, tightened


@dataclass(frozen=True, eq=False)
class Walks:
    """Node 1 is the root, node `n` has children `2n` and `2n + 1`, and leaves are at `depth`.

    Leaf `j` holds the points from `starts[j]` on. `visits` has all queries' nodes in turn.
    `in_reach` counts the points that passed a distance unit's first test, and `insertions` those
    that entered a list. `found` has the squared distances.
    """

    depth: int
    starts: np.ndarray
    visits: np.ndarray
    in_reach: int
    insertions: int
    found: np.ndarray

    @property
    def leaf_visits(self) -> np.ndarray:
        """The visits to each leaf."""
        return np.bincount(self.visits, minlength=2 ** (self.depth + 1))[2**self.depth :]

    @property
    def level_visits(self) -> list[int]:
        """The visits to each level above the leaves, from the root."""
        counts = np.bincount(self.visits, minlength=2**self.depth)
        return [int(counts[2**level : 2 ** (level + 1)].sum()) for level in range(self.depth)]

    @property
    def distances(self) -> int:
        return int(self.leaf_visits @ np.diff(self.starts))


def depth_for(points: int, bucket: int) -> int:
    """The least depth at which no leaf has more than `bucket` points."""
    return max(-(-points // bucket) - 1, 0).bit_length()


def walked(asked: Asked, bucket: int, *, backtracks: bool = True) -> Walks:
    """Builds and walks the tree. Queries in their own cloud go in its order, the most local."""
    depth = depth_for(len(asked.references), bucket)
    order, axes, cuts = _built(asked.references, depth)
    points = asked.references[order]
    in_tree_order = asked.queries is asked.references
    starts = np.arange(2**depth + 1) * len(points) >> depth
    found = np.full((len(asked.queries), asked.k), UNBOUNDED)
    queries = points if in_tree_order else asked.queries
    events = _walk(queries, points, starts, axes, cuts, asked.bound, backtracks, found)
    if in_tree_order:
        found[order] = found.copy()
    return Walks(depth, starts, *events, found)


def _built(points: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each run at its median along its widest axis: the order, and each node's cut."""
    order, axes, cuts = np.arange(len(points)), *np.zeros((2, 2**depth), np.int64)
    for level in range(depth):
        bounds = np.arange(2 ** (level + 1) + 1) * len(points) >> (level + 1)
        starts, placed = bounds[:-1:2], points[order]
        widest = np.argmax(
            np.maximum.reduceat(placed, starts) - np.minimum.reduceat(placed, starts), 1
        )
        runs = np.repeat(np.arange(2**level), np.diff(bounds[::2]))
        keys = placed[np.arange(len(points)), widest[runs]]
        moved = np.argsort((runs << 32) + keys - keys.min())
        order, nodes = order[moved], slice(2**level, 2 ** (level + 1))
        axes[nodes], cuts[nodes] = widest, keys[moved[bounds[1::2]]]
    return order, axes, cuts


@njit(cache=True)
def _walk(
    queries: np.ndarray,
    points: np.ndarray,
    starts: np.ndarray,
    axes: np.ndarray,
    cuts: np.ndarray,
    bound: int,
    backtracks: bool,
    found: np.ndarray,
) -> tuple[np.ndarray, int, int]:
    visits, in_reach, insertions, leaves = [0][:0], 0, 0, len(axes)
    far_nodes, far_gaps = np.empty(64, np.int64), np.empty(64, np.int64)
    for query in range(len(queries)):
        limit, reach, pending = bound, FULL_REACH, 1
        far_nodes[0], far_gaps[0] = 1, 0
        while pending:
            pending -= 1
            node = far_nodes[pending]
            if far_gaps[pending] >= limit:
                continue
            while node < leaves:
                visits.append(node)
                gap = queries[query, axes[node]] - cuts[node]
                node = 2 * node + (gap >= 0)
                if backtracks:
                    far_nodes[pending], far_gaps[pending] = node ^ 1, gap * gap
                    pending += 1
            visits.append(node)
            for point in range(starts[node - leaves], starts[node - leaves + 1]):
                x = queries[query, 0] - points[point, 0]
                y = queries[query, 1] - points[point, 1]
                z = queries[query, 2] - points[point, 2]
                reach = tightened(reach, np.uint64(limit))
                in_reach += magnitude_bits(x, y, z) < reach
                distance2, i = x * x + y * y + z * z, found.shape[1] - 1
                if distance2 < limit:
                    while i > 0 and distance2 < found[query, i - 1]:
                        found[query, i] = found[query, i - 1]
                        i -= 1
                    found[query, i] = distance2
                    insertions, limit = insertions + 1, min(limit, found[query, -1])
    return np.array(visits), in_reach, insertions
