"""A network's graph: PointNet++ from points to logits, out of the library's operators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from streamgrid.checks import whole
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.dense import dense
from streamgrid.dataflow.operators.gather import gather
from streamgrid.dataflow.operators.interpolate import interpolate
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.tracing.expressions import Record, Vector
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import XYZ
from streamgrid.training.network.architecture import Architecture, block_widths
from streamgrid.training.network.formats import (
    BITS,
    LOGIT_BITS,
    POSITION_STEP,
    Integers,
    coded,
    offset_step,
)
from streamgrid.training.network.searches import Searches


def network_graph(
    searches: Searches,
    blocks: Mapping[str, Sequence[Integers]],
    multipliers: int | None,
    load: bool,
) -> Graph:
    architecture, streams = searches.architecture, searches.streams()
    points, resolution = streams.points, float(searches.approximation.resolution)
    work = multiply_accumulates(architecture, [each.type.tokens for each in points])

    def mlp(name: str, inputs: Stream | list[Stream]) -> Stream:
        layers = blocks[name]
        for i, layer in enumerate(layers):
            hidden = name != "head" or i < len(layers) - 1
            share = None
            if multipliers is not None:
                share = math.ceil(
                    whole("multipliers", multipliers) * work[name, i] / sum(work.values())
                )
            inputs = result = dense(
                inputs,
                **layer._asdict(),
                relu=hidden,
                bits=BITS if hidden else LOGIT_BITS,
                multipliers=share,
                load=load,
                name=f"{name}.{i}",
            )
        return result

    def positions(stream: Stream, name: str) -> Stream:
        def code(point: Record) -> list[Value]:
            return [
                coded(each.from_zero().steps(), resolution, POSITION_STEP) for each in point.xyz
            ]

        return stream[XYZ].map(code, name=f"{name}.positions")

    def offsets(i: int, members: Stream) -> Stream:
        step = offset_step(architecture.levels[i].radius)

        def code(member: Record, center: Record) -> list[Value]:
            return [coded(each.steps(), resolution, step) for each in member.xyz - center.xyz]

        return members[XYZ].map(code, points[i + 1][XYZ].broadcast(), name=f"levels.{i}.offsets")

    features: list[Stream] = []
    for i, (level, ball) in enumerate(zip(architecture.levels, streams.balls, strict=True)):
        name = f"levels.{i}"
        if features:
            joined = points[i][XYZ].map(_with_features, features[-1], name=f"{name}.points")
            members = gather(ball.index, joined, name=f"{name}.gather")
            inputs = [offsets(i, members), members.features]
        else:
            members = gather(ball.index, points[i], name=f"{name}.gather")
            inputs = [offsets(i, members)]
            inputs += [positions(members, name)] if architecture.positions else []
        features.append(mlp(name, inputs).reduce("max", level.k, name=f"{name}.pool"))

    result = mlp("summary", [positions(points[-1], "summary"), features[-1]])
    result = result.reduce("max", "frame", name="summary.pool")
    if architecture.ups:
        spread = features[-1].map(
            lambda _, summary: summary, result.broadcast(), name="ups.0.spread"
        )
        result = mlp("ups.0", [spread, features[-1]])
        skipped = [positions(points[0], "ups"), *features[:-1]]
        for number, i in enumerate(reversed(range(len(skipped))), 1):
            name = f"ups.{number}"
            blended = interpolate(
                streams.nearest[i], result, fraction=WEIGHT_FRACTION, name=f"{name}.blend"
            )
            result = mlp(name, [blended, skipped[i]])
    return Graph(logits=mlp("head", result))


def multiply_accumulates(
    architecture: Architecture, tokens: list[int]
) -> dict[tuple[str, int], int]:
    """Counts each layer's products in a frame. `tokens` has the points at each level."""
    rows = {f"levels.{i}": tokens[i + 1] * level.k for i, level in enumerate(architecture.levels)}
    rows |= {f"ups.{i}": count for i, count in enumerate(reversed(tokens))}
    rows |= {"summary": tokens[-1], "head": tokens[0] if architecture.ups else 1}
    return {
        (name, i): rows[name] * inputs * outputs
        for name, widths in block_widths(architecture).items()
        for i, (inputs, outputs) in enumerate(pairwise(widths))
    }


def _with_features(point: Record, features: Vector) -> dict[str, Value | Vector]:
    return {**point, "features": features}
