"""Sorts each run by key, then by position, with invalid tokens last; and merges sorted chunks."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operators.sort import MEMBER, KeySorter, Sort, SortRuns
from streamgrid.dataflow.types import MAX_WIDTH, SLOT, StreamType, Tokens
from streamgrid.kernels.evaluate import kernel, shortcut
from streamgrid.kernels.widest_sorts import widest_shortcut

shortcut(SortRuns)(widest_shortcut)


def ranks_of(op: KeySorter, keys: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Shifts keys to start at zero; an invalid token's is above all others."""
    return np.where(valid, keys - op.key.low, 1 << op.key.width)


def sorted_places(op: KeySorter, ranks: np.ndarray) -> np.ndarray:
    """The stable order of each run, as places in the whole stream."""
    runs, bits = ranks.reshape(-1, op.run), op.key.width + 1 + op.levels
    if bits > MAX_WIDTH:
        order = np.argsort(runs, axis=1, kind="stable")
    else:
        # Sorting ranks and positions as one word is several times faster.
        words = (runs << op.levels | np.arange(op.run)).astype(np.int32 if bits < 32 else np.int64)
        words.sort(axis=1)
        order = words & (2**op.levels - 1)
    return (order + np.arange(0, len(ranks), op.run)[:, None]).ravel()


def chunks_in_frame(stream: StreamType, tokens: int) -> int:
    """Counts the chunks of one frame. Where frames are fixed, `tokens` may span many."""
    return max(tokens // stream.chunk, 1) if stream.open_frames else stream.chunks


@kernel(SortRuns)
def sort_runs(op: SortRuns, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    keys = inputs["keys"]
    places = sorted_places(op, ranks_of(op, keys[op.key_name], keys.valid))
    tokens = inputs["tokens"].take(places)
    if SLOT in live and SLOT not in tokens.fields:
        tokens.fields[SLOT] = places % op.type.chunk
    return tokens


@njit(cache=True)
def _merged(ranks: np.ndarray, ways: int, lead: int, invalid: int) -> np.ndarray:
    """Gives each output's place in `ranks`, which is frames x chunks x sorted slots."""
    frames, chunks, chunk = ranks.shape
    places = np.empty((frames, chunks * chunk), np.int64)
    for frame in range(frames):
        taken, first = np.zeros(chunks, np.int64), 0
        for place in range(chunks * chunk):
            newest, elapsed = divmod(place + lead, chunk)
            while taken[first] == chunk:
                first += 1
            best, least = first, ranks[frame, first, taken[first]]
            is_due = first == newest - ways + 1 and taken[first] == elapsed
            if not is_due and least != invalid:
                for other in range(first + 1, min(newest + 1, chunks)):
                    if taken[other] < chunk and ranks[frame, other, taken[other]] < least:
                        best, least = other, ranks[frame, other, taken[other]]
            places[frame, place] = (frame * chunks + best) * chunk + taken[best]
            taken[best] += 1
    return places.ravel()


@kernel(Sort)
def sort_window(op: Sort, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    keys, chunk = inputs["keys"], op.type.chunk
    ranks = ranks_of(op, keys[op.key_name], keys.valid)
    places = sorted_places(op, ranks)
    if op.ways > 1:
        frames = ranks[places].reshape(-1, chunks_in_frame(op.type, len(keys)), chunk)
        places = places[_merged(frames, op.ways, op.lead, 1 << op.key.width)]
    tokens = inputs["tokens"].take(places)
    in_window = places - (np.arange(len(places)) // chunk - op.window.before) * chunk
    tokens.fields[MEMBER] = in_window // chunk
    if op.index is not None:
        tokens.fields[op.index] = in_window
    return tokens
