"""Searches among features, and for the first points in a ball."""

import streamgrid as sg
from streamgrid.dataflow.operators.window_search import first_in_ball, nearest_features
from tests.conformance.case import Case, awkward_frames, pick


def case_window_search(rng):
    chunks, window = pick(rng, (None, 3), (3, 2))
    chosen = sg.Approximation(
        split="serial", chunk=4, chunks=chunks, window=window, leaf=2, bits=6, resolution=0.25
    )
    points = sg.source("points", chosen, attributes={"intensity": sg.fixed(8)})
    bright = points.filter(lambda p: p.intensity > 30)
    features = bright.map(lambda p: [*(p.xyz.steps() - 9), p.intensity >> 5, -(p.intensity >> 6)])
    centers, xyz = sg.sample(points["x", "y", "z"], 1)["x", "y", "z"], points["x", "y", "z"]
    graph = sg.Graph(
        nearest=nearest_features(features, pick(rng, 3, 14), chosen, "nearest"),
        ranked=first_in_ball(centers, bright, 2.0, 3, "intensity", chosen, "ranked"),
        in_turn=first_in_ball(xyz, xyz, 1.5, 2, None, chosen, "in_turn"),
    )
    return Case(graph, awkward_frames(rng, 4, most=chunks and 4 * chunks))
