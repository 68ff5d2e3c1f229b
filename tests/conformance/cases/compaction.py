"""Compaction inside a graph, on both kinds of frame, with and without overflow."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, seeds

INTENSITY = {"intensity": sg.fixed(8)}


@seeds(1)
def case_compact_chunks_and_groups(rng):
    points = sg.source(chunk=8, bits=6, attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 100)
    graph = sg.Graph(
        few=bright.compact(3).map(lambda p: p.x - p.y),
        all=bright.z.compact(8),
        first=bright.intensity.compact(1, 2).compact(),
        bare=bright.compact(pixels=False),
        any=bright.compact(3, 4).map(lambda p: 1),
    )
    return Case(graph, awkward_frames(rng, 8))


@seeds(1)
def case_compact_a_fixed_frame(rng):
    points = sg.source(chunk=4, chunks=3, bits=6, lanes=2, attributes=INTENSITY)
    bright = points.filter(lambda p: p.intensity > 100)
    ordered = sg.sort(bright, "x", window=1)
    graph = sg.Graph(frame=bright.compact(5, "frame"), chunks=ordered.compact(2))
    return Case(graph, awkward_frames(rng, 4, most=12))
