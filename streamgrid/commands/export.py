"""The files of `rtl/`: the design, and all that it needs to stand alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamgrid.cloud.fixed_point import Quantiser
from streamgrid.cloud.lidar.generated import street_recording
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.declared import traffic
from streamgrid.dataflow.operators.floats import FloatSource
from streamgrid.dataflow.operators.hand_over import NEXT, ReplaySource
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.schedule.cadence import DEFAULT_CLOCK
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.dataflow.types import XYZ, Field, Tokens
from streamgrid.driver.beats import port_of, sent
from streamgrid.driver.encoding import Encoded
from streamgrid.driver.packets import pixel_tokens
from streamgrid.kernels.evaluate import evaluate
from streamgrid.rtl_templates.export.bench import Packets, bench_files
from streamgrid.rtl_templates.export.hand_over import hand_over_files
from streamgrid.rtl_templates.verilog import Rtl

# Where frames have any length: one with a chunk between two others, and then a short one.
_OPEN_FRAMES = (3, 1)
_MOST_VECTOR_BYTES = 2**23
# Frames are drawn up to this often, but not for longer than the design takes for `_DRAW_CYCLES`.
_DRAWS = 12
_DRAW_CYCLES = 2**19
_PACKETS, _TURN_DRAWS = 8, 4
_EMPTY_SHARE = 0.03


@dataclass(frozen=True)
class _Vectors:
    """One frame's `tdata` bytes, by port prefix, and the `state` that it leaves."""

    inputs: dict[str, bytes]
    outputs: dict[str, bytes]
    variety: float
    state: dict[str, object]


def exported_files(
    rtl: Rtl, clock: float | None = None, script: str | None = None
) -> dict[str, str]:
    """Each file's text by its path in `rtl/`. No input affects them.

    `clock` is in Hz, and `script` is the name of the pipeline's script, if it has one.
    """
    graph, bench, reason = rtl.top.plan.graph, {}, None
    lengths = _frame_lengths(graph)
    size = sum(lengths) * sum(_period_bytes(s) for s in (*graph.point_sources, *graph.outputs))
    if size > _MOST_VECTOR_BYTES:
        reason = f"its vectors would take {size / 2**20:,.0f} MiB. Smaller chunks give one"
    else:
        bench = bench_files(rtl, _bench_packets(rtl.top.plan, lengths), lengths)
    return hand_over_files(rtl, clock or DEFAULT_CLOCK, script, list(bench), reason) | bench


