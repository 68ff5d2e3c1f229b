"""Sampling, gathering, interpolation and dense layers."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick, seeds

INTENSITY = {"intensity": sg.fixed(8)}


def random_layer(rng, outputs, inputs, shift=None, weight_bits=8):
    """`dense`'s arguments; with a `shift`, it is about the one given."""
    layer = {
        "weights": rng.integers(
            -(2 ** (weight_bits - 1)), 2 ** (weight_bits - 1), (outputs, inputs)
        ),
        "weight_bits": weight_bits,
        "bias": rng.integers(-3000, 3000, outputs),
    }
    if shift is not None:
        layer["multiplier"] = rng.integers(0, 2**16, outputs)
        layer["shift"] = shift + rng.integers(-1, 2, outputs)
    return layer


def case_sample(rng):
    chunk = pick(rng, 6, 12)
    points = sg.source(
        chunk=chunk, bits=pick(rng, 5, 16), lanes=pick(rng, 1, 2), attributes=INTENSITY
    )
    picks = sg.sample(points.filter(lambda p: p.intensity > 40), 4, units=pick(rng, 2, 3))
    graph = sg.Graph(
        picks=picks,
        again=sg.sample(picks, pick(rng, 1, 2), units=4),
        every=sg.sample(points["x", "y", "z"], chunk).index,
        fetched=sg.gather(picks.index, points).intensity,
    )
    return Case(graph, awkward_frames(rng, chunk))


def _searchable(rng):
    """Points that are their own leaves, which keeps the search small, and frames for them."""
    chunks = pick(rng, None, 3)
    points = sg.source(chunk=3, chunks=chunks, leaf=3, deadline=None, bits=5, attributes=INTENSITY)
    return points, awkward_frames(rng, 3, most=chunks and 3 * chunks)


def case_gather(rng):
    points, frames = _searchable(rng)
    index = sg.knn(points, k=pick(rng, 2, 4), window=pick(rng, 3, (0, 1))).index
    bright = points.filter(lambda p: p.intensity > 40)
    graph = sg.Graph(neighbours=sg.gather(index, bright), second_hop=sg.gather(index, index))
    return Case(graph, frames)


@seeds(1)
def case_interpolate(rng):
    points, frames = _searchable(rng)
    bright = points.filter(lambda p: p.intensity > 100)
    values = bright.map(lambda p: {"x": p.x, "both": [p.intensity - 200, p.intensity]})
    return Case(sg.Graph(blended=sg.interpolate(sg.knn(points, k=3), values)), frames)


def case_dense(rng):
    points = sg.source(chunk=4, bits=8, lanes=pick(rng, 1, 2), attributes=INTENSITY)
    offsets = points.map(lambda p: p.xyz.steps() - 128)
    hidden = sg.dense(
        [offsets, points.intensity],
        **random_layer(rng, 19, 4, shift=22),
        relu=True,
        multipliers=pick(rng, 3, 12, 76),
        reuse=2,
        load=pick(rng, False, True),
    )
    signed = sg.dense(
        [hidden, hidden.reduce("max").broadcast()],
        **random_layer(rng, 5, 38, shift=20, weight_bits=pick(rng, 3, 5)),
        leak=rng.integers(0, 2**14, 5),
        bits=pick(rng, 6, 8),
        multipliers=pick(rng, 7, 19, 80),
        rows=pick(rng, 2, 3),
        reuse=4,
    )
    raw = sg.dense(
        signed,
        **random_layer(rng, 3, 5, weight_bits=2),
        relu=pick(rng, False, True),
        multipliers=1,
        load=True,
    )
    return Case(sg.Graph(signed=signed, raw=raw), awkward_frames(rng, 4))


@seeds(1)
def case_dense_on_a_shuffled_stream(rng):
    found = sg.knn(sg.source(chunk=4, leaf=2, deadline=None, bits=4), k=2)
    scores = sg.dense(found.distance2, **random_layer(rng, 1, 2, shift=26), multipliers=1, reuse=2)
    return Case(sg.Graph(scores=scores), awkward_frames(rng, 4))
