"""A frame that is split on chip, and its results put back in order."""

import streamgrid as sg
from streamgrid.dataflow.operators.splitting import in_chunks, in_input_order, split_on_chip
from tests.conformance.case import Case, awkward_frames, seeds


@seeds(1)
def case_split_on_chip(rng):
    frame = sg.source(
        split="serial", chunk=12, chunks=1, bits=5, attributes={"intensity": sg.fixed(8)}
    )
    points = split_on_chip(frame, sg.Approximation(split="axis", chunk=4, chunks=3, bits=5))
    bright = points.filter(lambda p: p.intensity > 60).intensity
    dimmer = bright.map(lambda own, most: most - own, bright.reduce("max").broadcast())
    return Case(sg.Graph(dimmer=in_input_order(dimmer, points)), awkward_frames(rng, 4, most=11))


@seeds(1)
def case_regroup(rng):
    points = sg.source(split="serial", chunk=4, chunks=3, bits=5)
    joined = in_chunks(sg.sample(points, 2)["x", "y", "z"], 1)
    above = joined.z.map(lambda z, low: z - low, joined.z.reduce("min").broadcast())
    return Case(
        sg.Graph(highest=in_chunks(above, 3).reduce("max")), awkward_frames(rng, 4, most=11)
    )
