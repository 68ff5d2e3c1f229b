"""A frame on its way in: split, quantised and packed by the host."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.fixed_point import NUDGE, Quantiser, bounding_box
from streamgrid.cloud.lidar.turns import Recording, Turn
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.declared import traffic
from streamgrid.dataflow.operators.floats import FloatSource
from streamgrid.dataflow.operators.hand_over import NEXT, ReplaySource
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.operators.reduce import Reduce
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import XYZ, Field, Tokens
from streamgrid.driver.beats import port_of
from streamgrid.driver.handing import Sent, sent_to
from streamgrid.driver.packets import payloads, pixel_tokens, turn_for
from streamgrid.driver.placing import Offered, place
from streamgrid.driver.rows import steps_in_slots
from streamgrid.errors import InputError

# A period of more slots than this is slow to simulate, so some frame must fill a share of it.
_MANY_SLOTS = 2**20
_MOST_SLOTS_A_POINT = 64


@dataclass(frozen=True, eq=False)
class Placed:
    """A source's cloud with the host's own placement, in place of the source's split.

    Slot `i` takes row `rows[i]`, or nothing if that is -1; chunk `c` starts at slot `c * chunk`.
    A row may be in several slots, and its per-point outputs then come from the last. Rows in no
    slot count as skipped.
    """

    cloud: PointCloud | np.ndarray
    rows: np.ndarray


Frame = PointCloud | np.ndarray | Placed | Mapping[str, PointCloud | np.ndarray | Placed]


class FrameAsCloud(PointCloud):
    """A `Placed`, or a cloud for each source, as the one cloud that a command takes for a frame.

    A graph gets it as `given`. `is_placed` says which of its rows are offered to a source.
    """

    def __init__(self, given: Frame) -> None:
        parts = list(given.values()) if isinstance(given, Mapping) else [given]
        if not parts:
            raise InputError("the frame has no cloud. Give one for each source, by its name.")
        clouds = [_cloud_of(part) for part in parts]
        points = [np.asarray(cloud.points) for cloud in clouds]
        attributes = clouds[0].attributes if len(clouds) == 1 else {}
        super().__init__(np.concatenate(points), attributes=attributes)
        self.given = given
        self.is_placed = np.concatenate(
            [
                np.isin(np.arange(len(own)), part.rows)
                if isinstance(part, Placed)
                else np.ones(len(own), bool)
                for part, own in zip(parts, points, strict=True)
            ]
        )


@dataclass(frozen=True)
class Placement:
    """Where a source's points went: slot `i` holds row `rows[i]`, or nothing if that is -1."""

    points: int
    skipped: int
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoded:
    """One frame as a graph takes it. `decode` needs it to give results in the user's terms."""

    graph: Graph
    quantiser: Quantiser
    periods: int
    tokens: Mapping[str, Tokens]
    placements: Mapping[str, Placement]
    turn: Turn | None = None
    sent: Sent | None = None

    def received_as(self, recording: Recording | None) -> Encoded:
        """The same turn, from those of its packets that the chip took in `recording`."""
        source = self.graph.packet_source
        if source is None or self.turn is None or recording is None or not recording.overrun:
            return self
        pixels = pixel_tokens(source, recording, self.turn.number)
        return replace(self, tokens={**self.tokens, source.name: pixels})

    def beats(self, source: Stage) -> int:
        """The beats to send, up to the last point. The design pads the last chunk itself."""
        if source.operator.once_a_frame:
            return 1
        given = source.operator.type
        filled = np.flatnonzero(self.tokens[source.name].valid)
        if isinstance(source.operator, ReplaySource):
            return len(filled) + 1
        last = max(filled[-1] if len(filled) else 0, (self.periods - 1) * given.tokens)
        return int(last) // given.lanes + 1

    @property
    def packets(self) -> dict[str, bytes]:
        """The `tdata` bytes for each input port, by its prefix. The last beat carries `tlast`.

        For `s_axis_packets` these are UDP payloads end to end, and each ends with `tlast`.
        """
        return {port_of(source).name: self.packed(source) for source in self.graph.sources}

    def packed(self, source: Stage) -> bytes:
        if self.turn and isinstance(source.operator, PacketSource):
            return payloads(self.turn)
        port = port_of(source)
        if self.sent and isinstance(source.operator, ReplaySource):
            return port.pack(self.sent.beats) if self.tokens[PARAMS][NEXT][0] else b""
        return port.pack(self.tokens[source.name].take(np.arange(self.beats(source) * port.lanes)))


