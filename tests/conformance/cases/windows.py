"""Stencils, reductions over frames of any length, top-k, and search in a grid."""

import numpy as np

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick, seeds, with_intensity

INTENSITY = {"intensity": sg.fixed(8)}


def case_line_stencils(rng):
    chunk, lanes = pick(rng, 4, 6), pick(rng, 1, 2)
    points = sg.source(chunk=chunk, lanes=lanes, bits=6, split="serial", attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 40)
    graph = sg.Graph(
        bend=bright.stencil(lambda w: w.x[0] - w.x[1] + w.intensity[2] * w.z[1], 3),
        longer_than_a_chunk=bright.intensity.stencil(lambda w: w.sum(), 14, border="zero"),
        inside=points.y.stencil(lambda w: w.max(), pick(rng, 2, 5), border="invalid"),
    )
    return Case(graph, awkward_frames(rng, chunk) * 2)


@seeds(3)
def case_row_stencils(rng):
    chunk, chunks, width = pick(rng, (4, None, 10), (12, None, 5), (6, 5, 6), (8, None, 8))
    points = sg.source(
        chunk=chunk, chunks=chunks, lanes=pick(rng, 1, 2), bits=4, attributes=INTENSITY
    )
    size = pick(rng, (3, 3), (2, 4), (5, 1))
    weights = rng.integers(-3, 4, size).tolist()
    blurred = points.intensity.stencil(lambda w: w.dot(weights), size, width=width)
    bursts = points.intensity.top_k(2)
    graph = sg.Graph(
        sharpened=points.intensity - blurred,
        after_bursts=bursts.stencil(lambda w: w.min(), (3, 2), width=2, border="zero"),
    )
    return Case(graph, awkward_frames(rng, chunk, most=chunk * (chunks or 12)) * 2)


def case_frames_of_any_length(rng):
    chunk, lanes = pick(rng, (6, 3), (4, 1), (4, 4))
    points = sg.source(chunk=chunk, lanes=lanes, bits=6, attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 100)
    graph = sg.Graph(
        centre=bright.z.reduce("mean", "frame", longest=7 * chunk),
        total=bright.reduce("sum", "frame"),
        span=bright.x.reduce("max", "frame") - points.x.reduce("min", "frame"),
        best=bright.top_k(pick(rng, 3, 7), "x", "frame", largest=pick(rng, True, False)),
    )
    return Case(graph, awkward_frames(rng, chunk))


@seeds(1)
def case_top_k(rng):
    chunk, chunks = pick(rng, (8, 3), (12, 2))
    points = sg.source(
        chunk=chunk, chunks=chunks, lanes=pick(rng, 1, 2), bits=4, attributes=INTENSITY
    )
    bright = points.filter(lambda p: p.intensity > 100)
    graph = sg.Graph(
        group=bright.top_k(pick(rng, 1, 4), lambda p: p.x - p.y, 4),
        chunk=points.top_k(3, bright.z, largest=False),
        frame=bright.intensity.top_k(5, over="frame"),
    )
    return Case(graph, awkward_frames(rng, chunk, most=chunk * chunks))


@seeds(1)
def case_grid_search(rng):
    points = sg.source(
        split="grid", grid=(3, 3, 1), window=(2, 2), chunk=8, leaf=2, deadline=6, bits=6
    )
    clouds = [rng.uniform(size=(30, 3)), np.empty((0, 3)), np.ones((5, 3))]
    return Case(sg.Graph(near=sg.knn(points, k=2).index), [with_intensity(rng, c) for c in clouds])
