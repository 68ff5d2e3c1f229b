"""The first graph: the curvature along each ring, and the sharpest and flattest points."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamgrid import (
    Approximation,
    Backend,
    Graph,
    Placed,
    PointCloud,
    Record,
    Stream,
    Value,
    Vector,
    fixed,
    source,
)
from streamgrid.pipelines.odometry.rings import rings_of

SIDE = 5
CHUNK = 512
# One reference in this many is also a query.
QUERY_SHARE = 4
# Lengths of the summed offsets to a point's neighbours in its ring, in metres.
FLAT, SHARP = 0.3, 1.0
RING_BITS = 8
_SCANS_A_CALL = 8
# Each point and its angles are read, and its ring is written.
_RING_BYTES = 12 + 8 + 1


@dataclass(frozen=True)
class Features:
    """A scan's references and queries, each as (planar points, edge points)."""

    references: tuple[np.ndarray, np.ndarray]
    queries: tuple[np.ndarray, np.ndarray]


def features_graph(approximation: Approximation, spacing: int) -> Graph:
    """Takes the flattest of every `spacing` points of a ring, and the sharpest of twice as many."""
    scan = source(
        "scan",
        split="serial",
        chunk=CHUNK,
        resolution=approximation.resolution,
        bits=approximation.bits,
        attributes={"ring": fixed(RING_BITS)},
    )
    bends = scan.stencil(_bend, 2 * SIDE + 1, border="invalid", name="curvature")
    flat = bends.filter(lambda p: p.in_ring & (p.bend2 < FLAT**2), name="flat")
    # The far side of an occlusion bends too, but moves with the viewpoint.
    sharp = bends.filter(lambda p: p.in_ring & p.convex & (p.bend2 > SHARP**2), name="sharp")
    outputs: dict[str, Stream] = {}
    for name, found, run in (("planes", flat, spacing), ("edges", sharp, 2 * spacing)):
        largest = name == "edges"
        references = found.top_k(1, "bend2", run, largest=largest, name=f"{name}.best")
        queries = references.top_k(1, "bend2", QUERY_SHARE, largest=largest, name=f"{name}.queries")
        outputs |= {name: references["x", "y", "z"], f"{name}_asking": queries["x", "y", "z"]}
    return Graph(**outputs)


def _bend(window: Record) -> dict[str, Value]:
    centre = Vector(axis[SIDE] for axis in window.xyz)
    bend = Vector((axis - axis[SIDE]).sum() for axis in window.xyz)
    return {
        **dict(zip("xyz", centre, strict=True)),
        "bend2": bend.dot(bend),
        "convex": bend.dot(centre) > 0,
        "in_ring": window.ring[0] == window.ring[-1],
    }


def extract(
    backend: Backend, graph: Graph, scans: Sequence[PointCloud], approximation: Approximation
) -> Iterator[Features]:
    """Each scan's features. A few scans go in at a time, so that a long drive is never held."""
    for start in range(0, len(scans), _SCANS_A_CALL):
        numbers = range(start, min(start + _SCANS_A_CALL, len(scans)))
        placed = [_by_ring(backend, scans[i], approximation) for i in numbers]
        for found in backend.run(graph, placed):
            yield Features(
                (found["planes"], found["edges"]), (found["planes_asking"], found["edges_asking"])
            )


def _by_ring(backend: Backend, scan: PointCloud, approximation: Approximation) -> Placed:
    rings = rings_of(scan, approximation.usable(scan.points))
    backend.host_steps.add("find rings", len(rings.rows) * _RING_BYTES)
    if rings.sorted_on_host:
        backend.host_steps.add_sort("sort", len(rings.rows))
    ring = np.zeros(len(scan.points), np.int64)
    ring[rings.rows] = rings.ring % 2**RING_BITS
    return Placed(PointCloud(scan.points, attributes={"ring": ring}), rings.rows)
