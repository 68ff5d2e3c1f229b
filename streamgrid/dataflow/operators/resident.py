"""A bounded set of points that stays on chip from frame to frame, and the search among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.logic import Logic, gated
from streamgrid.dataflow.operator import PARAMS, Memory, Operator, Read, Schedule, blaming
from streamgrid.dataflow.operators.cells import SIDE, CellTable, occupancy
from streamgrid.dataflow.operators.compact import LOST
from streamgrid.dataflow.operators.distance_logic import distance_logic
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.operators.selection import selection_network
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import NEIGHBOURS, XYZ, Field, Unit, check_field_name, fixed
from streamgrid.errors import GraphError

OFFSETS = ("dx", "dy", "dz")
DISTANCE2, RANK, FOUND = "distance2", "rank", "found"
CANDIDATES = SIDE**3
UNITS = (1, 2, 4, 8, 16)
MOST_NEIGHBORS = 32
# From a token at its port to its candidates' keys.
KEY_CYCLES = 12
_USUAL_UNITS = 4


def resident(
    points: Stream,
    queries: Stream,
    k: int,
    cell: float,
    *,
    capacity: int = 16384,
    replace: str = "replace",
    units: int | None = None,
    name: str = "resident",
) -> Stream:
    """Adds `points` to a set that outlives the frame, and searches that set for `queries`.

    The set keeps the first point of each cube of side `cell`, hashed into `capacity` slots. A point
    whose slot another cell has taken is lost, and the output `NAME_overflow` counts those. The
    parameter that `replace` names, 0 by default, empties the set as a frame begins.

    Each query gives `k` tokens: its nearest points within 1.5 cells, exactly, nearest first. They
    have the offsets `dx`, `dy` and `dz` from the query, `distance2` and `rank`, and are invalid
    where there are too few. A query sees the points of its own chunk and of all before it.
    """
    with blaming(name):
        table = CellTable.of(cell, capacity, points, queries)
        check_field_name(replace)
        if units is not None and whole("units", units) not in UNITS:
            raise GraphError(f"units={units} is impossible. Use 1, 2, 4, 8 or 16.")
        k = whole("k", k, most=MOST_NEIGHBORS)
    slots = Resident(unshuffled(points), unshuffled(queries), k, table, replace, units, name)
    return Map(
        lambda slot: {field: slot[field] for field in (*OFFSETS, DISTANCE2, RANK)},
        slots.output,
        name=f"{name}.found",
        keep=lambda slot: slot[FOUND],
    ).output


class Resident(Operator):
    """Stores each chunk's points, one a cycle, and then takes its queries, one every `pace` cycles.

    A query reads the 4 x 4 x 4 cells around it, a cell a cycle from each of `units` banks. Its
    tokens are always valid, so that a chunk's last can say how many points were `lost`.
    """

    keeps_state = True

    def __init__(
        self,
        points: Stream,
        queries: Stream,
        k: int,
        table: CellTable,
        replacing: str,
        units: int | None,
        name: str,
    ) -> None:
        super().__init__(name, references=points, queries=queries)
        given, asking = points.type, queries.type
        if given.chunks != asking.chunks or given.at_frame_end or asking.at_frame_end:
            raise self.refuse(
                "rate mismatch: its points and queries must come in equally many chunks, and "
                "neither only at a frame's end."
            )
        self.k, self.table, self._units_free = k, table, units is None
        self.parameters = (Parameter(replacing, fixed(1), default=0),)
        # The window of cells reaches at least this far from its query, on every side.
        self.reach = (SIDE - 1) * 2**table.cell_bits // 2
        self.type = replace(
            asking,
            fields={
                **dict.fromkeys(OFFSETS, Field(-self.reach, self.reach, Unit(0, 1))),
                DISTANCE2: Field(0, self.reach**2, Unit(0, 2)),
                RANK: Field(0, k - 1),
                FOUND: Field(0, 1, Unit(flag=True)),
                LOST: Field(0, given.chunk),
            },
            chunk=asking.chunk * k,
            order=replace(asking.made_into(self, 1, NEIGHBOURS, k), fanout=k),
            lanes=1,
        )
        self.fold(units or _USUAL_UNITS)
        self.search = Search(name, queries, points, k, asking.approximation, self.units)

    def foldings(self) -> Sequence[int]:
        return UNITS if self._units_free else ()

    def fold(self, folding: int) -> None:
        self.units, self.steps = folding, CANDIDATES // folding
        self.pace, self.network = max(self.steps, self.k), selection_network(folding, self.k)

    def losses(self) -> Stream:
        return self.output[LOST].reduce("sum", "frame", name=f"{self.name}.total")

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"references": set(XYZ), "queries": set(XYZ)}

    def busy_cycles(self) -> int:
        return self._tokens("references") + self._tokens("queries") * self.pace

    def _tokens(self, port: str) -> int:
        return self.inputs[port].type.tokens

    @property
    def batch_cycles(self) -> int:
        """From a query at its port to the last of its sorted batches of keys."""
        return self.steps - 1 + KEY_CYCLES + len(self.network)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        chunks = Timing.even(period, self.type.chunks)
        points, queries = (self.inputs[port].type.chunk for port in ("references", "queries"))
        # A longer period spreads the queries out, so that the stages after can share more.
        pace = (period // self.type.chunks - points) // queries
        asked = chunks.delayed(points).each((queries, pace))
        reads = {"references": chunks.each((points, 1)), "queries": asked, PARAMS: Timing(period)}
        return Schedule(
            {port: Read.in_order(port, timing) for port, timing in reads.items()},
            asked.delayed(self.batch_cycles + 3).each((self.k, pace // self.k)),
        )

    @property
    def entry_bits(self) -> int:
        """A slot holds its cell's tag, and its point's place within the cell."""
        return len(self.table.mixed) + len(XYZ) * self.table.cell_bits

    @property
    def key_bits(self) -> int:
        """Candidates are ordered by their distance, and then by their offsets."""
        return sum(self.type.fields[name].width for name in (*OFFSETS, DISTANCE2))

    def memories(self, live: Set[str]) -> list[Memory]:
        slots, stored = self.table.slots // self.units, self._tokens("references") // self.units
        tests = stored + self._tokens("queries") * self.steps
        return self.units * [
            occupancy(slots, tests, stored, "occupancy"),
            Memory(slots, self.entry_bits, tests, stored, name="points"),
        ]

    def logic(self, tested: int, occupied: int, measured: int, batches: int) -> dict[str, int]:
        """The events of testing so many slots, reading those occupied, and measuring some.

        `batches` are the cycles in which any unit has a key within reach.
        """
        key, word = len(self.table.key), self.memories(set())[0].width
        lists = measured * (len(self.network) + self.k)
        counts = distance_logic(
            self.type.fields["dx"].width, self.key_bits, squared=measured, compared=lists
        )
        counts["add_bits"] += tested * (3 * key + word) + occupied * self.entry_bits
        counts["gated_bits"] += tested * (8 * key + 2 * word) + occupied * self.entry_bits
        counts["gated_bits"] += batches * self._selection_bits
        return {"distance_evaluations": measured, **counts}

    @property
    def _selection_bits(self) -> int:
        """The registers of the network, and of the row in which the least keys are kept."""
        passed = sum(min(self.units, self.k - stage - 1) for stage in range(self.k))
        return (sum(len(level.kept) for level in self.network) + passed + self.k) * self.key_bits

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """At most: with every slot occupied. The kernel counts what happens."""
        candidates = self._tokens("queries") * CANDIDATES
        tested = candidates + self._tokens("references")
        return self.logic(tested, tested, candidates, candidates // self.units)

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"distance_units": self.units}

    def notes(self) -> Mapping[str, int]:
        return {"capacity": self.table.slots}

    def built_from(self, live: Set[str]) -> Logic:
        """A bank for each unit, and the row in which the least keys are kept and passed on."""
        banks = Logic.of(self.logic(self.units, self.units, self.units, 1))
        request = Logic(3 * self.table.bits + 21 * self.table.cell_bits, control_bits=32, timers=4)
        stages = len(self.network) + self.k
        least = Logic(self.units * self.key_bits, control_bits=stages, clock_gates=stages + self.k)
        least += gated(self.key_bits) * self.k
        return banks + Logic(control_bits=30, clock_gates=14) * self.units + request + least
