"""Sorts runs along their widest axes in one pass, where the hardware has several stages a run.

The leaves of the `tiles` engine and the trees of `kdtree` are both made this way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from numba import njit

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operators.median_cuts import AXIS, ChooseCuts
from streamgrid.dataflow.operators.sort import SortRuns
from streamgrid.dataflow.types import SLOT, XYZ, Tokens
from streamgrid.kernels.evaluate import Shortcut
from streamgrid.threads import in_pieces

# Up to this many keys, counting the lesser ones with vector instructions beats a radix sort.
_COUNT_BITS = 7
_MOST_COUNTED = 2**_COUNT_BITS


def widest_shortcut(graph: Graph, stage: Stage) -> Shortcut | None:
    """For a sort that ends a chain of sorts along widest axes: the way from the chain's input."""
    op, origin = stage.operator, stage
    assert isinstance(op, SortRuns)
    for _ in op.widest_runs:
        origin = graph.stages[origin.producers["tokens"]]
        if isinstance(origin.operator, ChooseCuts):
            origin = graph.stages[origin.producers["points"]]
    if not op.widest_runs or not origin.fields.keys() >= set(XYZ):
        return None
    return Shortcut(origin.name, partial(_sorted_tokens, op, origin.operator.type.chunk, stage))


def _sorted_tokens(op: SortRuns, given_chunk: int, stage: Stage, tokens: Tokens) -> Tokens:
    is_tree = op.makes_tree
    found, rows = sorted_in_runs(tokens, given_chunk, op.type.chunk, op.widest_runs, is_tree)
    made = {*XYZ, *[AXIS] * is_tree}
    others = (stage.live & tokens.fields.keys()) - made
    return (
        Tokens(found.valid, found.fields | tokens.only(others).take(rows).fields)
        if others
        else found
    )


