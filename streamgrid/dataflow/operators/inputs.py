"""`source`: a stream from points that a host quantised, from rows of floats, or from packets."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from streamgrid.checks import whole
from streamgrid.cloud.approximation import AUTO, Approximation, pinned
from streamgrid.dataflow.operator import blaming
from streamgrid.dataflow.operators.floats import points_from_floats
from streamgrid.dataflow.operators.packets import points_from_packets
from streamgrid.dataflow.operators.source import Source, overridden
from streamgrid.dataflow.stream import Stream
from streamgrid.dataflow.types import XYZ, Field, Order, StreamType, Unit, check_field_name
from streamgrid.errors import InputError
from streamgrid.settings import Setting


def source(
    name: str = "points",
    approximation: Approximation | None = None,
    *,
    attributes: Mapping[str, Field] | None = None,
    lanes: int | None = None,
    align: int = 1,
    coordinates: bool = True,
    origin: Sequence[float] | None = None,
    floats: Sequence[str | None] | None = None,
    hold_parameters: bool = False,
    packed: bool = False,
    **settings: Setting,
) -> Stream:
    """A stream of points with fields x, y, z and the cloud's `attributes`, each in its format.

    `settings` override fields of `approximation`. If that names a `lidar`, the design takes its
    packets. Without `coordinates` the stream has the attributes alone.

    Coordinates count up from an origin. The host picks one for each frame, a multiple of `align`
    steps, unless `origin` fixes it. Then `floats` may name the float32 numbers of a row, with None
    for one to skip, and the design takes such rows and quantises them itself.

    With `hold_parameters` a frame waits for a beat of parameters only after a reset. Tokens
    that are `packed` lie in memory as beats already, so a frame costs the host no quantising.
    """
    stage, attributes = Source(name), attributes or {}
    stage.lanes_free, lanes = lanes is None, 1 if lanes is None else lanes
    with blaming(name):
        chosen = pinned(overridden(approximation or Approximation(), settings))
        for attribute, format in attributes.items():
            check_field_name(attribute)
            if attribute in XYZ or not isinstance(format, Field):
                raise InputError(
                    f"attribute {attribute!r} needs its own name and a fixed() format."
                )
        if not coordinates:
            chosen = _without_coordinates(chosen, attributes)
        elif chosen.image and (origin is not None or floats is not None):
            raise InputError("a lidar's points have their own origin. Give no origin or floats.")
        if chosen.chunk % whole("lanes", lanes, most=256):
            raise InputError(f"lanes={lanes} must divide chunk={chosen.chunk}.")
        stage.origin_multiple = whole("align", align, most=2**chosen.bits)
        stage.holds_parameters, stage.measures = bool(hold_parameters), True
        if packed and coordinates:
            raise InputError("packed tokens have no origin for a frame. Give coordinates=False.")
        stage.is_raw = bool(packed)
        positions = {a: Field(0, 2**chosen.bits - 1, Unit(0, 1, i)) for i, a in enumerate(XYZ)}
        stage.type = StreamType(
            {**(positions if coordinates else {}), **attributes},
            chosen.chunk,
            Order(stage),
            chosen,
            chosen.chunks or 1,
            lanes,
            open_frames=chosen.chunks is None,
            origin=_origin_steps(chosen, origin, align),
        )
        if chosen.image and chosen.packets:
            return points_from_packets(stage, chosen.image, attributes)
        return stage.output if floats is None else points_from_floats(stage, floats)


def _without_coordinates(chosen: Approximation, attributes: Mapping[str, Field]) -> Approximation:
    if not attributes:
        raise InputError("with no coordinates it needs attributes.")
    if chosen.split not in (AUTO, "serial"):
        raise InputError(f"split={chosen.split} sorts by coordinates, and it has none. Use serial.")
    return replace(chosen, split="serial", lidar=None)


def _origin_steps(
    chosen: Approximation, origin: Sequence[float] | None, align: int
) -> tuple[int, ...] | None:
    """A fixed origin in whole steps. A lidar's lies half of all steps below zero."""
    if chosen.image:
        steps = (-(2 ** (chosen.bits - 1)),) * 3
    elif origin is None:
        return None
    elif chosen.resolution == AUTO:
        raise InputError("a fixed origin needs a fixed resolution too.")
    else:
        try:
            x, y, z = (math.floor(value / float(chosen.resolution) + 1e-6) for value in origin)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"origin={origin} is impossible. Give x, y and z.") from error
        steps = x, y, z
    if any(step % align for step in steps):
        raise InputError(f"its fixed origin is not a multiple of align={align} steps.")
    return steps
