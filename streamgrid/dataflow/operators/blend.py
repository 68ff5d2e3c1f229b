"""Blends ellipses, front to back, into a tile of pixels that stays on chip."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.dataflow.holding import Holding
from streamgrid.dataflow.logic import Logic
from streamgrid.dataflow.operator import PARAMS, Memory, Read, Schedule, blaming
from streamgrid.dataflow.operators import blend_formats as formats
from streamgrid.dataflow.operators.blend_formats import SEGMENT
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.tracing.expressions import Record, elementwise
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.tracing.values import Value, as_plain
from streamgrid.dataflow.types import Field, Unit, fixed
from streamgrid.errors import GraphError

MAX_BLEND_LANES, MAX_SIDE, MAX_CYCLES = 16, 256, 4096
_MOST_PIXELS_A_BEAT = 32
_COUNT = fixed(32)
BACKGROUND = tuple(Parameter("background", fixed(8), i, 0, 3) for i in range(3))
OVERTIME = Parameter("overtime", _COUNT, default=_COUNT.high)

# The cycle of a period from which its first ellipse can leave a lane's queue.
FIRST_POP = 3
# The registers between the walk along an ellipse's columns and that down one column.
COLUMN_STAGES = 7
# Cycles from a pixel's last fragment until a lane knows to pass over it.
FINISH_LAG = 9
# The cycle of a frame's first period in which the tile before it begins to leave.
FIRST_FLUSH = 16
# Cycles from a lane's last work to the end of the hold, and from there to the lane's reset.
HOLD_LAG, RESET_LAG = 3, 2


class Blend(Holding):
    """Lane `i` blends the columns `x % lanes == i`, a pixel a cycle, from a queue of its own.

    A period queues a chunk, and at its end holds the design until every queue is empty. A frame's
    first period also sends and clears the tile before it, while its own ellipses wait.
    """

    once_a_frame = True
    parameters = (*BACKGROUND, OVERTIME)

    def __init__(
        self, ellipses: Stream, width: int, height: int, lanes: int, cycles: int, name: str
    ) -> None:
        super().__init__(name, ellipses=ellipses)
        given, pixels = ellipses.type, width * height
        self.width, self.height, self.lanes, self.chunk = width, height, lanes, given.chunk
        self.formats = formats.ellipse_fields(width, height)
        self._planned = given.chunk * max(cycles, 1 - (-FIRST_POP - HOLD_LAG) // given.chunk)
        # Each lane's pixels are in as many banks as it takes to send a tile within a period.
        self.banks, most = 1, min(SEGMENT, min(width, _MOST_PIXELS_A_BEAT) // lanes)
        while self.banks < most and self.busy_cycles() > self._planned:
            self.banks *= 2
        self.most_held = given.chunk * pixels // lanes + 2 * COLUMN_STAGES + FIRST_POP
        self.type = replace(
            given,
            fields={"color": fixed(8, count=3), "drawn": _COUNT},
            chunk=pixels,
            order=given.made_into(self, None),
            lanes=lanes * self.banks,
            filtered=False,
            at_frame_end=True,
        )

    @property
    def words(self) -> int:
        """The words in a bank, and so the cycles that a tile takes to leave."""
        return self.width * self.height // (self.lanes * self.banks)

    @property
    def queued_fields(self) -> dict[str, Field]:
        """An ellipse as one lane sees it, from its own first column and less the background."""
        column, offset = Field(0, self.width // self.lanes - 1), self.formats["u"]
        # An offset grows by less than 2 for each column of the tile.
        offset = replace(offset, low=2 * offset.low, high=2 * offset.high + 1)
        color = fixed(11, signed=True, count=3)
        return self.formats | {
            "left": column,
            "right": column,
            "u": offset,
            "v": offset,
            "color": color,
        }

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        return {"ellipses": set(self.formats)}

    def busy_cycles(self) -> int:
        flushing = FIRST_FLUSH + self.words + HOLD_LAG
        return max(self._planned, -(-flushing // self.chunk) * self.chunk)

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        begins = Timing(period)
        reads = {
            "ellipses": Read.in_order("ellipses", begins.each((self.chunk, 1))),
            PARAMS: Read.in_order(PARAMS, begins),
        }
        flush = begins.each((self.words, 1), (self.type.lanes, 0))
        return Schedule(reads, flush.delayed(period + FIRST_FLUSH + 2))

    def hold_points(self, schedule: Schedule) -> Timing:
        return Timing(schedule.write.period, offset=self.busy_cycles() - 1)

    def memories(self, live: Set[str]) -> list[Memory]:
        busy, queued = self.busy_cycles(), sum(f.bits for f in self.queued_fields.values())
        shapes = {"depth": formats.DEPTH_BITS, "color": 3 * formats.CHANNEL_BITS}
        share, segments = busy // self.banks, self.words * self.banks // SEGMENT
        own = [
            Memory(self.chunk, queued, self.chunk, self.chunk, name="queue"),
            *self.banks * [Memory(self.words, n, share, share, name=k) for k, n in shapes.items()],
            *2 * [Memory(segments, SEGMENT, busy, 0, name="finished")],
            *(
                Memory(len(formats.TABLES[name]), formats.table_width(name), busy, 0, name=name)
                for name in ("squares", *formats.TABLES)
            ),
        ]
        return own * self.lanes

    def events(self, queued: int, columns: int, fragments: int, tiles: int) -> dict[str, int]:
        """What the lanes do for so many ellipses in their queues, columns, fragments and tiles."""
        bits = sum(field.bits for field in self.queued_fields.values())
        accesses = fragments + tiles * self.type.tokens
        return {
            "multiply_bit_pairs": columns * 2 * 18 * 17 + fragments * (8 * 15 + 3 * 17 * 11),
            "add_bits": queued * 90 + columns * 170 + fragments * 160,
            "gated_bits": queued * 2 * bits + columns * 1100 + fragments * 900,
            **dict.fromkeys(("queue_reads", "queue_writes"), queued),
            **{f"{n}_{way}": accesses for n in ("depth", "color") for way in ("reads", "writes")},
            "finished_reads": columns + fragments,
            "finished_writes": 2 * tiles * self.type.tokens,
            "squares_reads": columns + fragments,
            "roots_reads": columns,
            **dict.fromkeys(("absorbed_reads", "weights_reads"), fragments),
        }

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """The logic's work if every lane began a column in every cycle."""
        busy = self.lanes * self.busy_cycles()
        events = self.events(busy, busy, busy, 0)
        return {name: events[name] for name in ("multiply_bit_pairs", "add_bits", "gated_bits")}

    def built_from(self, live: Set[str]) -> Logic:
        """A lane's stages load only what is valid. Its flags and its segment's rows run free."""
        lane = Logic.of(self.events(1, 1, 1, 0)) + Logic(140, control_bits=60, clock_gates=35)
        return lane * self.lanes + Logic(24 * self.type.lanes, control_bits=40, timers=7)

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        return {"blending_lanes": self.lanes}


