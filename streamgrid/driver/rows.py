"""The loops that move a frame between the order of its rows and the order in which it streams.

They go through the stream in order, since scattered writes cost a third of scattered reads.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import njit

from streamgrid.cloud.fixed_point import Quantiser
from streamgrid.threads import in_pieces


def steps_in_slots(points: np.ndarray, rows: np.ndarray, quantiser: Quantiser) -> np.ndarray:
    """The quantised point in each slot, as 3 x slots. An empty slot has zeros."""
    steps = np.empty((3, len(rows)), np.int64)
    given, origin = _plain(points), np.array(quantiser.origin, np.int64)
    work = partial(_quantise, given, _plain(rows), float(quantiser.step), origin, steps)
    in_pieces(work, len(rows), 10)
    return steps


@njit(cache=True, nogil=True)
def _quantise(
    points: np.ndarray,
    rows: np.ndarray,
    step: float,
    origin: np.ndarray,
    steps: np.ndarray,
    first: int,
    last: int,
) -> None:
    for slot in range(first, last):
        row = rows[slot]
        for axis in range(3):
            whole = np.int64(np.floor(points[row, axis] / step)) - origin[axis] if row >= 0 else 0
            steps[axis, slot] = whole


def tokens_of_rows(
    valid: np.ndarray, slots: np.ndarray | None, chunk: int, rows: np.ndarray, count: int
) -> np.ndarray:
    """The last valid token of each of `count` rows, or -1. `rows` has the row in each slot."""
    shuffle = np.empty(0, np.int64) if slots is None else _plain(slots)
    return _tokens_of_rows(_plain(valid), shuffle, chunk, _plain(rows), np.full(count, -1))


@njit(cache=True, nogil=True)
def _tokens_of_rows(
    valid: np.ndarray, slots: np.ndarray, chunk: int, rows: np.ndarray, tokens: np.ndarray
) -> np.ndarray:
    for first in range(0, len(valid), chunk):
        for token in range(first, min(first + chunk, len(valid))):
            # Slots may come from a user's hardware, and numba checks no bounds.
            place = first + slots[token] if len(slots) else token
            if valid[token] and 0 <= place < len(rows) and rows[place] >= 0:
                tokens[rows[place]] = token
    return tokens


@njit(cache=True, nogil=True)
def rows_of_tokens(behind: np.ndarray, count: int) -> np.ndarray:
    """The row of each of `count` tokens, or -1, from the token `behind` each row."""
    rows = np.full(count, -1)
    for row, token in enumerate(behind):
        if token >= 0:
            rows[token] = row
    return rows


def place_indices(
    raw: np.ndarray,
    rows: np.ndarray,
    empty: int | None,
    window: tuple[int, int, int],
    names: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Writes each token's indices to its row of `out`, as places in the frame or as their `names`.

    `window` is the tokens' own chunk, the chunk that they point into, and the chunks before.
    """
    table = np.empty(0, np.int64) if names is None else _plain(names)
    lists = (_table(raw), rows, _marker(empty), window, table, _table(out))
    in_pieces(partial(_place_indices, *lists), len(rows), 2 * lists[0].shape[1])


@njit(cache=True, nogil=True)
def _place_indices(
    raw: np.ndarray,
    rows: np.ndarray,
    empty: int,
    window: tuple[int, int, int],
    names: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    own_chunk, chunk, before = window
    for token in range(first, last):
        if rows[token] >= 0:
            row, start = np.uint64(rows[token]), (token // own_chunk - before) * chunk
            for i in range(raw.shape[1]):
                value = raw[np.uint64(token), i]
                place = start + value
                if len(names):
                    place = names[np.uint64(min(max(place, 0), len(names) - 1))]
                out[row, i] = -1 if value == empty else place


def place_numbers(
    raw: np.ndarray, rows: np.ndarray, empty: int | None, scale: float, zero: float, out: np.ndarray
) -> None:
    """Writes each token's `raw * scale + zero` to its row of `out`, and infinity for `empty`."""
    numbers = (_table(raw), rows, _marker(empty), float(scale), float(zero), _table(out))
    in_pieces(partial(_place_numbers, *numbers), len(rows), 2 * numbers[0].shape[1])


@njit(cache=True, nogil=True)
def _place_numbers(
    raw: np.ndarray,
    rows: np.ndarray,
    empty: int,
    scale: float,
    zero: float,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    for token in range(first, last):
        if rows[token] >= 0:
            row = np.uint64(rows[token])
            for i in range(raw.shape[1]):
                value = raw[np.uint64(token), i]
                out[row, i] = np.inf if value == empty else value * scale + zero


def _plain(values: np.ndarray) -> np.ndarray:
    """numba compiles again for each layout, and for arrays that are read-only."""
    return np.require(values, None, ["C", "W"])


def _table(values: np.ndarray) -> np.ndarray:
    return _plain(values if values.ndim == 2 else values[:, None])


def _marker(empty: int | None) -> int:
    """No field is wide enough to hold the least int64."""
    return -(2**63) if empty is None else empty
