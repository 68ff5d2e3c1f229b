"""Spreads work that releases the GIL over the cores that the user allows.

These are plain threads and not numba's, whose pools either die in a forked child or abort when two
threads call at once. No result depends on how many there are.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")

_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
# Less work than this is not worth waking a thread for.
_LEAST_NANOSECONDS = 150_000
# Pieces take unequal times, so each thread gets several.
_PIECES_A_THREAD = 8


def thread_count() -> int:
    """The cores that this process may run on, or the least limit that the user has set."""
    pinned = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if pinned else os.cpu_count() or 1]
    # OpenMP takes a list, with a number for each level of nesting.
    limits = (os.environ.get(name, "").partition(",")[0].strip() for name in _LIMITS)
    counts += [int(limit) for limit in limits if limit.isdecimal() and int(limit)]
    # A DataLoader's worker sets torch's limit to one.
    if torch_limit := getattr(sys.modules.get("torch"), "get_num_threads", None):
        counts.append(torch_limit())
    return min(counts)


def in_pieces(work: Callable[[int, int], Result], count: int, nanoseconds: float) -> list[Result]:
    """Gives `work(start, stop)` for each of some pieces that cover `range(count)`, in order.

    `nanoseconds` is roughly what one item takes. The calling thread works too.
    """
    worth = min(count, int(count * nanoseconds / _LEAST_NANOSECONDS))
    threads = min(thread_count(), worth) if worth > 1 else 1
    if threads == 1:
        return [work(0, count)]
    pieces = min(worth // threads, _PIECES_A_THREAD) * threads
    waiting, results = deque(range(pieces)), {}

    def take_pieces() -> None:
        try:
            while (piece := _next_of(waiting)) is not None:
                results[piece] = work(count * piece // pieces, count * (piece + 1) // pieces)
        finally:
            waiting.clear()

    helpers = [_pool().submit(take_pieces) for _ in range(threads - 1)]
    try:
        take_pieces()
    finally:
        # A helper that has not started is not waited for, so a nested call cannot deadlock.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[piece] for piece in range(pieces)]


def _next_of(waiting: deque[int]) -> int | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "streamgrid")


if hasattr(os, "register_at_fork"):
    # A forked child has the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
