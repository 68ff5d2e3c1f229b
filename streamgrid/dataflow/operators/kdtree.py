"""The `kdtree` search engine: groups of queries walk banked trees until their deadline."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence, Set
from functools import reduce
from operator import xor
from typing import Any, Self

from streamgrid.dataflow.logic import Logic, counters, gated
from streamgrid.dataflow.multiplier import Multiplier
from streamgrid.dataflow.operator import Memory, Operator, Read, Schedule, divisors
from streamgrid.dataflow.operators.distance_logic import distance_logic
from streamgrid.dataflow.operators.median_cuts import AXIS, median_cuts, tree_height
from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.operators.search import MAX_UNITS
from streamgrid.dataflow.search import Search, key_bits
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import SLOT, XYZ, Field, token_bits
from streamgrid.errors import GraphError

# A step goes round a loop of this many registers, so a unit interleaves as many queries.
STEP_CYCLES = 8
# From the last read of a tree, or of a job's queries, to their use.
SETTLE = 2
# From the read of a finished list to its token.
RESULT_LATENCY = 3


def kdtree(search: Search) -> Stream:
    if search.deadline is not None and search.deadline < search.k and search.radius2 is None:
        raise GraphError(
            f"deadline={search.deadline} is too short: k={search.k} needs as many steps."
        )
    inputs = {"queries": search.queries[XYZ], "trees": median_cuts(search.references, search.name)}
    if (radius2 := search.radius2) is not None:
        chunk, name = search.queries.type.chunk, f"{search.name}.radius"
        chunks = Reduce(search.queries, {"count": ("count", "x")}, chunk, f"{name}_pace").output
        inputs["radius2"] = chunks.map(lambda _: radius2, name=name)
    return WalkTrees(search, **inputs).output


class WalkTrees(Operator):
    """Each query walks the trees of its window depth first, its own chunk's before the others.

    A step visits one node: it offers the node's point to the list, and moves to the near child, or
    else back to the deepest far child whose plane is within the list's worst distance.

    `group` queries step together. A bank serves the first of them that asks, and any that ask for
    the same node. The others skip that subtree if its level is below `elision`, or ask again.

    A replica has `group` units. Its job is `contexts` groups, each of which has the banks in one
    cycle of a step. `sharing` replicas take turns at one copy of the window, in the other cycles.
    """

    search: Search
    sharing = 1

    def __init__(self, search: Search, **inputs: Stream) -> None:
        super().__init__(f"{search.name}.walk", **inputs)
        self.search, chosen = search, search.approximation
        self.type = search.result_type(search.queries.type)
        self.group = min(chosen.group, self.type.chunk)
        if self.type.chunk % self.group:
            raise self.refuse(
                f"a chunk of {self.type.chunk} queries must be a multiple of group={self.group}."
            )
        self.height = tree_height(search.references.type.chunk)
        self.banks = min(chosen.banks, 2**self.height)
        self.rows = -(-search.references.type.chunk // self.banks)
        # With no deadline to meet there is no reason to skip anything.
        self.elision = None if search.deadline is None else chosen.elision
        self.is_static = self.elision is not None
        self.steps = search.deadline or 1
        self.fold(self.group if search.units_free else search.units)

    @property
    def visiting_order(self) -> list[int]:
        """The members of the window, nearest first."""
        window = self.search.window
        return sorted(range(window.span), key=lambda member: abs(member - window.before))

    def bank_of(self, place: Any) -> Any:
        """The exclusive or of a place's digits; the last alone would put all high nodes in bank 0.

        Works on arrays and on signals.
        """
        digit = max(self.banks.bit_length() - 1, 1)
        return reduce(xor, (place >> i for i in range(0, self.height, digit))) & (self.banks - 1)

    def foldings(self) -> Sequence[int]:
        if not self.search.units_free:
            return ()
        replicas = divisors(self.type.chunk // self.group, MAX_UNITS // self.group)
        return [self.group * count for count in replicas]

    def fold(self, folding: int) -> None:
        if folding % self.group or self.type.chunk % folding:
            raise self.refuse(
                f"units={folding} must be a multiple of group={self.group} that divides the chunk "
                f"of {self.type.chunk} queries."
            )
        self.replicas = folding // self.group
        self._interleave(divisors(self.type.chunk // folding, STEP_CYCLES)[-1])

    def _interleave(self, contexts: int) -> None:
        self.contexts, self.job_queries = contexts, contexts * self.group
        self.rounds = self.type.chunk // (self.job_queries * self.replicas)

    def at_pace(
        self, period: int, arriving: Mapping[str, Timing], live: Set[str], multiplier: Multiplier
    ) -> Self:
        """Replicas take turns at the window, with the contexts that need the least memory."""
        if self.replicas == 1 or not self.is_static:
            return self
        options = [self]
        for contexts in divisors(self.type.chunk // (self.replicas * self.group), STEP_CYCLES):
            options.append(walk := copy.copy(self))
            walk._interleave(contexts)
            walk.sharing = min(self.replicas, STEP_CYCLES // contexts)
        in_time = (walk for walk in options if walk.busy_cycles() <= period)
        return min(in_time, key=lambda walk: sum(memory.bits for memory in walk.memories(live)))

    def wait_for_turn(self, replica: int) -> int:
        """The cycles by which a replica's walk must start late, to have the banks to itself."""
        turn = replica % self.sharing * self.contexts
        return (turn - replica * self.job_queries) % STEP_CYCLES if self.sharing > 1 else 0

    def walk_cycles(self, steps: int) -> int:
        """Cycles from a job's first query to its first list, with a step to clear and to drain."""
        wait = max(map(self.wait_for_turn, range(self.replicas))) if self.sharing > 1 else 0
        return self.job_queries + SETTLE + wait + STEP_CYCLES * (steps + 2)

    @property
    def job_cycles(self) -> int:
        cycles = max(self.walk_cycles(self.steps), self.replicas * self.job_queries)
        # Whole steps keep each replica's turn the same from one job to the next.
        return cycles + -cycles % STEP_CYCLES if self.sharing > 1 else cycles

    @property
    def load_cycles(self) -> int:
        return 2**self.height + SETTLE

    @property
    def overhead_cycles(self) -> int:
        """What a chunk takes besides its rounds: loading a tree, and the replicas' stagger."""
        return self.load_cycles + (self.replicas - 1) * self.job_queries

    def busy_cycles(self) -> int:
        return self.type.chunks * (self.overhead_cycles + self.rounds * self.job_cycles)

    def firings(self, period: int) -> Timing:
        """When each chunk's window is complete, and its first query is read."""
        wait = self.search.window.after * (period // self.type.chunks) + self.load_cycles
        return Timing.even(period, self.type.chunks).delayed(wait)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        loads = Timing.even(period, self.type.chunks).each((2**self.height, 1))
        queries = self.firings(period).each(
            (self.rounds, self.job_cycles), (self.replicas * self.job_queries, 1)
        )
        timings = {"trees": loads, "queries": queries, "radius2": self.firings(period)}
        reads = {name: Read.in_order(name, timings[name]) for name in self.inputs}
        return Schedule(reads, queries.delayed(self.walk_cycles(self.steps) + RESULT_LATENCY))

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {
            **super().needs(live),
            "queries": {*XYZ, *(live & {SLOT})},
            "trees": {*XYZ, AXIS, SLOT} if "index" in live else {*XYZ, AXIS},
        }

    def _port_fields(self, name: str, live: Set[str]) -> Mapping[str, Field]:
        return self.inputs[name].type.only(self.needs(live)[name]).fields

    def memories(self, live: Set[str]) -> list[Memory]:
        """Its memories, with the accesses of walks that use every step. A run counts true ones."""
        units, contexts = self.replicas * self.group, self.contexts
        queries = self.type.tokens // units
        steps, far_child = queries * self.steps, 2 * self.search.coordinate_bits + self.height
        node_bits = token_bits(self._port_fields("trees", live)) - 1
        query_bits = token_bits(self._port_fields("queries", live))
        rows, loaded = self.search.window.span * self.rows, self.type.chunks * self.rows
        copies = -(-self.replicas // self.sharing)
        bank_reads = steps * min(self.group, self.banks) * self.replicas // (self.banks * copies)
        bank = Memory(rows, node_bits, bank_reads, loaded, name="point", banks=self.banks)
        query = Memory(contexts, query_bits, steps + 2 * queries, queries, name="query")
        key = key_bits(self.type, live)
        entry = Memory(contexts, key, steps + queries, steps + queries, name="list")
        level = Memory(contexts, far_child, steps, steps // self.height, name="stack")
        in_unit = [query, *[entry] * self.search.k, *[level] * self.height]
        return [bank] * self.banks * copies + in_unit * units

    def logic(self, live: Set[str], visits: int, offers: int, returns: int) -> dict[str, int]:
        """Counts a distance for each visit, and k comparisons for each offer to the list."""
        bits, key = self.search.coordinate_bits, key_bits(self.type, live)
        events = distance_logic(bits, key, squared=visits, compared=offers * self.search.k)
        # A walk also bounds its far children, checks its stack on a return, and carries its node.
        events["add_bits"] += (visits + returns * self.height) * 2 * bits
        events["gated_bits"] -= visits * key
        events["register_bits"] += visits * (9 * bits + 2 * key + 2 * STEP_CYCLES * self.height)
        return {"distance_evaluations": visits, **events}

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        steps = self.type.tokens * self.steps
        return {"point_reads": steps, **self.logic(live, steps, steps, steps)}

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"distance_units": self.replicas * self.group}

    def built_from(self, live: Set[str]) -> Logic:
        """A walker's limit goes round the whole loop of a step."""
        key, bits = key_bits(self.type, live), self.search.coordinate_bits
        walker = Logic.of(self.logic(live, 1, 1, 1)) + Logic(STEP_CYCLES * 2 * bits)
        node, answer = token_bits(self._port_fields("trees", live)), self.search.k * key
        walker += Logic(select_bits=node * self.banks + answer, control_bits=STEP_CYCLES * 6)
        walker += Logic(clock_gates=3)
        replica = walker * self.group + gated(answer) + Logic(timers=2)
        trees = counters(2**self.height, self.rows) * (2 * self.search.window.span + 1)
        return (
            replica * self.replicas + trees + gated(answer) + Logic(node, control_bits=16, timers=2)
        )
