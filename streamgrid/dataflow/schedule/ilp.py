"""Start cycles that minimise the bits in all buffers, by integer linear programming.

The largest lag that a depth allows is a staircase, with a step for every token. It is enforced
only at witness tokens: solve, measure the exact depths, add the tokens that they violate, repeat.
Each round's optimum is a lower bound, so a schedule that meets it is proved minimal.
The first rounds leave out the finer steps, which gives a good schedule and bound at once.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx

from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.schedule.witnesses import Grain, Program, least_depth

# A round that may not be the last gets this share of the time left.
_EARLY_SHARE = 0.25
# The round of whole periods gets more, since on a hard graph no later one adds to it.
_ROUGH_SHARE = 0.75


@dataclass(frozen=True)
class Solution:
    """Start cycles, a proved lower bound on the buffers' bits, and the rows that the ILP had."""

    starts: dict[str, int]
    bound: int
    constraints: int


def total_bits(buffers: Sequence[Buffer], starts: Mapping[str, int]) -> int:
    return sum(buffer.width * buffer.depth(starts) for buffer in buffers)


def minimise(
    buffers: Sequence[Buffer],
    earliest: Mapping[str, int],
    seconds: float,
    most_delays: Mapping[str, int],
) -> Solution:
    """Finds the schedule with the fewest bits, or after `seconds` gives the best one so far.

    `earliest` is a valid schedule, and the result is never worse. `most_delays` limit how much
    later than there some stages may start; with any, the graph cannot be solved block by block.
    """
    deadline = time.monotonic() + seconds
    depths: dict[Buffer, int] = {}
    bound = constraints = 0
    # The small blocks go first, so that a hard one cannot take their time.
    for block in [buffers] if most_delays else sorted(_independent_blocks(buffers), key=len):
        solution = _solve_block(block, earliest, most_delays, deadline)
        depths |= {buffer: buffer.depth(solution.starts) for buffer in block}
        bound += solution.bound
        constraints += solution.constraints
    return Solution(_earliest_within(depths, list(earliest)), bound, constraints)


def _independent_blocks(buffers: Sequence[Buffer]) -> Iterator[list[Buffer]]:
    """Groups the buffers that share an undirected cycle; no others constrain each other."""
    links = nx.Graph()
    for buffer in buffers:
        stages = [buffer.writer, *(edge.reader for edge in buffer.edges)]
        links.add_edges_from((a, b) for a, b in pairwise([*stages, stages[0]]) if a != b)
    for block in nx.biconnected_components(links):
        yield [b for b in buffers if b.writer in block and b.edges[0].reader in block]


def _earliest_within(depths: Mapping[Buffer, int], stages: list[str]) -> dict[str, int]:
    """Gives the earliest start cycles at which no buffer needs more than its depth."""
    limits = [
        (edge.writer, edge.reader, edge.least_lag, edge.most_lag(depth)[0])
        for buffer, depth in depths.items()
        for edge in buffer.edges
    ]
    place = {stage: i for i, stage in enumerate(stages)}
    limits.sort(key=lambda limit: place[limit[0]])
    starts = dict.fromkeys(stages, 0)
    while True:
        before = dict(starts)
        for writer, reader, least, _ in limits:
            starts[reader] = max(starts[reader], starts[writer] + least)
        for writer, reader, _, most in reversed(limits):
            starts[writer] = max(starts[writer], starts[reader] - most)
        if starts == before:
            return starts


def _solve_block(
    buffers: Sequence[Buffer],
    earliest: Mapping[str, int],
    most_delays: Mapping[str, int],
    deadline: float,
) -> Solution:
    edges = [edge for buffer in buffers for edge in buffer.edges]
    if len({(edge.writer, edge.reader) for edge in edges}) == 1 and not most_delays:
        starts = {edges[0].writer: 0, edges[0].reader: max(edge.least_lag for edge in edges)}
        return Solution(starts, total_bits(buffers, starts), 0)

    best, best_bits = dict(earliest), total_bits(buffers, earliest)
    bound = least = sum(buffer.width * least_depth(buffer) for buffer in buffers)
    program = Program(buffers, earliest, most_delays, best_bits - least)
    bounds, share, exactly, grain = [least], _EARLY_SHARE, False, Grain.NONE
    while bound < best_bits and (seconds := deadline - time.monotonic()) > 0:
        found, extra = program.solve(seconds * share, grain, exactly=exactly)
        found = found or best
        in_time = all(found[s] - earliest[s] <= most_delays[s] for s in found.keys() & most_delays)
        if in_time and (bits := total_bits(buffers, found)) < best_bits:
            best, best_bits = found, bits
        bounds.append(least + extra)
        # A bound above a real schedule is the solver's rounding error, and proves nothing.
        bound = max(each for each in bounds if each <= best_bits)
        if grain < Grain.WORDS:
            is_rough = grain == Grain.NONE and program.has_steps_of(Grain.PERIODS)
            grain, share = (
                (Grain.PERIODS, _ROUGH_SHARE) if is_rough else (Grain.WORDS, _EARLY_SHARE)
            )
        elif not program.add_violated_tokens():
            if exactly or (share == 1 and not program.finished):
                break
            share, exactly = 1, program.finished
    return Solution(best, bound, program.rows)