def _clouds_of(graph: Graph, frame: Frame) -> dict[str, PointCloud]:
    return {name: _cloud_of(_given(frame, name)) for name in graph.approximations}


def _cloud_of(given: Frame) -> PointCloud:
    points = given.cloud if isinstance(given, Placed) else given
    cloud = points if isinstance(points, PointCloud) else PointCloud(points)
    if cloud.frame_count != 1:
        raise InputError("give one frame at a time, from PointCloud.frames().")
    return cloud


def all_points(graph: Graph, frame: Frame) -> PointCloud:
    """The points of all sources as one cloud, since they share an origin and a step."""
    clouds = list({id(cloud.points): cloud for cloud in _clouds_of(graph, frame).values()}.values())
    if len(clouds) == 1:
        return clouds[0]
    return PointCloud(np.concatenate([np.asarray(cloud.points, np.float64) for cloud in clouds]))


def check_fill(graph: Graph, frames: Iterable[Frame]) -> None:
    """Refuses to spend minutes on a vast period that the frames leave almost empty."""
    for source in graph.point_sources:
        slots = source.operator.type
        if slots.tokens > _MANY_SLOTS and not source.operator.declared:
            most = max((len(_clouds_of(graph, f)[source.name].points) for f in frames), default=0)
            if most * _MOST_SLOTS_A_POINT < slots.tokens:
                raise InputError(
                    f"source {source.name!r} streams {slots.tokens:,} slots for every frame, but "
                    f"the largest has {most:,} points, so a run would be long and nearly all "
                    f"padding. Use chunks={most // slots.chunk + 1}, or only plan or build it."
                )


def _given(frame: Frame, source: str) -> PointCloud | np.ndarray | Placed:
    """What `frame` has for one source; a single cloud goes to all of them."""
    frame = frame.given if isinstance(frame, FrameAsCloud) else frame
    if isinstance(frame, Mapping) and source not in frame:
        raise InputError(f"the frame has no cloud for source {source!r}, only {', '.join(frame)}.")
    return frame[source] if isinstance(frame, Mapping) else frame