def blend(
    ellipses: Stream,
    width: int,
    height: int,
    *,
    lanes: int = 1,
    cycles: int = 2,
    name: str = "blend",
) -> Stream:
    """The `width` × `height` pixels, row by row, that a frame of `ellipses` gives front to back.

    An ellipse covers the columns `left` to `right`. At x columns from `left` and y rows from `row`
    its alpha is 2 ** -(faintness + (u + x * u_by_x) ** 2 + (v + x * v_by_x + y * v_by_y) ** 2).
    `spread` is 1 / `v_by_y`, and `color` is red, green and blue, with 255 for full.

    It blends up to `lanes` pixels a cycle. The schedule has `cycles` for each ellipse, and it holds
    the design for what a chunk takes beyond that. Once a frame has been held for as many cycles as
    the parameter `overtime`, its other ellipses are dropped. Another is the `background`.
    """
    with blaming(name):
        width, height = (_power_of_two("a side", n, SEGMENT, MAX_SIDE) for n in (width, height))
        lanes = _power_of_two("lanes", lanes, 1, MAX_BLEND_LANES)
        cycles = whole("cycles", cycles, most=MAX_CYCLES)
        fields = formats.ellipse_fields(width, height)
        if missing := [field for field in fields if field not in ellipses.names]:
            raise GraphError(f"its ellipses lack the fields {', '.join(missing)}.")
        if not ellipses.type.open_frames or ellipses.type.at_frame_end:
            raise GraphError("a tile is a frame of any length. Give its source no chunks=N.")
        for field, format in fields.items():
            if ellipses.type.fields[field].count != format.count:
                raise GraphError(f"an ellipse's {field} must have {format.count or 1} numbers.")

    def in_formats(ellipse: Record) -> Computed:
        return {n: elementwise(_saturated, ellipse[n], format) for n, format in fields.items()}

    given = unshuffled(ellipses).map(in_formats, name=f"{name}.formats", lanes=1)
    return Blend(given, width, height, lanes, cycles, name).output


def _power_of_two(what: str, number: int, least: int, most: int) -> int:
    if whole(what, number, least, most).bit_count() != 1:
        raise GraphError(f"{what} is {number}, but must be a power of two.")
    return int(number)


def _saturated(number: Value, format: Field) -> Value:
    value = as_plain("blend", number).floor(format.unit.fraction)
    if format.low <= value.node.low and value.node.high <= format.high:
        return value
    return Value(Value(value.node, Unit()).clip(format.low, format.high).node, value.unit)
