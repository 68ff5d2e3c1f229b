"""Scans, keyed reductions and look-ups, on both kinds of frame and on shuffled, filtered input."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick, seeds

ATTRIBUTES = {"intensity": sg.fixed(8)}


@seeds(1)
def case_scans_and_tables_at_a_token_a_cycle(rng):
    points = sg.source(chunk=8, bits=6, attributes=ATTRIBUTES)
    bright = points.filter(lambda p: p.intensity > 60)
    thirds, eighths = bright.intensity % 3, points.intensity >> 5
    lowest = sg.reduce_by(bright.map(lambda p: {"z": p.z, "v": p.xyz.steps() - 9}), thirds, "min")
    graph = sg.Graph(
        sums=sg.scan(bright.intensity, lambda total, v: total + (v - 100), 0, 4),
        tops=sg.scan(bright.z, sg.maximum, lambda z: z, "frame"),
        counts=sg.reduce_by(bright, eighths, "count", "frame"),
        totals=sg.reduce_by(points.x, eighths, "sum"),
        seen=sg.reduce_by(points.intensity, eighths, "max", "frame").key,
        lowest=sg.look_up(lowest, points.intensity % 3),
    )
    return Case(graph, awkward_frames(rng, 8))


def case_a_scan_of_tables(rng):
    chunks, over = pick(rng, (None, 2), (2, "frame"))
    points = sg.source(chunk=8, chunks=chunks, bits=6, lanes=2, attributes=ATTRIBUTES)
    gain = sg.parameter("gain", sg.fixed(4, 4))
    shuffled = sg.knn(points, k=4, leaf=2, deadline=4).map(lambda _, p: p, points)
    keys = shuffled.intensity % 5

    def smoothed(state, entry):
        mean = (state.mean + (entry.intensity - state.mean) * gain).floor().clip(0, 255)
        return {"mean": mean, "last": [entry.key, state.last[0]]}

    table = sg.reduce_by(shuffled.intensity, keys, "max", over)
    walked = sg.scan(table, smoothed, {"mean": 16 * gain.floor(0), "last": [0, 1]}, 5)
    graph = sg.Graph(found=sg.look_up(walked, keys))
    frames = awkward_frames(rng, 8, most=16 if chunks else None)
    return Case(graph, frames, lambda frame: {"gain": len(frame.points) % 15 / 16})
