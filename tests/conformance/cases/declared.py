"""Declared stages: alone, at mixed rates, and between real operators."""

import numpy as np

import streamgrid as sg
from streamgrid import declared
from tests.conformance.case import Case, awkward_frames, pick, seeds


def random_declared_graph(rng, stages, points=24):
    """Bursts, windows, joins and idle stages. Every stream that nothing reads is an output."""

    def divisor(number, most):
        return int(rng.choice([n for n in range(1, most + 1) if number % n == 0]))

    def token():
        return {"bits": pick(rng, 3, 8, 16, 40)}

    streams = [
        declared.source(name, points=points, o_shape=[divisor(points, 3), 2], **token())
        for name in ("left", "right")
    ]
    unread = list(streams)
    for _ in range(stages):
        first = pick(rng, *streams[-4:])
        chunk = first.type.chunk
        inputs = [first, pick(rng, *(s for s in streams if s.type.chunk == chunk))]
        burst = pick(rng, first.type.lanes, divisor(chunk, 4))
        cycles = chunk // burst * (i_freq := pick(rng, 1, 1, 2))
        o_freq = pick(rng, i_freq, divisor(cycles, 4))
        kind = pick(rng, declared.stencil, declared.stencil, declared.reduction, declared.global_op)
        reach = 2 if kind is declared.global_op else pick(rng, 1, 6, 2 * chunk)
        made = kind(
            *(inputs := inputs[: pick(rng, 1, 2)]),
            i_shape=burst,
            i_freq=i_freq,
            o_shape=[pick(rng, burst, 1, 2), pick(rng, 1, 3)],
            o_freq=o_freq,
            stage=pick(rng, 1, 2, 9),
            window=rng.integers(0, reach, 2).tolist(),
            **token(),
        )
        streams.append(made)
        unread = [s for s in (*unread, made) if all(s is not i for i in inputs)]
    return sg.Graph(**{f"out{i}": stream for i, stream in enumerate(unread)})


@seeds(2)
def case_declared_stages(rng):
    frames = [np.zeros((points, 3)) for points in (0, 170, 5)]
    return Case(random_declared_graph(rng, 12), frames)


@seeds(1)
def case_declared_between_real_operators(rng):
    points = sg.source(chunk=8, bits=6).filter(lambda p: p.x.steps() > 9)
    found = declared.global_op(points, window=(1, 1), o_shape=[2, 3], o_freq=4, bits=7)
    smooth = declared.stencil(found, window=(5, 2), reuse=2, stage=3)
    total = found.map(lambda v: v.sum() - 200)
    return Case(
        sg.Graph(smooth=smooth, again=declared.reduction(total, o_freq=2), found=found, sum=total),
        awkward_frames(rng, 8),
    )


@seeds(1)
def case_declared_in_fixed_frames(rng):
    points = sg.source(chunk=6, chunks=4, bits=6)
    near = declared.stencil(points, window=(8, 3), reuse=2, o_freq=3)
    whole = declared.global_op(near, i_shape=2, window=(1, 2), o_shape=3)
    return Case(sg.Graph(whole=whole), awkward_frames(rng, 6, most=24))
