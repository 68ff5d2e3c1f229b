"""Blends a tile. It follows each lane cycle by cycle, since a deadline ties the pixels to time."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np
from numba import njit

from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.blend import (
    BACKGROUND,
    COLUMN_STAGES,
    FINISH_LAG,
    FIRST_FLUSH,
    FIRST_POP,
    HOLD_LAG,
    OVERTIME,
    RESET_LAG,
    Blend,
)
from streamgrid.dataflow.operators.blend_formats import (
    ABSORBED,
    CHANNEL_BITS,
    COLOR_FRACTION,
    DEPTH_FRACTION,
    FAINTEST,
    FINISHED,
    OFFSET_FRACTION,
    POWER_FRACTION,
    ROOT_SKIPS,
    ROOTS,
    SEGMENT,
    SLOPE_FRACTION,
    SPREAD_FRACTION,
    SQUARES,
    WEIGHT_FRACTION,
    WEIGHT_SKIPS,
    WEIGHTS,
)
from streamgrid.dataflow.types import Counted, Tokens
from streamgrid.kernels.evaluate import kernel

# The numbers of an ellipse, in the order of `ellipse_fields`.
LEFT, RIGHT, _ROW, _U, _V, _U_BY_X, _V_BY_X, _V_BY_Y, _SPREAD, _FAINTNESS, _COLOR = range(11)
# Those of a pixel: its channels, its depth, and the cycle from which its lane passes over it.
DEPTH, _PASSED_OVER = 3, 4
_QUEUED, _COLUMNS, _FRAGMENTS, _BLENDED = range(4)
_NONE, _NEVER = -1, 2**62
_TO_SLOPE = SLOPE_FRACTION - OFFSET_FRACTION


@njit(cache=True, inline="always")
def _square(offset: int) -> int:
    """The power of an offset that has a slope's fraction."""
    floor = offset >> SLOPE_FRACTION - POWER_FRACTION
    return SQUARES[min(~floor if floor < 0 else floor, len(SQUARES) - 1)]


@njit(cache=True)
def column_of(ellipse: np.ndarray, x: int, lanes: int, height: int) -> tuple[int, int, int, int]:
    """A column's own power, its `v` in the ellipse's row, and its first and last rows."""
    lead = (x - ellipse[LEFT]) % lanes
    later = x - ellipse[LEFT] - lead
    u = (ellipse[_U] + (lead * ellipse[_U_BY_X] >> _TO_SLOPE) << _TO_SLOPE) + later * ellipse[
        _U_BY_X
    ]
    v = (ellipse[_V] + (lead * ellipse[_V_BY_X] >> _TO_SLOPE) << _TO_SLOPE) + later * ellipse[
        _V_BY_X
    ]
    power, v = min(_square(u) + ellipse[_FAINTNESS], FAINTEST), v >> _TO_SLOPE
    if power == FAINTEST:
        return power, v, 1, 0
    reach, coarse = ROOTS[power >> ROOT_SKIPS], v >> OFFSET_FRACTION - POWER_FRACTION
    up = (reach + coarse) * ellipse[_SPREAD] >> POWER_FRACTION + SPREAD_FRACTION
    down = (reach - coarse) * ellipse[_SPREAD] >> POWER_FRACTION + SPREAD_FRACTION
    return power, v, max(ellipse[_ROW] - up, 0), min(ellipse[_ROW] + down, height - 1)


@njit(cache=True)
def blend_fragment(pixel: np.ndarray, ellipse: np.ndarray, power: int, v: int, y: int) -> bool:
    """Blends row `y` of a column into `pixel`, unless it is too faint or the pixel is finished."""
    power += _square((v << _TO_SLOPE) + (y - ellipse[_ROW]) * ellipse[_V_BY_Y])
    if power >= FAINTEST or pixel[DEPTH] >= FINISHED:
        return False
    behind = power + (pixel[DEPTH] >> DEPTH_FRACTION - POWER_FRACTION)
    weight = WEIGHTS[behind % len(WEIGHTS)] << WEIGHT_SKIPS >> (behind >> POWER_FRACTION)
    for channel in range(3):
        halves = weight * ellipse[_COLOR + channel] >> WEIGHT_FRACTION - COLOR_FRACTION - 1
        pixel[channel] = min(max(pixel[channel] + (halves + 1 >> 1), 0), 2**CHANNEL_BITS - 1)
    pixel[DEPTH] += ABSORBED[power]
    return True


