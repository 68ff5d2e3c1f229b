"""Start cycles that minimise the bits in all buffers, by integer linear programming.

The largest lag that a depth allows is a staircase, with a step for every token. It is enforced
only at witness tokens: solve, measure the exact depths, add the tokens that they violate, repeat.
Each round's optimum is a lower bound, so a schedule that meets it is proved minimal.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import highspy
import networkx as nx
import pulp

from streamgrid.dataflow.buffers import Buffer, Edge
from streamgrid.dataflow.timing import Timing


@dataclass(frozen=True)
class Solution:
    """`bound` is proved to be at most the least total of bits; `constraints` counts rows."""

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
    """`earliest` is a valid schedule, which the result is never worse than."""
    deadline = time.monotonic() + seconds
    depths: dict[Buffer, int] = {}
    bound = constraints = 0
    for block in _independent_blocks(buffers):
        solution = _solve_block(block, earliest, deadline)
        depths |= {buffer: buffer.depth(solution.starts) for buffer in block}
        bound += solution.bound
        constraints += solution.constraints
    return Solution(_earliest_within(depths, list(earliest)), bound, constraints)


def _independent_blocks(buffers: Sequence[Buffer]) -> Iterator[list[Buffer]]:
    """Only buffers on a common undirected cycle constrain each other's lags."""
    links = nx.Graph()
    for buffer in buffers:
        stages = [buffer.writer, *(edge.reader for edge in buffer.edges)]
        links.add_edges_from((a, b) for a, b in pairwise([*stages, stages[0]]) if a != b)
    for block in nx.biconnected_components(links):
        yield [b for b in buffers if b.writer in block and b.edges[0].reader in block]


def _earliest_within(depths: Mapping[Buffer, int], stages: list[str]) -> dict[str, int]:
    """The earliest start of every stage that needs no more than `depths`."""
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


def _solve_block(buffers: list[Buffer], earliest: Mapping[str, int], deadline: float) -> Solution:
    edges = list(dict.fromkeys(edge for buffer in buffers for edge in buffer.edges))
    if len({edge.reader for edge in edges}) == 1 and len({edge.writer for edge in edges}) == 1:
        starts = {edges[0].writer: 0, edges[0].reader: max(edge.least_lag for edge in edges)}
        return Solution(starts, total_bits(buffers, starts), 0)

    model = _Model(buffers, edges, earliest)
    best, best_bits = dict(earliest), total_bits(buffers, earliest)
    bound = sum(buffer.width * _least_depth(buffer) for buffer in buffers)
    while bound < best_bits and (seconds := deadline - time.monotonic()) > 0:
        found, proved = model.solve(seconds)
        bound = max(bound, proved)
        if not found:
            break
        starts = model.starts()
        if (bits := total_bits(buffers, starts)) < best_bits:
            best, best_bits = starts, bits
        if not model.add_violated_tokens(starts):
            break
    return Solution(best, min(bound, best_bits), model.rows)


def _least_depth(buffer: Buffer) -> int:
    return max(edge.depth(edge.least_lag) for edge in buffer.edges)


class _Model:
    """One block's program. Starts are relative to the earliest ones, to keep numbers small."""

    def __init__(
        self, buffers: list[Buffer], edges: list[Edge], earliest: Mapping[str, int]
    ) -> None:
        self.problem = pulp.LpProblem("line_buffers", pulp.LpMinimize)
        self.names = count()
        self.rows = 0
        self.earliest = earliest
        place = {stage: i for i, stage in enumerate(earliest)}
        self.edges = sorted(edges, key=lambda edge: place[edge.writer])
        stages = dict.fromkeys(stage for edge in edges for stage in (edge.writer, edge.reader))
        self.delays = {stage: self._integer(0) for stage in stages}
        self.depths = {buffer: self._integer(_least_depth(buffer)) for buffer in buffers}
        self.witnesses: set[tuple[Buffer, Edge, int]] = set()
        self.problem += pulp.lpSum(buffer.width * depth for buffer, depth in self.depths.items())
        for edge in edges:
            self._require(self._lag(edge) >= edge.least_lag)
        for buffer in buffers:
            for edge in buffer.edges:
                self._add_witness(buffer, edge, edge.most_lag(edge.depth(edge.least_lag))[1])

    def _integer(self, low: int | None, high: int | None = None) -> Any:
        return self.problem.add_variable(f"v{next(self.names)}", low, high, pulp.LpInteger)

    def _require(self, constraint: Any) -> None:
        self.problem += constraint
        self.rows += 1

    def _lag(self, edge: Edge) -> Any:
        early = self.earliest[edge.reader] - self.earliest[edge.writer]
        return self.delays[edge.reader] - self.delays[edge.writer] + early

    def _write_time(self, write: Timing) -> tuple[Any, Any]:
        """A token of the solver's choice and the cycle of its write, both linear in its digits."""
        words = write.tokens // write.lanes
        if write.is_steady:
            word = self._integer(None)
            return word * write.lanes - write.shift, word * (write.period // words) + write.offset
        periods = self._integer(None)
        token, cycle = periods * write.tokens - write.shift, periods * write.period + write.offset
        size = write.tokens
        for repeats, stride in write.word_loops:
            size //= repeats
            digit = self._integer(0, repeats - 1)
            token, cycle = token + digit * size, cycle + digit * stride
        return token, cycle

    def _add_witness(self, buffer: Buffer, edge: Edge, token: int) -> bool:
        """The write that takes `token`'s slot comes no earlier than its last read."""
        if (buffer, edge, token) in self.witnesses:
            return False
        self.witnesses.add((buffer, edge, token))
        successor, written = self._write_time(edge.write)
        self._require(successor <= token + self.depths[buffer])
        self._require(written >= edge.read.last.at(token) + self._lag(edge))
        return True

    def add_violated_tokens(self, starts: Mapping[str, int]) -> bool:
        added = False
        for buffer, depth in self.depths.items():
            for edge in buffer.edges:
                allowed, token = edge.most_lag(round(depth.value()))
                if allowed < starts[edge.reader] - starts[edge.writer]:
                    added |= self._add_witness(buffer, edge, token)
        return added

    def solve(self, seconds: float) -> tuple[bool, int]:
        """Whether it found a schedule, and the lower bound that it proved."""
        self.problem.solve(
            pulp.HiGHS(msg=False, gapRel=0, timeLimit=seconds, mip_feasibility_tolerance=1e-9)
        )
        # PuLP reports a timeout as optimal, so ask HiGHS itself.
        info = self.problem.solverModel.getInfo()
        found = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        proved = info.mip_dual_bound
        return found, math.ceil(proved - 1e-3) if found and math.isfinite(proved) else 0

    def starts(self) -> dict[str, int]:
        """The solver's start cycles, made exactly valid whatever its rounding."""
        starts = {s: self.earliest[s] + round(delay.value()) for s, delay in self.delays.items()}
        for edge in self.edges:
            starts[edge.reader] = max(starts[edge.reader], starts[edge.writer] + edge.least_lag)
        return starts
