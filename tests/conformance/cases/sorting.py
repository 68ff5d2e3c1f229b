"""Sorts within a chunk and across a window, and voxels."""

import streamgrid as sg
from streamgrid.dataflow.operators.voxelize import MergeVoxels
from tests.conformance.case import Case, awkward_frames, pick, seeds

INTENSITY = {"intensity": sg.fixed(8)}


@seeds(1)
def case_sort(rng):
    chunk = pick(rng, 5, 8)
    points = sg.source(chunk=chunk, bits=5, lanes=pick(rng, 1, chunk), attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 60)
    alone = sg.sort(bright, lambda p: p.x - p.y, window=1, index="row")
    even = sg.sort(alone, "z", window=pick(rng, 2, 4), descending=True, index="place")
    odd = sg.sort(bright, lambda p: (p.x, p.intensity), window=pick(rng, 3, (1, 2)), index="row")
    return Case(sg.Graph(even=even, odd=odd), awkward_frames(rng, chunk))


@seeds(1)
def case_sort_and_voxelize_tiny_chunks_of_fixed_frames(rng):
    chunk = pick(rng, 3, 2, 1)
    points = sg.source(chunk=chunk, chunks=7, bits=4, resolution=1, attributes=INTENSITY)
    graph = sg.Graph(
        even=sg.sort(points, "intensity", window=2, index="row"),
        odd=sg.sort(points.x, "x", window=5),
        voxels=sg.voxelize(points, 2, keep="sum", window=pick(rng, 2, 3)),
    )
    return Case(graph, awkward_frames(rng, chunk, most=7 * chunk))


@seeds(1)
def case_voxelize(rng):
    chunk = pick(rng, 6, 8)
    points = sg.source(chunk=chunk, bits=6, resolution=0.5, attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 30)
    tagged = bright.map(lambda p: {**p, "pair": [p.intensity - 99, p.x.steps()], "height": p.z})
    crowded = points.map(lambda p: {**p, **{axis: p[axis].bits(5, 1) for axis in "xyz"}})
    graph = sg.Graph(
        alone=sg.voxelize(bright, pick(rng, 1.0, 1.5), keep=pick(rng, "first", "mean"), window=1),
        merged=sg.voxelize(
            tagged, 2.0, keep={"pair": "sum"}, first_by="intensity", window=pick(rng, 2, 3, 4)
        ),
        pillars=sg.voxelize(tagged, (1.0, 1.5, 6), keep={"pair": "max", "height": "min"}, window=2),
        full=MergeVoxels(crowded, {"intensity": "sum"}, None, 2, "crowded", most=5).output,
    )
    return Case(graph, awkward_frames(rng, chunk))