@njit(cache=True)
def _run_lane(
    pixels: np.ndarray,
    chunk: np.ndarray,
    slots: np.ndarray,
    lane: int,
    lanes: int,
    cycles: tuple[int, int, int],
    counts: np.ndarray,
) -> int:
    """Blends the `slots` of a chunk that a lane queued, and gives the cycle from which it is idle.

    `cycles` are the period's first within the frame, and within the period the lane's first and
    its reset. Each group of variables below is one of its stages; the last in the lane goes first.
    """
    begin, now, reset = cycles
    popped, head, walked, walked_x = 0, _NONE, _NONE, 0
    line, turn, in_line = np.full((COLUMN_STAGES, 2), _NONE), 0, 0
    # An ellipse with its column's x, power and v; and the first row of a segment.
    cut = looked_up = scanned = (_NONE, 0, 0, 0)
    top = looked_up_top = scanned_top = first = last = looked_up_rows = rows = 0
    while now < reset:
        is_busy = max(head, walked, cut[0], looked_up[0]) != _NONE or in_line or rows
        if not is_busy and popped == len(slots):
            break
        if rows:
            y = scanned_top
            while not rows >> y - scanned_top & 1:
                y += 1
            rows &= rows - 1
            pixel = pixels[y, scanned[1]]
            counts[_FRAGMENTS] += 1
            if blend_fragment(pixel, chunk[scanned[0]], scanned[2], scanned[3], y):
                counts[_BLENDED] += 1
                if pixel[DEPTH] >= FINISHED:
                    pixel[_PASSED_OVER] = begin + now + FINISH_LAG
        next_column = False
        if not rows:
            scanned, scanned_top, rows = looked_up, looked_up_top, looked_up_rows
            looked_up, looked_up_top, looked_up_rows = cut, top, 0
            if cut[0] != _NONE:
                for y in range(max(first, top), min(last + 1, top + SEGMENT)):
                    looked_up_rows |= int(pixels[y, cut[1], _PASSED_OVER] > begin + now) << y - top
            top += SEGMENT
            next_column = cut[0] == _NONE or top > last
        if next_column:
            slot, x = line[turn, 0], line[turn, 1]
            cut = (_NONE, 0, 0, 0)
            if slot != _NONE:
                power, v, first, last = column_of(chunk[slot], x, lanes, len(pixels))
                cut, top = (slot if first <= last else _NONE, x, power, v), first & -SEGMENT
                counts[_COLUMNS] += 1
            in_line += int(walked != _NONE) - int(slot != _NONE)
            line[turn, 0], line[turn, 1], turn = walked, walked_x, (turn + 1) % COLUMN_STAGES
            walked_x += lanes
            if walked == _NONE or walked_x > chunk[walked, RIGHT]:
                walked, head = head, _NONE
                walked_x = chunk[walked, LEFT] + (lane - chunk[walked, LEFT]) % lanes
        if head == _NONE and popped < len(slots) and now >= slots[popped] + FIRST_POP:
            head, popped = slots[popped], popped + 1
        now += 1
    return now if len(slots) else 0


def ellipse_rows(op: Blend, ellipses: Tokens) -> np.ndarray:
    """The numbers of each ellipse as a row."""
    return np.column_stack([ellipses[name] for name in op.formats])


@kernel(Blend)
def blend_tile(op: Blend, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    ellipses, given = inputs["ellipses"], inputs[PARAMS]
    background = np.array([given[parameter.key][0] for parameter in BACKGROUND])
    overtime = left = max(int(given[OVERTIME.key][0]), 1)
    chunks = ellipse_rows(op, ellipses).reshape(-1, op.chunk, _COLOR + 3)
    chunks[:, :, _COLOR:] -= background
    pixels = np.zeros((op.height, op.width, _PASSED_OVER + 1), np.int64)
    pixels[:] = *(2 * background + 1 << COLOR_FRACTION - 1), 0, _NEVER
    held, counts = np.zeros(len(chunks), np.int64), np.zeros(_BLENDED + 1, np.int64)
    begin, drawn, busy = 0, 0, op.busy_cycles()
    for number, valid in enumerate(ellipses.valid.reshape(-1, op.chunk)):
        chunk, idle = chunks[number], 0
        cycles = begin, 0 if number else FIRST_FLUSH + op.words, busy + left + RESET_LAG
        for lane in range(op.lanes):
            first = chunk[:, LEFT] + (lane - chunk[:, LEFT]) % op.lanes
            slots = np.flatnonzero(valid & (first <= chunk[:, RIGHT]))
            idle = max(idle, _run_lane(pixels, chunk, slots, lane, op.lanes, cycles, counts))
            counts[_QUEUED] += len(slots)
        held[number] = min(max(idle + HOLD_LAG - busy, 0), left)
        left -= int(held[number])
        begin, drawn = begin + busy + int(held[number]), drawn + int(valid.sum())
        if left == 0:
            break
    queued, columns, fragments = counts[:_BLENDED].tolist()
    activity = op.events(queued, columns, fragments, tiles=1)
    activity["blended_fragments"] = int(counts[_BLENDED])
    activity["late_ellipses"] = int(ellipses.valid.sum()) - drawn
    return _in_last_period(op, pixels, drawn, Counted(activity, held=held, most_held=overtime))


def _in_last_period(op: Blend, pixels: np.ndarray, drawn: int, counted: Counted) -> Tokens:
    """The earlier periods' tokens are invalid, and as untouched zeros take no memory."""
    assert counted.held is not None
    size, tile = len(counted.held) * op.type.tokens, slice(-op.type.tokens, None)
    fields = {"color": np.zeros((size, 3), np.int64), "drawn": np.zeros(size, np.int64)}
    tokens = Tokens(np.zeros(size, bool), fields, counted)
    tokens.valid[tile], fields["drawn"][tile] = True, drawn
    fields["color"][tile] = np.minimum(pixels[:, :, :DEPTH] >> COLOR_FRACTION, 255).reshape(-1, 3)
    return tokens
