"""The integer program for some buffers, with rows for their witness tokens only.

Once the digits of each witness's successor are whole, what is left are difference constraints,
whose optimum is whole too. So start cycles and depths, which may run to 10^7, are not integer
variables, and the solver branches on small numbers alone.

Letting some of those digits be fractions still gives valid start cycles and a valid bound, far
sooner. A writer's idle time is a step as long as a period, and a burst is one of a few tokens.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import count

import highspy
import pulp

from streamgrid.dataflow.schedule.buffers import FEW_WORDS, Buffer, Edge
from streamgrid.dataflow.timing import Timing

_TOLERANCE = 1e-3
# A program that leaves steps out is not worth solving more closely than this share.
_ROUGH_GAP = 1e-3
# HiGHS copes better with no upper bound than with a vast one.
_WIDEST_RANGE = 10**6
# Flooring at any common offset keeps difference constraints. This one is far from likely ties.
_OFFSET = 0.381

# A forked child has none of HiGHS's threads and would wait for them for ever, so they stop first.
os.register_at_fork(before=lambda: highspy.Highs.resetGlobalScheduler(True))


class Grain(IntEnum):
    """The finest steps of the staircase that a solution must respect."""

    NONE = 0
    PERIODS = 1
    WORDS = 2


def least_depth(buffer: Buffer) -> int:
    return buffer.rounded(max(edge.depth(edge.least_lag) for edge in buffer.edges))


class Program:
    """Its variables are each start's delay after `earliest`, and each depth above the least.

    `spare_bits` is what a known schedule spends on extras; no better one spends more.
    """

    def __init__(
        self,
        buffers: Sequence[Buffer],
        earliest: Mapping[str, int],
        most_delays: Mapping[str, int],
        spare_bits: int,
    ) -> None:
        self.rows = 0
        self.finished = False
        self._solution: dict[str, int] | None = None
        self._problem = pulp.LpProblem("line_buffers", pulp.LpMinimize)
        self._names = count()
        self._whole: list[tuple[pulp.LpVariable, Grain]] = []
        self._earliest, self._spare_bits = earliest, spare_bits
        place = {stage: i for i, stage in enumerate(earliest)}
        edges = dict.fromkeys(edge for buffer in buffers for edge in buffer.edges)
        self._edges = sorted(edges, key=lambda edge: place[edge.writer])
        stages = dict.fromkeys(stage for edge in edges for stage in (edge.writer, edge.reader))
        self._delays = {stage: self._variable(0, most_delays.get(stage)) for stage in stages}
        self._least = {buffer: least_depth(buffer) for buffer in buffers}
        self._extras = {buffer: self._extra(buffer) for buffer in buffers}
        self._step = math.gcd(*(buffer.width for buffer in buffers))
        self._problem += pulp.lpSum(b.width // self._step * e for b, e in self._extras.items())
        self._witnesses: set[tuple[Buffer, Edge, int]] = set()
        for edge in self._edges:
            self._require(self._lag(edge) >= edge.least_lag)
        for buffer in buffers:
            for edge in buffer.edges:
                self._add_witness(buffer, edge, edge.most_lag(self._least[buffer])[1])
                if not edge.write.is_steady:
                    # The first and the last token of a reader's period.
                    for token in (0, edge.write.tokens - edge.read.last.lanes):
                        self._add_witness(buffer, edge, token - edge.read.last.shift)

    def _variable(self, low: int, high: int | None, whole: Grain | None = None) -> pulp.LpVariable:
        """It is a whole number from the grain `whole` on."""
        if whole and high is not None and high > _WIDEST_RANGE:
            high = None
        variable = self._problem.add_variable(f"v{next(self._names)}", low, high)
        if whole:
            self._whole.append((variable, whole))
        return variable

    def has_steps_of(self, grain: Grain) -> bool:
        return any(whole == grain for _, whole in self._whole)

    def _require(self, constraint: pulp.LpConstraint) -> None:
        self._problem += constraint
        self.rows += 1

    def _most_depth(self, buffer: Buffer) -> int:
        return self._least[buffer] + self._spare_bits // buffer.width

    def _extra(self, buffer: Buffer) -> pulp.LpVariable:
        """A variable for the depth above the least. The total is a few words or whole blocks."""
        least, most = self._least[buffer], self._most_depth(buffer)
        extra = self._variable(0, most - least if most - least <= _WIDEST_RANGE else None)
        block, few = buffer.block_words * buffer.word, FEW_WORDS * buffer.word
        if buffer.block_words > 1 and most > few:
            blocks = self._variable(0, most // block, Grain.PERIODS)
            loose = self._variable(0, few if least <= few else 0)
            self._require(least + extra == blocks * block + loose)
            if least <= few:
                is_few = self._variable(0, 1, Grain.PERIODS)
                self._require(loose <= few * is_few)
                self._require(blocks <= most // block * (1 - is_few))
        return extra

    def _lag(self, edge: Edge) -> pulp.LpAffineExpression:
        early = self._earliest[edge.reader] - self._earliest[edge.writer]
        return self._delays[edge.reader] - self._delays[edge.writer] + early

    def _write(
        self, write: Timing, first: int, last: int
    ) -> tuple[pulp.LpAffineExpression, pulp.LpAffineExpression]:
        """A token about `first..last` and the cycle of its write, both linear in its digits."""
        size, every, loops = write.tokens, write.period, write.word_loops
        if write.is_steady:
            size, every, loops = write.lanes, every // (size // write.lanes), ()
        low, high = (first + write.shift) // size, (last + write.shift) // size
        grain = Grain.WORDS if write.is_steady else Grain.PERIODS
        outer = low + self._variable(0, high - low, grain if (size, every) != (1, 1) else None)
        token, cycle = outer * size - write.shift, outer * every + write.offset
        for repeats, stride in loops:
            size //= repeats
            digit = self._variable(
                0, repeats - 1, Grain.WORDS if (size, stride) != (1, 1) else None
            )
            token, cycle = token + digit * size, cycle + digit * stride
        return token, cycle

    def _add_witness(self, buffer: Buffer, edge: Edge, token: int) -> bool:
        """Requires that `token`'s slot is not rewritten before its last read."""
        token %= edge.write.tokens
        if (buffer, edge, token) in self._witnesses:
            return False
        self._witnesses.add((buffer, edge, token))
        least = token + self._least[buffer]
        successor, written = self._write(edge.write, least, token + self._most_depth(buffer))
        self._require(successor <= least + self._extras[buffer])
        self._require(written >= edge.read.last.at(token) + self._lag(edge))
        return True

    def add_violated_tokens(self) -> bool:
        """Adds the tokens for which the last solution needs more depth than it allowed."""
        starts, added = self._solution, False
        if starts is None:
            return False
        for buffer, extra in self._extras.items():
            allowed = self._least[buffer] + extra.value() + _TOLERANCE
            for edge in buffer.edges:
                needed = edge.depth(starts[edge.reader] - starts[edge.writer])
                if needed > allowed:
                    added |= self._add_witness(buffer, edge, edge.most_lag(needed - 1)[1])
        return added

    def solve(
        self, seconds: float, grain: Grain, *, exactly: bool = False
    ) -> tuple[dict[str, int] | None, int]:
        """Valid start cycles, if it found any, and a lower bound on the extra bits.

        Totals are whole steps, so a gap of less than one is a proof. But a solution within it may
        be fractional and round badly, which solving `exactly` cures.
        """
        for variable, whole in self._whole:
            variable.cat = pulp.LpInteger if whole <= grain else pulp.LpContinuous
        gap, share = 0 if exactly else 0.9, 0 if grain == Grain.WORDS else _ROUGH_GAP
        self._problem.solve(pulp.HiGHS(msg=False, gapRel=share, gapAbs=gap, timeLimit=seconds))
        # PuLP reports a timeout as optimal, so ask HiGHS itself.
        solver = self._problem.solverModel
        info = solver.getInfo()
        self.finished = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        found = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        self._solution = self._starts() if found else None
        if self._problem.isMIP():
            proved = info.mip_dual_bound if math.isfinite(info.mip_dual_bound) else 0
        else:
            proved = info.objective_function_value if self.finished else 0
        return self._solution, math.ceil(max(proved, 0) - _TOLERANCE) * self._step

    def _starts(self) -> dict[str, int]:
        """The solver's start cycles, made exactly valid whatever its rounding."""
        starts = {
            stage: self._earliest[stage] + math.floor(delay.value() + _OFFSET)
            for stage, delay in self._delays.items()
        }
        for edge in self._edges:
            starts[edge.reader] = max(starts[edge.reader], starts[edge.writer] + edge.least_lag)
        return starts