def sorted_in_runs(
    points: Tokens, chunk: int, padded: int, runs: Sequence[int], is_tree: bool = False
) -> tuple[Tokens, np.ndarray]:
    """Pads each `chunk` to `padded` tokens, and sorts it in each of `runs`, the longest first.

    Gives x, y, z, the slot before the sort and the last axis, and also the row behind each token.
    The first run is the whole chunk or divides it. In a tree, each later run keeps its first point.
    """
    count = len(points) // chunk * padded
    table, valid = np.empty((6, count), np.int64), np.empty(count, bool)
    given = tuple(np.require(points[axis], np.int64, ["C", "W"]) for axis in XYZ)
    shape = (min(chunk, runs[0]), padded, is_tree)
    usable = np.require(points.valid, None, ["C", "W"])
    work = partial(_sort_blocks, given, usable, np.array(runs), shape, table, valid)
    in_pieces(work, count // runs[0], 12 * shape[0] * len(runs))
    return Tokens(valid, dict(zip((*XYZ, SLOT, AXIS), table, strict=False))), table[-1]


@njit(cache=True, nogil=True)
def _sort_blocks(
    points: tuple[np.ndarray, ...],
    usable: np.ndarray,
    runs: np.ndarray,
    shape: tuple[int, int, bool],
    table: np.ndarray,
    valid: np.ndarray,
    first: int,
    last: int,
) -> None:
    """A block is a longest run. Its valid points are sorted alone, and the others follow them."""
    (taken, chunk, is_tree), size = shape, runs[0]
    x, y, z = points
    order, spare = np.empty(size, np.uint64), np.empty(size, np.uint64)
    keys, spare_keys = np.empty(size, np.uint64), np.empty(size, np.uint64)
    words, buckets = np.empty(_MOST_COUNTED, np.int32), np.empty(257, np.uint32)
    for block in range(first, last):
        source, target, count = block * taken, block * size, 0
        for row in range(source, source + taken):
            order[count] = row
            count += usable[np.uint64(row)]
        table[4, target : target + size] = 0
        for level, run in enumerate(runs):
            kept = int(is_tree and level > 0)
            for begin in range(0, count - kept, run):
                start, stop = begin + kept, min(begin + run, count)
                axis, extent = _keys_along_widest(x, y, z, order, start, stop, keys)
                for i in range(np.uint64(target + start), np.uint64(target + stop)):
                    table[4, i] = axis
                if stop - start <= _MOST_COUNTED and extent < 2 ** (31 - _COUNT_BITS) - 1:
                    _sort_by_counting(order, start, stop, keys, words, spare)
                else:
                    _sort_by_radix(order, start, stop, keys, extent, spare, spare_keys, buckets)
        slot_of_row = target % chunk - source
        for i in range(count):
            row, at = order[i], np.uint64(target + i)
            table[0, at], table[1, at], table[2, at] = x[row], y[row], z[row]
            table[3, at], table[5, at] = np.int64(row) + slot_of_row, row
        valid[target : target + count], valid[target + count : target + size] = True, False
        table[:3, target + count : target + size] = 0
        at = np.uint64(target + count)
        for empty in range(source, source + size if count < size else source):
            if empty >= source + taken or not usable[np.uint64(empty)]:
                table[3, at], table[5, at] = empty + slot_of_row, min(empty, source + taken - 1)
                at += np.uint64(1)


@njit(cache=True, nogil=True, inline="always")
def _keys_along_widest(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    keys: np.ndarray,
) -> tuple[int, int]:
    """Fills `keys` from 0, and gives the axis and its extent. Ties go to x and then y."""
    low_x = high_x = x[order[start]]
    low_y = high_y = y[order[start]]
    low_z = high_z = z[order[start]]
    for i in range(np.uint64(start), np.uint64(stop)):
        row = order[i]
        low_x, low_y, low_z = min(low_x, x[row]), min(low_y, y[row]), min(low_z, z[row])
        high_x, high_y, high_z = max(high_x, x[row]), max(high_y, y[row]), max(high_z, z[row])
    extent = max(high_x - low_x, high_y - low_y, high_z - low_z)
    axis = 0 if extent == high_x - low_x else 1 if extent == high_y - low_y else 2
    for i in range(np.uint64(stop - start)):
        row = order[np.uint64(start + i)]
        keys[i] = x[row] - low_x if axis == 0 else y[row] - low_y if axis == 1 else z[row] - low_z
    return axis, extent


@njit(cache=True, nogil=True, inline="always")
def _sort_by_counting(
    order: np.ndarray, start: int, stop: int, keys: np.ndarray, words: np.ndarray, spare: np.ndarray
) -> None:
    count = stop - start
    for i in range(count):
        words[i], spare[i] = np.int64(keys[i]) << _COUNT_BITS | i, order[np.uint64(start + i)]
    for i in range(count):
        word, lesser = words[i], np.int32(0)
        for other in range(count):
            lesser = np.int32(lesser + np.int32(words[other] < word))
        order[np.uint64(start + lesser)] = spare[i]


@njit(cache=True, nogil=True)
def _sort_by_radix(
    order: np.ndarray,
    start: int,
    stop: int,
    keys: np.ndarray,
    extent: int,
    spare: np.ndarray,
    spare_keys: np.ndarray,
    buckets: np.ndarray,
) -> None:
    count, byte = stop - start, np.uint64(255)
    while extent:
        buckets[:] = 0
        for i in range(count):
            buckets[(keys[i] & byte) + np.uint64(1)] += 1
        for digit in range(1, 256):
            buckets[digit] += buckets[digit - 1]
        for i in range(count):
            at = buckets[keys[i] & byte]
            buckets[keys[i] & byte] = at + 1
            spare[at], spare_keys[at] = order[np.uint64(start + i)], keys[i] >> np.uint64(8)
        for i in range(count):
            order[np.uint64(start + i)], keys[i] = spare[i], spare_keys[i]
        extent >>= 8
