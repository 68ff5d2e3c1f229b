"""Tables and the functions of traced values."""

import numpy as np

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, seeds


@seeds(1)
def case_tables(rng):
    source = sg.source(
        chunk=8, bits=10, lanes=2, resolution=0.02, attributes={"intensity": sg.fixed(8)}
    )
    rows = sg.table("rows", rng.normal(size=(5, 3)), sg.fixed(30, 20, signed=True))
    offsets = sg.table("offsets", rng.uniform(0, 2, 64), sg.fixed(10, 2), unit="length")
    rom = sg.Vector(rng.integers(-99, 99, (256, 2)))

    def looked_up(p):
        i = p.intensity
        return {
            "row": rows[i % 5],
            "moved": p.x + offsets[i >> 2] - offsets[i & 7] + offsets[3],
            "preset": rom[i],
            "chosen": p.xyz.steps()[i % 3],
        }

    again = offsets[source.intensity // 4]
    return Case(sg.Graph(values=source.map(looked_up), again=again), awkward_frames(rng, 8))


@seeds(1)
def case_functions(rng):
    attributes = {"word": sg.fixed(32), "a": sg.fixed(12, 6, signed=True)}
    source = sg.source(chunk=8, bits=8, attributes=attributes)

    def functions(p):
        across = p.x - p.y
        return {
            "root": sg.sqrt(across * abs(p.z - p.y)),
            "roots": [sg.sqrt(p.word, 0), sg.sqrt(p.word & 1, 0), sg.rsqrt(p.a, 5)],
            "turn": [sg.sin(p.a), sg.cos(p.a), sg.sin(p.word / 2**20, 9, turns=True)],
            "angle": sg.atan2(across, p.z - p.x, 10),
            "exp": sg.exp(p.a / 4, 12),
            "divided": [*divmod(p.a, across.steps()), p.word % 1000, p.a // 3],
            "float": sg.from_float32(p.word, 8, 14),
            "fits": sg.float32_fits(p.word, 8, 14),
            "rounded": p.a.round(2),
        }

    def frame(points):
        floats = np.float32(rng.normal(size=len(points)) * 2.0 ** rng.integers(-9, 7, len(points)))
        a = rng.integers(-(2**11), 2**11, len(points)) / 64
        return sg.PointCloud(points, attributes={"word": floats.view(np.uint32), "a": a})

    frames = [frame(each.points) for each in awkward_frames(rng, 8, most=400)]
    return Case(sg.Graph(values=source.map(functions)), frames)


@seeds(1)
def case_folded_maps(rng):
    """A search's lists come in bursts, and the points themselves at a steady, slow pace."""
    points = sg.source(chunk=8, bits=12, leaf=4, deadline=None, window=3)
    scale = sg.parameter("scale", sg.fixed(20, 16), default=3.3)
    rom = sg.Vector(rng.integers(-99, 99, 16))

    def weighed(lists):
        near = lists.distance2.steps()
        return {"share": (near[0] * near[1]).divide(near[1]), "root": sg.sqrt(near[1] * scale)}

    def scaled(p, low):
        away = ((p.xyz - low.xyz) * scale).floor(4)
        return {"far": away.dot(away), "looked": rom[p.x.steps() & 15] * p.y.steps(), "z": p.z}

    lists = sg.knn(points, k=2, units=4).map(weighed)
    steady = points.map(scaled, points.reduce("min").broadcast())
    return Case(sg.Graph(lists=lists, steady=steady), awkward_frames(rng, 8))
