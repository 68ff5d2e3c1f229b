"""Where a network's points come from: a host, the chip's own split, or a sensor's packets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from streamgrid.dataflow.operators.inputs import source
from streamgrid.dataflow.operators.packets import RING
from streamgrid.dataflow.operators.pixels import COLUMN
from streamgrid.dataflow.operators.rounding import rounded_shift
from streamgrid.dataflow.operators.splitting import ROW, split_on_chip
from streamgrid.dataflow.stream import Computed, Stream
from streamgrid.dataflow.tracing.expressions import Record
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import XYZ, fixed
from streamgrid.errors import InputError
from streamgrid.training.network.description import SOURCE, Attributes
from streamgrid.training.network.formats import BITS, CODES
from streamgrid.training.network.searches import Searches

# The attribute that has each point's further channels.
FEATURES = "features"
_RAW = fixed(32)
_FACTOR_FRACTION = 36


def network_points(searches: Searches, features: Sequence[str]) -> Stream:
    """The source's points, split. From packets, the attributes `features` are their channels."""
    chosen, further = searches.of_the_source, searches.description.channels - 3
    if chosen.image and chosen.packets:
        return _from_packets(searches, features, chosen.image.rows)
    attributes = {FEATURES: fixed(BITS, signed=True, count=further)} if further else {}
    if not searches.splits_on_chip:
        return source(SOURCE, chosen, attributes=attributes | searches.index_attributes())
    whole_frame = replace(chosen, split="serial", chunk=searches.tokens(SOURCE), chunks=1)
    return split_on_chip(source(SOURCE, whole_frame, attributes=attributes), chosen)


def _from_packets(searches: Searches, features: Sequence[str], beams: int) -> Stream:
    """The chip does what a host otherwise would: it rounds the channels, and numbers the rows."""
    chosen = searches.of_the_source
    steps = [step for each in searches.description.all(Attributes) for step in each.steps]
    if len(features) != len(steps):
        raise InputError(
            f"the network takes {len(steps)} channels after x, y and z, and packets have "
            "intensity, ring and column. Name its own, in order, with --set features=NAME,NAME."
        )
    numbered = bool(searches.index_attributes())
    wanted = [*features, *(RING, COLUMN) * numbered]
    points = source(SOURCE, chosen, attributes=dict.fromkeys(wanted, _RAW))

    def prepared(point: Record) -> Computed:
        coded = [_coded(point[name], step) for name, step in zip(features, steps, strict=True)]
        rows = {ROW: point[COLUMN] * beams + point[RING]} if numbered else {}
        return {axis: point[axis] for axis in XYZ} | ({FEATURES: coded} if coded else {}) | rows

    return points.map(prepared, name=f"{SOURCE}.channels") if wanted else points


def _coded(whole: Value, step: float) -> Value:
    """As `coded_attributes`, for a whole number that is not negative."""
    factor = math.ceil(min(1 / step, CODES[1]) * 2**_FACTOR_FRACTION)
    within = whole.clip(0, math.ceil(CODES[1] * step))
    return rounded_shift(within * factor, _FACTOR_FRACTION).clip(*CODES)