def encode(
    graph: Graph, frame: Frame, parameters: Mapping[str, ArrayLike] | None = None
) -> Encoded:
    """One frame, ready to stream: its `packets` are the `tdata` bytes of each input port.

    `frame` is a cloud, or one for each source by name, and `parameters` are values by name.
    Settings still on `auto` are chosen from this frame.
    """
    if replay := graph.replay_source:
        return _replayed(graph, replay, sent_to(replay, frame), parameters or {})
    clouds = _clouds_of(graph, frame)
    if any(AUTO in (a.split, a.resolution) for a in graph.approximations.values()):
        graph = graph.resolved([all_points(graph, frame)])
    sources = [s for s in graph.point_sources if not s.operator.declared]
    offered = {s.name: _offered(graph, s.name, clouds[s.name], frame) for s in sources}
    placed = place(graph, offered)
    streamed = {name: _streamed(rows, len(offered[name].points)) for name, rows in placed.items()}
    quantiser = _fit(graph, [_kept(s, offered[s.name].points, streamed[s.name]) for s in sources])
    # Declared sources make up their own tokens, so only alone do they set the frame's length.
    lengths = [(len(placed[s.name]), s) for s in sources]
    lengths = lengths or [(len(clouds[s.name].points), s) for s in graph.declared_sources]
    periods = max(1, graph.chunks_to_fill, *(-(-n // s.operator.type.tokens) for n, s in lengths))
    _check_length(graph, periods)

    tokens, placements = {}, {}
    for source in sources:
        cloud, used = clouds[source.name], placed[source.name]
        rows = np.full(periods * source.operator.type.tokens, -1)
        rows[: len(used)] = used
        tokens[source.name] = _tokens(source, cloud, rows, quantiser)
        skipped = len(cloud.points) - int(np.count_nonzero(streamed[source.name]))
        placements[source.name] = Placement(len(cloud.points), skipped, rows)
    for source in graph.declared_sources:
        made = tokens[source.name] = traffic(source.operator, periods)
        placements[source.name] = Placement(len(made), 0, np.arange(len(made)))
    tokens |= _parameter_tokens(graph, parameters or {}, quantiser, periods)
    turn = next((cloud for cloud in clouds.values() if isinstance(cloud, Turn)), None)
    if turn and graph.packet_source:
        taken = turn.recording.at_speed(graph.packet_source.lidar.turn_seconds)
        turn = turn if taken is turn.recording else taken[turn.number]
    return Encoded(graph, quantiser, periods, tokens, placements, turn)


def _replayed(
    graph: Graph, source: ReplaySource, sent: Sent, parameters: Mapping[str, ArrayLike]
) -> Encoded:
    held, quantiser = sent.held(source), _fit(graph, [])
    periods, count = len(held) // source.type.chunk, int(held.valid.sum())
    placement = Placement(count, 0, np.where(held.valid, np.arange(len(held)), -1))
    tokens = {source.name: held} | _parameter_tokens(graph, parameters, quantiser, periods)
    _check_length(graph, periods)
    return Encoded(graph, quantiser, periods, tokens, {source.name: placement}, sent=sent)


def _offered(graph: Graph, source: str, cloud: PointCloud, frame: Frame) -> Offered:
    points, given = np.asarray(cloud.points), _given(frame, source)
    rows = given.rows if isinstance(given, Placed) else None
    stage, approximation = graph.stages[source], graph.approximations[source]
    if lidar := approximation.image:
        turn_for(lidar, cloud)
        if rows is not None:
            raise InputError(f"source {source!r} streams its sensor's image. Give no Placed cloud.")
        rows = lidar.streamed_rows()
    # Where the host does not look at coordinates, every row streams.
    is_whole = stage.operator.is_raw or "x" not in stage.fields
    usable = np.ones(len(points), bool) if is_whole else approximation.usable(points)
    return Offered(points, usable, rows)


def _streamed(rows: np.ndarray, points: int) -> np.ndarray:
    """Whether each point is in some slot."""
    streamed = np.zeros(points + 1, bool)
    streamed[rows] = True
    return streamed[:-1]


def _kept(source: Stage, points: np.ndarray, streamed: np.ndarray) -> np.ndarray:
    """The points that the frame's origin and bits must cover."""
    if "x" not in source.fields:
        return points[:0]
    if source.operator.is_raw:
        streamed = streamed & np.isfinite(points).all(axis=1)
    return points if streamed.all() else points[streamed]


def _check_length(graph: Graph, periods: int) -> None:
    for stage in graph.stages.values():
        if isinstance(op := stage.operator, Reduce) and periods > (op.most_periods or periods):
            raise InputError(
                f"stage {stage.name!r}: this frame gives it {periods * op.size:,} tokens, but its "
                f"accumulators hold {(op.most_periods or 0) * op.size:,}. Give it "
                f"longest={periods * op.size}, or cut the frame."
            )


def _fit(graph: Graph, clouds: list[np.ndarray]) -> Quantiser:
    boxes = [bounding_box(points) for points in clouds if len(points)]
    approximations = list(graph.approximations.values())
    step = float(approximations[0].resolution)
    bits = min(approximation.bits for approximation in approximations)
    fixed = Quantiser(step, graph.origin or (0, 0, 0))
    if not boxes:
        return fixed
    bounds = bounding_box(np.concatenate(boxes))
    if graph.origin is not None:
        fixed.check_covers(bounds, bits)
        return fixed
    align = math.lcm(*(source.origin_multiple for source in graph.point_sources))
    return Quantiser.fit(bounds, step, bits, align)


def _tokens(source: Stage, cloud: PointCloud, rows: np.ndarray, quantiser: Quantiser) -> Tokens:
    operator = source.operator
    if isinstance(operator, PacketSource):
        turn = turn_for(operator.lidar, cloud)
        return pixel_tokens(operator, turn.recording, turn.number)
    if not isinstance(operator, FloatSource):
        return _point_tokens(source, cloud, rows, quantiser)
    fields, finite = {}, np.isfinite(np.asarray(cloud.points)).all(axis=1)
    for name, format in operator.formats.items():
        given = np.asarray(cloud.points[:, XYZ.index(name)] if name in XYZ else cloud[name])
        if name not in XYZ:
            # The chip would drop a point whose attribute does not fit.
            _raw(f"attribute {name!r}", given[finite], format, quantiser)
        floats = np.append(given, np.nan).astype("<f4")
        fields[name] = floats[rows].view("<u4").astype(np.int64)
    return Tokens(rows >= 0, fields)


def _point_tokens(
    source: Stage, cloud: PointCloud, rows: np.ndarray, quantiser: Quantiser
) -> Tokens:
    valid = rows >= 0
    fields: dict[str, np.ndarray] = {}
    if source.fields.keys() & XYZ:
        fields |= zip(XYZ, steps_in_slots(np.asarray(cloud.points), rows, quantiser), strict=True)
    for name, field in source.fields.items():
        if name in XYZ:
            continue
        fields[name] = np.zeros((len(rows), field.count) if field.count else len(rows), np.int64)
        if len(taken := rows[valid]):
            values = np.asarray(cloud[name])[taken]
            if values.shape[1:] != fields[name].shape[1:]:
                raise InputError(
                    f"attribute {name!r} has {math.prod(values.shape[1:])} numbers a point, but "
                    f"source {source.name!r} takes {field.count or 1}."
                )
            fields[name][valid] = _raw(f"attribute {name!r}", values, field, quantiser)
    return Tokens(valid, {name: fields[name] for name in source.fields})


def _parameter_tokens(
    graph: Graph, given: Mapping[str, ArrayLike], quantiser: Quantiser, periods: int
) -> dict[str, Tokens]:
    members = graph.parameters
    if unknown := set(given) - {member.name for member in members.values()}:
        raise InputError(f"the graph uses no parameter named {', '.join(sorted(unknown))}.")
    fields = {k: np.full(periods, raw_parameter(m, given, quantiser)) for k, m in members.items()}
    return {PARAMS: Tokens(np.ones(periods, bool), fields)} if members else {}


def raw_parameter(member: Parameter, given: Mapping[str, ArrayLike], quantiser: Quantiser) -> int:
    """The integer that stands for the `given` value of `member`, or for its default."""
    value = _value_of(member, given)
    if member.field.unit.power > 0 and member.field.unit.axis is None and value > 0:
        value = value * NUDGE
    key = member.key
    what = "a constant or the zero" if key.startswith("constant_") else f"parameter {key!r}"
    return int(_raw(what, np.array([value]), member.field, quantiser)[0])


def _value_of(member: Parameter, given: Mapping[str, ArrayLike]) -> float:
    if member.name not in given:
        if member.default is None:
            raise InputError(f"parameter {member.name!r} has no default, so it needs a value.")
        return member.default
    numbers = np.ravel(given[member.name])
    if len(numbers) != member.count or numbers.dtype.kind not in "iubf":
        wanted = "one number" if member.count == 1 else f"{member.count} numbers"
        raise InputError(f"parameter {member.name!r} takes {wanted}, not {given[member.name]!r}.")
    return numbers[member.element or 0]


def _raw(what: str, values: np.ndarray, field: Field, quantiser: Quantiser) -> np.ndarray:
    """`values` floored to `field`'s format, which must hold them."""
    unit = field.unit
    size, per_step = quantiser.step**unit.power, 2.0**unit.fraction
    origin = 0.0 if unit.axis is None else quantiser.origin[unit.axis] * per_step
    if values.dtype.kind in "iub" and unit.power == 0:
        # In integers, since float64 would round those above 2**53.
        up, down = max(unit.fraction, 0), max(-unit.fraction, 0)
        whole = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64) >> down
        fits = (whole >= -(-field.low >> up)) & (whole <= field.high >> up)
        raw: np.ndarray = whole << up
    else:
        raw = np.floor(values.astype(np.float64) / size * per_step) - origin
        fits = (raw >= field.low) & (raw < field.high + 1)
    if not fits.all():
        low, high = ((bound + origin) * size / per_step for bound in (field.low, field.high))
        way_out = "Use more bits" if unit.axis is None else "Count from a position near the cloud"
        raise InputError(
            f"{what} is {values[~fits].flat[0]:g}, but its format holds {low:g} to {high:g}. "
            f"{way_out}."
        )
    return raw.astype(np.int64)
