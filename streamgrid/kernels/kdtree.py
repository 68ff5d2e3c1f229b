"""The `kdtree` engine's walks, step by step, with every bank conflict that the hardware has."""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Set
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.kdtree import WalkTrees
from streamgrid.dataflow.operators.median_cuts import AXIS
from streamgrid.dataflow.types import SLOT, XYZ, Counted, Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.threads import in_pieces

_UNLIMITED = 2**62
# The columns of a query's state.
_TURN, _PLACE, _LIMIT, _PENDING, _STEPS = range(5)


class _Rules(NamedTuple):
    group: int
    height: int
    deadline: int
    elision: int
    stalls: bool
    index_bits: int


class _Events(NamedTuple):
    visits: int
    reads: int
    conflicts: int
    elided: int
    offers: int
    pushes: int
    returns: int
    stack_reads: int
    list_writes: int


@njit(cache=True, nogil=True)
def _walk(
    queries: np.ndarray,
    asking: np.ndarray,
    limits: np.ndarray,
    nodes: tuple[np.ndarray, ...],
    trees: np.ndarray,
    tables: np.ndarray,
    rules: _Rules,
    lists: np.ndarray,
    rounds: np.ndarray,
    first_group: int,
    last_group: int,
) -> tuple[int, ...]:
    """Fills `lists`, and the `rounds` that each group is busy for; returns the `_Events`.

    `trees[chunk, turn]` is a tree's first node, its points and its first index. `tables[place]` is
    that place's bank and level, and the greatest power of two in it.
    """
    group, height, deadline, elision, stalls, shift = rules
    x, y, z, axes, slots = nodes
    chunk, turns, k = len(queries) // len(trees), trees.shape[1], lists.shape[1]
    state = np.empty((group, 5), np.int64)
    far_places, far_gaps = np.empty((2, group, height + 1), np.int64)
    granted, granted_in = np.empty(256, np.int64), np.full(256, -1)
    visits = reads = conflicts = elided = offers = pushes = returns = 0
    stack_reads = list_writes = clock = 0
    for first in range(first_group * group, last_group * group, group):
        window = trees[first // chunk]
        start = 0
        while start < turns and window[start, 1] == 0:
            start += 1
        busy = 0
        for unit in range(group):
            state[unit] = 0
            state[unit, _TURN] = start if asking[first + unit] else turns
            state[unit, _LIMIT] = limits[first // chunk]
            busy += state[unit, _TURN] < turns
        while busy:
            clock += 1
            rounds[first // group] += 1
            for unit in range(group):
                turn, place = state[unit, _TURN], state[unit, _PLACE]
                if turn == turns:
                    continue
                node, bank, level = window[turn, 0] + place, tables[place, 0], tables[place, 1]
                if granted_in[bank] != clock:
                    granted[bank], granted_in[bank] = node, clock
                    reads += 1
                query, limit, pending = first + unit, state[unit, _LIMIT], state[unit, _PENDING]
                following = -1
                if granted[bank] == node:
                    visits += 1
                    dx, dy = queries[query, 0] - x[node], queries[query, 1] - y[node]
                    dz = queries[query, 2] - z[node]
                    distance2 = dx * dx + dy * dy + dz * dz
                    if distance2 <= limit:
                        offers += 1
                        key, i = distance2 << shift | window[turn, 2] + slots[node], k - 1
                        if key < lists[query, i]:
                            while i > 0 and key < lists[query, i - 1]:
                                lists[query, i] = lists[query, i - 1]
                                i -= 1
                            lists[query, i] = key
                            list_writes += k - i
                            limit = min(limit, lists[query, k - 1] >> shift)
                    if level:
                        half, room = 1 << (level - 1), window[turn, 1] - 1 - place
                        left = place - half if place else -1
                        right = place + min(half, tables[room, 2]) if room else -1
                        gap = dx if axes[node] == 0 else dy if axes[node] == 1 else dz
                        following, far = (left, right) if gap < 0 else (right, left)
                        if far >= 0:
                            pushes += 1
                            far_places[unit, level], far_gaps[unit, level] = far, gap * gap
                            pending |= 1 << level
                else:
                    conflicts += 1
                    if stalls:
                        continue
                    if level < elision:
                        elided += 1
                    else:
                        following = place
                if following < 0:
                    returns += 1
                    for level in range(1, height + 1):
                        if pending >> level & 1:
                            stack_reads += 1
                            if far_gaps[unit, level] > limit:
                                pending ^= 1 << level
                            elif following < 0:
                                following = far_places[unit, level]
                                pending ^= 1 << level
                if following < 0:
                    turn, following = turn + 1, 0
                    while turn < turns and window[turn, 1] == 0:
                        turn += 1
                state[unit, _STEPS] += 1
                if state[unit, _STEPS] == deadline:
                    turn = turns
                busy -= turn == turns
                state[unit, _TURN], state[unit, _PLACE] = turn, following
                state[unit, _LIMIT], state[unit, _PENDING] = limit, pending
    return visits, reads, conflicts, elided, offers, pushes, returns, stack_reads, list_writes


@kernel(WalkTrees)
def walk_trees(op: WalkTrees, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    queries, nodes, search = inputs["queries"], inputs["trees"], op.search
    far, nowhere = op.type.fields["distance2"].high, op.type.fields["index"].high
    shift, chunks = nowhere.bit_length(), len(queries) // op.type.chunk
    slots = nodes[SLOT] if SLOT in nodes.fields else np.zeros(len(nodes), np.int64)
    limits = inputs["radius2"]["value"] if "radius2" in inputs else np.full(chunks, far)
    deadline, stalls = search.deadline or _UNLIMITED, op.elision is None
    lists = np.full((len(queries), search.k), far << shift | nowhere)
    rounds = np.zeros(len(queries) // op.group, np.int64)
    work = partial(
        _walk,
        np.stack([queries[axis] for axis in XYZ], 1),
        queries.valid,
        limits,
        tuple(
            np.require(each, None, ["C", "W"])
            for each in (*(nodes[n] for n in (*XYZ, AXIS)), slots)
        ),
        _trees(op, nodes, len(queries)),
        _tables(op),
        _Rules(op.group, op.height, deadline, op.elision or 0, stalls, shift),
        lists,
        rounds,
    )
    pieces = in_pieces(work, len(rounds), 30 * op.group * min(deadline, 256))
    events = map(sum, zip(*pieces, strict=True))
    counted = _counted(op, live, _Events(*events), rounds.reshape(chunks, -1), queries.valid)
    found = {"distance2": lists >> shift, "index": lists & nowhere}
    return Tokens(queries.valid, {**queries.fields, **found}, counted)


def _trees(op: WalkTrees, nodes: Tokens, queries: int) -> np.ndarray:
    """Gives the first node, the points and the first index of each tree of each window."""
    window, size, members = op.search.window, 2**op.height, np.array(op.visiting_order)
    points = np.count_nonzero(nodes.valid.reshape(-1, size), axis=1)
    chunks = np.arange(len(points))[:, None] + members - window.before
    used = op.type.window_members(window, queries)[:, members]
    first_index = np.broadcast_to(members * op.search.references.type.chunk, chunks.shape)
    return np.stack([chunks * size, points.take(chunks, mode="clip") * used, first_index], 2)


def _tables(op: WalkTrees) -> np.ndarray:
    places = np.arange(2**op.height)
    levels = np.where(places, np.frexp(places & -places)[1] - 1, op.height)
    return np.stack([op.bank_of(places), levels, 2 ** np.frexp(places)[1] // 2], 1)


def _counted(
    op: WalkTrees, live: Set[str], events: _Events, rounds: np.ndarray, asking: np.ndarray
) -> Counted:
    activity = {
        **op.logic(live, events.visits, events.offers, events.returns),
        "queries": int(asking.sum()),
        "point_reads": events.reads,
        "bank_conflicts": events.conflicts,
        "subtrees_elided": events.elided,
        "query_reads": events.visits + 2 * len(asking),
        "list_reads": (events.offers + len(asking)) * op.search.k,
        "list_writes": events.list_writes + len(asking) * op.search.k,
        "stack_reads": events.stack_reads,
        "stack_writes": events.pushes,
    }
    if op.is_static:
        return Counted(activity)
    cycles = np.array([_chunk_cycles(op, chunk) for chunk in rounds.tolist()], np.int64)
    return Counted(activity, cycles.reshape(-1, op.type.chunks).sum(1))


def _chunk_cycles(op: WalkTrees, rounds: list[int]) -> int:
    """Without a static schedule, each context takes the next group as soon as it is free."""
    free = [0] * (op.replicas * op.contexts)
    for steps in rounds:
        heapq.heapreplace(free, free[0] + op.walk_cycles(steps))
    return op.overhead_cycles + max(free)
