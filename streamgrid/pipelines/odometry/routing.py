"""The host's part in a search: each query goes to the chunk that its predicted position is in."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from streamgrid import Approximation, Placed, PointCloud
from streamgrid.host import slots_of, split_of, window_of
from streamgrid.pipelines.odometry.matching import query_slots


def routed(
    references: Sequence[np.ndarray],
    queries: Sequence[np.ndarray],
    pose: np.ndarray,
    approximation: Approximation,
) -> dict[str, Placed]:
    """One frame of the matching graph. Planar features go first, and edges follow them."""
    reference_rows, query_rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for kind, (known, asking) in enumerate(zip(references, queries, strict=True)):
        if len(known) and len(asking):
            rows = _slots(known, asking @ pose[:3, :3].T + pose[:3, 3], approximation)
            for placed, own, clouds in zip(
                (reference_rows, query_rows), rows, (references, queries), strict=True
            ):
                placed.append(np.where(own < 0, -1, own + sum(map(len, clouds[:kind]))).ravel())
    edge = np.repeat([0, 1], [len(each) for each in queries])
    cloud = PointCloud(np.concatenate(queries), attributes={"edge": edge})
    return {
        "references": Placed(np.concatenate(references), np.concatenate(reference_rows)),
        "queries": Placed(cloud, np.concatenate(query_rows)),
    }


def _slots(
    references: np.ndarray, predicted: np.ndarray, approximation: Approximation
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of references and of queries in each chunk that streams.

    A chunk with more queries than slots streams again, with the rest of its window around it.
    """
    count, size = len(references), approximation.chunk
    chunks, window = math.ceil(count / size), window_of(approximation)
    order = slots_of(split_of(approximation), np.concatenate([references, predicted]), size)
    order = order[order >= 0]
    is_query = order >= count
    # A query joins the reference before it in the split's order. Chunks are equally full.
    chunk_of = np.maximum(np.cumsum(~is_query) - 1, 0) * chunks // count
    known = _table(order[~is_query], chunk_of[~is_query], chunks, size)
    slots = query_slots(approximation)
    asking = _table(order[is_query] - count, chunk_of[is_query], chunks, slots)

    reference_rows, query_rows = [], []
    for batch in np.split(asking, asking.shape[1] // slots, axis=1):
        busy = np.flatnonzero(batch[:, 0] >= 0)
        sent = np.unique(busy[:, None] + np.arange(-window.before, window.after + 1))
        inside = ((sent >= 0) & (sent < chunks))[:, None]
        # A scan is a circle, so a window goes round its end, unless it would meet itself.
        reference_rows.append(np.where(inside | (chunks >= window.span), known[sent % chunks], -1))
        query_rows.append(np.where(inside, batch[sent % chunks], -1))
    return np.concatenate(reference_rows), np.concatenate(query_rows)


def _table(rows: np.ndarray, chunk_of: np.ndarray, chunks: int, slots: int) -> np.ndarray:
    """A line for each chunk with its `rows`, padded with -1 to a multiple of `slots`."""
    places = np.arange(len(rows)) - np.searchsorted(chunk_of, chunk_of)
    table = np.full((chunks, (places.max() // slots + 1) * slots), -1)
    table[chunk_of, places] = rows
    return table
