"""The `image` search engine: fixed offsets in a spinning sensor's image, with no sort."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.lidar.offsets import nearest_offsets, unsearched_bounds
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.windows import Window
from streamgrid.dataflow.logic import Logic, chooser, counters, gated
from streamgrid.dataflow.operator import Memory, Read, Schedule
from streamgrid.dataflow.operators.distance_logic import distance_work
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.pixels import COLUMN, LEAST_PIXEL_CYCLES, ROW, OnPixels, Places
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.operators.search import EXACT
from streamgrid.dataflow.operators.selection import Comparators, selection_network
from streamgrid.dataflow.search import Search
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.expressions import Record, Vector, table, where
from streamgrid.dataflow.tracing.functions import sqrt
from streamgrid.dataflow.tracing.values import FLAG, Value
from streamgrid.dataflow.types import XYZ, Field, fixed, token_bits
from streamgrid.errors import GraphError

MAX_CANDIDATES = 1025
# Neighbours are listed up to this many metres away, which keeps the squares and the keys narrow.
REACH = 16.0
DEFAULT_UNITS = 32
# From a candidate's read to its key: its register, differences, reach, two for squares, sum, key.
KEY_LATENCY = 8
# An entry's offset is looked up, and then added to the query's slot.
INDEX_LATENCY = 2
# How far the front end's rounding may move a point off its ray: in steps, and in metres.
_STEPS_OFF, _METRES_OFF = 0.87, 0.003
_SLOPE_FRACTION, _START_BITS = 16, 12


def image(search: Search) -> Stream:
    points, lidar = unshuffled(search.queries[XYZ]), search.queries.type.approximation.image
    if lidar is None or points.type.order.of.inputs:
        raise GraphError(
            "engine=image searches the pixels of a spinning sensor's turn. Give a capture of its "
            "packets or --set lidar=NAME, or use engine=tiles."
        )
    if search.queries is not search.references:
        raise GraphError("engine=image searches within one stream. Give no references.")
    if search.deadline is None:
        raise GraphError("engine=image needs a deadline: the number of candidates of a query.")
    most = min(MAX_CANDIDATES, lidar.rows * (lidar.columns - 1))
    offsets = nearest_offsets(lidar, whole("deadline", search.deadline, max(search.k, 2), most) - 1)
    steps = REACH / float(points.type.approximation.resolution)
    fraction = points.type.fields["x"].unit.fraction
    bits = min(max(math.ceil(math.log2(steps)) + fraction, 2), search.coordinate_bits + 1)
    proof = {"bound": _bound(search, points, lidar, offsets, bits)} if search.with_exact else {}
    return ImageScan(search, points, lidar, offsets, bits, **proof).output


def _bound(search: Search, points: Stream, lidar: Lidar, offsets: np.ndarray, bits: int) -> Stream:
    """For each pixel, a squared distance within which every point is one of its candidates."""
    if not _is_as_measured(points):
        raise GraphError("with_exact needs the sensor's own x, y and z, and these were changed.")
    given = points.type.approximation
    step, middle = float(given.resolution), 2 ** (given.bits - 1)
    slopes, starts = unsearched_bounds(lidar, offsets, _STEPS_OFF * step + _METRES_OFF).T
    # The chip's distance may be two steps too long.
    starts = np.ceil(starts / step) + 2
    slopes = np.floor(np.minimum(slopes, 0.499) * 2**_SLOPE_FRACTION) * (starts < 2**_START_BITS)
    slope = table("slope", slopes / 2**_SLOPE_FRACTION, fixed(_SLOPE_FRACTION - 1, _SLOPE_FRACTION))
    start = table("start", starts.clip(max=2**_START_BITS - 1), fixed(_START_BITS))
    margin = int(np.abs(offsets[:, 0]).max())

    def bound(pixel: Record) -> Value:
        centred = Vector(pixel[axis].steps() - middle for axis in XYZ)
        beyond = (sqrt(centred.dot(centred), 0) - start[pixel[ROW]]).clip(0, 2**given.bits - 1)
        reach = (beyond * slope[pixel[ROW]]).floor().clip(0, 2**bits - 1)
        # Some candidates of a pixel at the seam lie at the other end of the turn.
        inside = (pixel[COLUMN] >= margin) & (pixel[COLUMN] < lidar.columns - margin)
        proved = where(inside, reach * reach, 0)
        if search.radius2 is None:
            return proved
        return where(search.radius2.steps() < proved, 4**bits, proved)

    return Places(points, lidar, f"{search.name}.places").output.map(
        bound, name=f"{search.name}.bound"
    )


def _is_as_measured(points: Stream) -> bool:
    """Whether x, y and z have at most been passed on since they were measured."""
    maker = points.producer
    while not maker.measures:
        copies = [maker.repeated(axis) for axis in XYZ] if isinstance(maker, Map) else [None]
        if not copies[0] or copies != [(copies[0][0], axis) for axis in XYZ]:
            return False
        maker = maker.inputs[copies[0][0]].producer
    return True


class ImageScan(OnPixels):
    """Measures each pixel against those at fixed `offsets`, and keeps the nearest within `bits`.

    The window is one delay line, cut into a segment for each unit. A unit reads one of its `steps`
    candidates a cycle from its own segment, and passes the oldest on to the next. The units' keys
    go through a selection network, and then down a row of stages that each keep their least.
    The query comes first in its own list, and costs no distance.
    """

    def __init__(
        self,
        search: Search,
        points: Stream,
        lidar: Lidar,
        offsets: np.ndarray,
        bits: int,
        **proof: Stream,
    ) -> None:
        super().__init__(f"{search.name}.scan", points, lidar, **proof)
        self.search, self.offsets, self.bits = search, offsets, bits
        self._coordinate_bits = search.coordinate_bits
        self.others = max(search.k - 1, 1)
        self.distances: list[int] = (offsets @ [lidar.rows, 1]).tolist()
        chunks = -(-max(map(abs, self.distances)) // points.type.chunk)
        lists = search.result_type(points.type, Window(chunks, chunks), 2 * bits)
        fields = dict(lists.fields)
        fields |= points.type.fields if search.with_points else {}
        fields |= {EXACT: Field(0, 1, FLAG)} if search.with_exact else {}
        self.type = replace(lists, fields=fields)
        self.fold(DEFAULT_UNITS if search.units_free else search.units)

    def foldings(self) -> Sequence[int]:
        count = len(self.offsets)
        useful = {-(-count // steps) for steps in range(LEAST_PIXEL_CYCLES, count + 5)}
        return sorted(useful) if self.search and self.search.units_free else ()

    def fold(self, folding: int) -> None:
        count = len(self.offsets)
        self.steps = max(-(-count // folding), LEAST_PIXEL_CYCLES)
        self.units = -(-count // self.steps)

    @property
    def network(self) -> Sequence[Comparators]:
        return selection_network(self.units, self.others)

    @property
    def depths(self) -> list[int]:
        """The pixels in each unit's segment. The first unit has the oldest."""
        oldest = [*self.distances[:: self.steps], self.distances[-1] + 1]
        return np.diff(oldest).tolist()

    @property
    def lead(self) -> int:
        """The pixels from a query to the one that comes in while it is answered."""
        return self.distances[-1] + 1

    @property
    def list_latency(self) -> int:
        """Cycles from a query's first read until its last entry is known."""
        return self.steps - 1 + KEY_LATENCY + len(self.network) + self.others

    def key_bits(self, live: Set[str]) -> int:
        """A distance, and below it the unit and the step, if the index is read."""
        place = (self.units - 1).bit_length() + (self.steps - 1).bit_length()
        return 2 * self.bits + place * ("index" in live)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {**super().needs(live), "tokens": set(XYZ)}

    def busy_cycles(self) -> int:
        return self.lidar.pixels * self.steps

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        pace = self.pace(period)
        lists = pace.delayed(pace.at(self.lead) + self.list_latency)
        reads = {"tokens": Read.in_order("tokens", pace)}
        if "bound" in self.inputs:
            reads["bound"] = Read.in_order("bound", lists.delayed(-1))
        return Schedule(reads, lists.delayed(INDEX_LATENCY))

    def memories(self, live: Set[str]) -> list[Memory]:
        width, pixels = token_bits(self.inputs["tokens"].type.fields), self.lidar.pixels
        return [Memory(depth, width, self.steps * pixels, pixels) for depth in self.depths]

    def _parts(self, live: Set[str]) -> tuple[Logic, Logic]:
        """A unit, which squares every candidate's low bits, and the selection behind all units."""
        key, bits = self.key_bits(live), self._coordinate_bits
        row = sum(min(self.units, self.others - stage) for stage in range(self.others))
        compared = sum(len(level.pairs) for level in self.network) + row
        moved = sum(len(level.kept) for level in self.network) + row
        unit = distance_work(bits, 2 * self.bits, squared=1, compared=0, reach_bits=self.bits)
        unit += Logic(3 * bits + 2 * self.bits, select_bits=2 * self.bits, gated_bits=6 * self.bits)
        return unit, Logic(moved * key, select_bits=moved * key) + chooser(key) * compared

    def _held(self, live: Set[str]) -> Logic:
        """The query and its list wait for each other, in a register for every `steps` cycles."""
        point, key = token_bits(self.inputs["tokens"].type.only(XYZ).fields), self.key_bits(live)
        waits = self.list_latency // self.steps
        asked = token_bits(self.type.only(live & set(XYZ)).fields) * waits
        entries = self.others * (1 + self.others / self.steps / 2)
        answer = INDEX_LATENCY * token_bits(self.type.only(live - set(XYZ)).fields)
        held = gated(2 * point + asked, 2 + waits) + gated(key) * entries
        return held + Logic(point + answer)

    def built_from(self, live: Set[str]) -> Logic:
        unit, selection = self._parts(live)
        control = counters(*self.depths) * 3 + counters(self.lidar.rows, self.lidar.columns)
        control += Logic(control_bits=self.list_latency + 10 * self.units, timers=2)
        return (unit + Logic(clock_gates=5)) * self.units + selection + self._held(live) + control

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        unit, selection = self._parts(live)
        distances = self.lidar.pixels * len(self.offsets)
        work = unit * distances + selection * self.busy_cycles()
        work += self._held(live) * self.lidar.pixels
        return {"distance_evaluations": distances, "point_reads": distances, **work.events()}

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"distance_units": self.units}
