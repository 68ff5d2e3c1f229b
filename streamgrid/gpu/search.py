"""Searches of whole batches: exact, or with the clouds placed as they are on the host."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from streamgrid.cloud.approximation import Approximation
from streamgrid.gpu import tiles
from streamgrid.gpu.frames import Frames
from streamgrid.gpu.launch import counting, require
from streamgrid.gpu.lists import LONGEST, Runs, nearest
from streamgrid.gpu.splits import Corners, Stream, quantised, split, usable_of
from streamgrid.gpu.tiles import Quantised, raw_area
from streamgrid.gpu.voxels import order_by

Lists = tuple[Tensor, Tensor]


def exact(points: Frames, queries: Frames, k: int | None, radius: float | None) -> Lists:
    """Rows and float64 squared distances, with ties to the lower row. With no `k`, whole balls."""
    given = (queries.points.double(), points.points.double(), Runs(*points.rows_of(queries.frame)))
    limit, width = math.inf if radius is None else radius * radius, k or LONGEST
    rows, distances = nearest(*given, width, limit)
    if k is None:
        while (fullest := int((rows >= 0).sum(1).max())) == width:
            width *= 4
            rows, distances = nearest(*given, width, limit)
        return rows[:, :fullest], distances[:, :fullest]
    return rows, distances


def first_in_ball(points: Frames, queries: Frames, k: int, radius: float) -> Tensor:
    """The `k` lowest rows that are nearer than `radius`, also in the points' own dtype."""
    given = (queries.points.double(), points.points.double(), Runs(*points.rows_of(queries.frame)))
    if points.points.dtype == torch.float64:
        return nearest(*given, k, math.nextafter(radius * radius, 0), by_rank=True)[0]
    narrow = float(np.square(np.float32(radius)))
    return nearest(*given, k, radius * radius, by_rank=True, float32_limit=narrow)[0]


def among_themselves(points: Frames, k: int, radius: float | None, chosen: Approximation) -> Lists:
    """Rows and squared distances in steps, as the hardware finds them."""
    usable = usable_of(points, chosen)
    bounds = points.bounds(usable)
    stream = split(points, usable, bounds, chosen)
    both = Quantised.of(stream, quantised(points, bounds, chosen), chosen.chunk)
    return tiles.search(both, both, k, raw_area(radius, chosen), chosen)


def split_together(
    points: Frames, queries: Frames, k: int, radius: float | None, chosen: Approximation
) -> Lists:
    """As `among_themselves`, with both clouds interleaved evenly and split as one."""

    def progress(frames: Frames) -> Tensor:
        places = counting(len(frames.frame), frames.frame) - frames.offsets[frames.frame]
        return places * frames.offsets.diff().double().reciprocal()[frames.frame]

    frame, count = torch.cat([points.frame, queries.frame]), len(points.frame)
    order = order_by(frame, torch.cat([progress(points), progress(queries)]))
    merged = Frames(torch.cat([points.points, queries.points])[order], frame[order], points.count)
    usable = usable_of(merged, chosen)
    bounds = merged.bounds(usable)
    stream = split(merged, usable, bounds, chosen)
    rows = order[stream.rows]
    places = order_by((rows >= count).int())

    def part(frames: Frames, own: Tensor, first: int) -> Quantised:
        mine = Stream(rows[own] - first, stream.chunk[own], stream.chunks)
        return Quantised.of(mine, quantised(frames, bounds, chosen), chosen.chunk)

    pair = part(queries, places[count:], count), part(points, places[:count], 0)
    return tiles.search(*pair, k, raw_area(radius, chosen), chosen)


def joined(
    points: Frames, queries: Frames, k: int, radius: float | None, chosen: Approximation
) -> Lists:
    """As `among_themselves`, with the smaller cloud's points in the chunks of their nearest."""
    queries_lead = len(queries.points) > len(points.points)
    leading, joining = (queries, points) if queries_lead else (points, queries)
    usable, usable_others = usable_of(leading, chosen), usable_of(joining, chosen)
    own, others = leading.bounds(usable), joining.bounds(usable_others)
    stream = split(leading, usable, own, chosen)
    followers, sizes = _joining(joining, usable_others, leading, stream, chosen)
    # A frame with nothing to join is not quantised at all.
    is_empty = own[0] > own[1]
    bounds: Corners = (
        own[0].minimum(others[0]),
        own[1].maximum(others[1]).where(~is_empty, -math.inf),
    )
    lead = Quantised.of(stream, quantised(leading, bounds, chosen), chosen.chunk)
    other = Quantised.of(followers, quantised(joining, bounds, chosen), sizes)
    leaves = sizes.gcd(torch.full_like(sizes, math.gcd(chosen.leaf, chosen.chunk)))
    if chosen.deadline is not None and chosen.deadline < k + chosen.leaf - 1:
        require(
            ((k + leaves - 1) // leaves * leaves <= chosen.deadline) | (stream.counts == 0),
            f"deadline={chosen.deadline} is too short: k={k} needs whole leaves.",
        )
    pair = (lead, other) if queries_lead else (other, lead)
    return tiles.search(*pair, k, raw_area(radius, chosen), chosen, leaves)


def _joining(
    frames: Frames, usable: Tensor | None, leading: Frames, lead: Stream, chosen: Approximation
) -> tuple[Stream, Tensor]:
    """The stream of `frames`, and the slots that each of its chunks has in the hardware."""
    chunks, firsts = lead.chunks, lead.offsets[lead.chunks.firsts]
    runs = Runs(firsts[frames.frame], firsts[frames.frame + 1])
    places = nearest(frames.points.double(), leading.points[lead.rows].double(), runs, 1)[0][:, 0]
    joins = places >= 0 if usable is None else (places >= 0) & usable
    chunk, rows = lead.chunk[places].where(joins, chunks.count).sort(stable=True)
    stream = Stream(rows, chunk, chunks)

    def most_in_frame(values: Tensor) -> Tensor:
        most = torch.zeros_like(firsts).scatter_reduce_(0, chunks.frame, values, "amax")
        return most[chunks.frame]

    # A sample keeps the chunk that it has in hardware; anything else gets whole leaves and groups.
    sizes = most_in_frame(stream.counts).clamp(min=1)
    is_sample = most_in_frame((stream.counts - lead.counts.minimum(sizes)).abs()) == 0
    granule = math.lcm(chosen.leaf, chosen.group)
    return stream, sizes.where(is_sample, (sizes + granule - 1) // granule * granule)