def _bench_packets(plan: Plan, lengths: Iterable[int]) -> Packets:
    graph, random, frames = plan.graph, np.random.default_rng(0), []
    if graph.packet_source is not None:
        return _packet_vectors(graph, graph.packet_source, random)
    state: dict[str, object] = {}
    for periods in lengths:
        draws = np.clip(_DRAW_CYCLES // (periods * plan.period), 1, _DRAWS)
        # Random thresholds often keep every point or none, which would test little.
        drawn = (_vectors(graph, periods, random, state) for _ in range(draws))
        best = max(drawn, key=lambda vectors: vectors.variety)
        frames.append(best.inputs | best.outputs)
        state = best.state
    return {port: [frame[port] for frame in frames] for port in frames[0]}


def _frame_lengths(graph: Graph) -> tuple[int, ...]:
    if graph.only_declared_sources:
        return (graph.chunks_to_fill,)
    if graph.packet_source:
        return (1,)
    return _OPEN_FRAMES if graph.point_sources[0].operator.type.open_frames else (1, 1)


def _period_bytes(stage: Stage) -> int:
    return stage.operator.type.tokens // stage.operator.type.lanes * port_of(stage).beat_bytes


def _packet_vectors(graph: Graph, source: PacketSource, random: np.random.Generator) -> Packets:
    """The start of a generated turn, in which one packet is lost and one comes twice."""
    datagrams = street_recording(source.lidar).datagrams[:_PACKETS]
    sent_in = [*datagrams[:-3], *datagrams[-2:], datagrams[-1]]
    pixels = {source.name: pixel_tokens(source, Recording(source.lidar, sent_in), 0)}
    parameters = [stage for stage in graph.sources if stage.operator.once_a_frame]
    draws = ({s.name: _parameters(s, 1, random) for s in parameters} for _ in range(_TURN_DRAWS))
    best = max(
        (_evaluated(graph, 1, pixels | drawn, {}) for drawn in draws), key=lambda v: v.variety
    )
    packets = {port: [beats] for port, beats in (best.inputs | best.outputs).items()}
    return packets | {port_of(graph.stages[source.name]).name: [p for _, p in sent_in]}


def _vectors(
    graph: Graph, periods: int, random: np.random.Generator, state: dict[str, object]
) -> _Vectors:
    # All sources lie in one small part of the grid, so that their points are neighbours.
    scale, centre = 2 ** random.uniform(-12, -4), random.uniform(0.2, 0.8, len(XYZ))
    tokens = {}
    for source in graph.sources:
        if source.operator.declared:
            tokens[source.name] = traffic(source.operator, periods)
        elif source.operator.once_a_frame:
            tokens[source.name] = _parameters(source, periods, random)
        else:
            tokens[source.name] = _points(source, periods, centre, scale, random)
    if graph.replay_source:
        tokens[PARAMS][NEXT][:] = 1
    return _evaluated(graph, periods, tokens, state)


def _evaluated(
    graph: Graph, periods: int, tokens: dict[str, Tokens], before: dict[str, object]
) -> _Vectors:
    state = dict(before)
    results = evaluate(graph, tokens, state=state)
    outputs = {port_of(s).name: port_of(s).pack(sent(s, results[s.name])) for s in graph.outputs}
    frame = Encoded(graph, Quantiser(1.0), periods, tokens, {})
    sources = (stage for stage in graph.sources if stage.operator is not graph.packet_source)
    inputs = {port_of(stage).name: frame.packed(stage) for stage in sources}
    return _Vectors(inputs, outputs, _variety(results.values()), state)


def _points(
    source: Stage, periods: int, centre: np.ndarray, scale: float, random: np.random.Generator
) -> Tokens:
    """A cluster with stragglers and a few empty slots, which ends before its last chunk does."""
    given = source.operator.type
    rows = periods * given.tokens
    valid = (random.random(rows) >= _EMPTY_SHARE) & (np.arange(rows) < rows - given.chunk // 4)
    if isinstance(source.operator, ReplaySource):
        # Its frames have no gaps, and end with an invalid token.
        valid = np.arange(rows) < rows - 1
    fields = {}
    formats = source.operator.formats if isinstance(source.operator, FloatSource) else source.fields
    for name, field in formats.items():
        if name in XYZ:
            share = centre[XYZ.index(name)] + random.laplace(0, max(scale, 2 / field.high), rows)
            fields[name] = (np.clip(share, 0, 1) * field.high).astype(np.int64)
        else:
            shape = (rows, field.count) if field.count else rows
            fields[name] = random.integers(field.low, field.high, shape, endpoint=True)
        fields[name][~valid] = 0
        if isinstance(source.operator, FloatSource):
            fields[name] = _as_floats(source, fields[name], field)
    return Tokens(valid, fields)


def _as_floats(source: Stage, raw: np.ndarray, field: Field) -> np.ndarray:
    """The bits of the float32 numbers that `raw` stands for."""
    given, axis = source.operator.type, field.unit.axis
    values = raw * 2.0**-field.unit.fraction
    if axis is not None and given.origin is not None:
        values = (raw + given.origin[axis] + 0.5) * float(given.approximation.resolution)
    return values.astype("<f4").view("<u4").astype(np.int64)


def _parameters(source: Stage, periods: int, random: np.random.Generator) -> Tokens:
    fields = {name: np.full(periods, _any_size(f, random)) for name, f in source.fields.items()}
    return Tokens(np.ones(periods, bool), fields)


def _any_size(field: Field, random: np.random.Generator) -> int:
    """A value of `field`, with every order of magnitude as likely as another."""
    value = int(random.integers(field.low, field.high, endpoint=True))
    return max(value >> int(random.integers(field.width)), field.low)


def _variety(outputs: Iterable[Tokens]) -> float:
    """A score that grows with the valid tokens, and with the different values in their fields."""
    variety = 0.0
    for tokens in outputs:
        variety += np.log1p(tokens.valid.sum())
        for values in tokens.fields.values():
            counts = np.unique(values[tokens.valid], return_counts=True)[1]
            variety += np.log1p(counts.sum() - counts.max(initial=0))
    return variety
