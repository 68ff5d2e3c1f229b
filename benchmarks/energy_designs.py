"""The designs of `energy_check.py`: a pipeline, its settings, and any target of cycles a point.

The formulas were corrected on `CORRECTED`. `HELD_OUT` was chosen with it, and only reports.
"""

from __future__ import annotations

import numpy as np

import streamgrid as sg


def points(chunk: int = 64, bits: int = 12, **settings: object) -> sg.Stream:
    return sg.source(chunk=chunk, bits=bits, **settings)


def in_order(chunk: int = 64, bits: int = 12, **settings: object) -> sg.Stream:
    return points(chunk, bits, split="serial", **settings)


def layer(inputs: sg.Stream, shape: tuple[int, int], **settings: object) -> sg.Stream:
    random = np.random.default_rng(0)
    weights, bias = random.integers(-128, 128, shape), random.integers(-999, 999, shape[0])
    scaling = {"multiplier": random.integers(2**14, 2**16, shape[0]), "shift": [23] * shape[0]}
    return sg.dense(inputs, weights=weights, bias=bias, relu=True, **scaling, **settings)


def copy() -> sg.Graph:
    return sg.Graph(out=in_order(bits=16))


def sums() -> sg.Graph:
    def mixed(p: sg.Record) -> dict[str, sg.Value]:
        x, y, z = p.xyz.steps()
        return {"far": abs(x - y) + abs(y - z) + z, "top": sg.where(x < y, z, sg.maximum(x, z))}

    return sg.Graph(out=points(bits=16).map(mixed))


def centred() -> sg.Graph:
    given = in_order(256, 14, lanes=2)
    lowest = given.reduce("min").broadcast()
    return sg.Graph(out=given.map(lambda p, low: p.xyz - low.xyz, lowest), z=given.z.reduce("sum"))


def lengths() -> sg.Graph:
    return sg.Graph(out=points().map(lambda p: sg.sqrt(p.xyz.steps().dot(p.xyz.steps()), 0)))


def ratio() -> sg.Graph:
    return sg.Graph(out=in_order().map(lambda p: (p.x.steps() * p.y.steps()).divide(p.z.steps())))


def weighted() -> sg.Graph:
    weights = np.random.default_rng(0).integers(-99, 99, (3, 3))
    return sg.Graph(out=points(bits=11).map(lambda p: [p.xyz.steps().dot(w) for w in weights]))


def crossed() -> sg.Graph:
    def cross(p: sg.Record) -> list[sg.Value]:
        x, y, z = p.xyz.steps()
        return [(x - y) * z, (y - z) * x, (z - x) * y]

    return sg.Graph(out=in_order(bits=14).map(cross))


def blur() -> sg.Graph:
    return sg.Graph(out=in_order(bits=10).z.steps().stencil(lambda w: w.sum(), (3, 3), width=64))


def ordered() -> sg.Graph:
    return sg.Graph(out=sg.sort(points(32, 11), "z", window=3))


def highest() -> sg.Graph:
    return sg.Graph(out=in_order(bits=13).top_k(4, "z", 16))


def running() -> sg.Graph:
    given = in_order(bits=15)
    rising = given.filter(lambda p: p.z.steps() > p.x.steps() >> 3).compact(16)
    return sg.Graph(top=sg.scan(given.z.steps(), sg.maximum, 0), rising=rising)


def by_key() -> sg.Graph:
    given = points(128, 10)
    keys = given.y.steps() >> 5
    return sg.Graph(out=sg.look_up(sg.reduce_by(given.z, keys, "min"), keys))


def sampled() -> sg.Graph:
    given = points(32, 10)
    return sg.Graph(out=sg.gather(sg.sample(given, 4, units=2).index, given))


def dense() -> sg.Graph:
    given = points(16, 8).map(lambda p: p.xyz.steps() - 128)
    return sg.Graph(out=layer(given, (8, 3), multipliers=6))


def moved() -> sg.Graph:
    """A rotation about z, a crop, and a compact output."""
    cos, sin = (
        sg.parameter(name, sg.fixed(10, 8, signed=True), default=value)
        for name, value in (("cos", 0.8), ("sin", 0.6))
    )

    def turned(p: sg.Record) -> dict[str, sg.Value]:
        x, y, z = p.xyz.steps()
        return {"u": (x * cos - y * sin).floor(), "v": (x * sin + y * cos).floor(), "w": z}

    return sg.Graph(out=in_order(128, 13).map(turned).filter(lambda p: p.u > 0).compact())


def edges() -> sg.Graph:
    """The sharpest points of each run of a scan line, as LOAM picks them."""
    given = in_order(96, 11)
    bend = given.stencil(lambda w: sum(abs(w[a].steps().dot([1, 1, -4, 1, 1])) for a in "xyz"), 5)
    return sg.Graph(out=given.top_k(2, bend, 24))


def heights() -> sg.Graph:
    """Each point's height below the top of its cell, and the cells' counts."""
    given = points(256, 13)
    cells = given.map(lambda p: (p.x.steps() >> 10) * 8 + (p.y.steps() >> 10))
    tops = sg.look_up(sg.reduce_by(given.z, cells, "max"), cells)
    return sg.Graph(below=tops.z - given.z, counts=sg.reduce_by(given, cells, "count"))


def by_range() -> sg.Graph:
    given = in_order(128, 9)
    return sg.Graph(out=sg.sort(given, lambda p: p.xyz.steps().dot(p.xyz.steps()), window=1))


def abstraction() -> sg.Graph:
    """A set abstraction of PointNet++."""
    given = points(16, 7, leaf=2, deadline=None, window=1)
    near = sg.knn(sg.sample(given, 4)["x", "y", "z"], given, k=4, units=1)
    grouped = sg.gather(near.index, given).map(lambda p: p.xyz.steps() - 64)
    return sg.Graph(out=layer(grouped, (4, 3), multipliers=3).reduce("max", 4))


def directions() -> sg.Graph:
    return sg.Graph(out=in_order(48, 10).map(lambda p: sg.atan2(p.y.steps(), p.x.steps())))


def tiles(chunk: int, leaf: int, deadline: int | None, k: int, bits: int, units: int) -> dict:
    return {
        "chunk": chunk,
        "leaf": leaf,
        "deadline": deadline,
        "k": k,
        "bits": bits,
        "units": units,
    }


def trees(chunk: int, deadline: int, k: int, bits: int) -> dict:
    shared = {"engine": "kdtree", "group": 2, "banks": 2, "units": 2}
    return dict(chunk=chunk, deadline=deadline, k=k, bits=bits, **shared)


CORRECTED = {
    "copy": (copy, {}, None),
    "sums": (sums, {}, None),
    "centred": (centred, {}, None),
    "lengths": (lengths, {}, None),
    "lengths-slow": (lengths, {}, 8),
    "ratio": (ratio, {}, None),
    "weighted": (weighted, {}, None),
    "crossed": (crossed, {}, None),
    "blur": (blur, {}, None),
    "ordered": (ordered, {}, None),
    "highest": (highest, {}, None),
    "running": (running, {}, None),
    "by-key": (by_key, {}, None),
    "sampled": (sampled, {}, None),
    "dense": (dense, {}, None),
    "voxelize": ("voxelize", {"chunk": 16, "bits": 12}, None),
    "knn": ("knn", tiles(64, 4, 16, 4, 12, 4), None),
    "knn-exact": ("knn", tiles(8, 2, None, 2, 10, 2), None),
    "knn-kdtree": ("knn", trees(16, 8, 2, 10), None),
}
HELD_OUT = {
    "denoise": ("denoise", tiles(32, 4, 24, 3, 11, 2), None),
    "range": ("range", tiles(32, 2, 12, 3, 13, 2), None),
    "range-kdtree": ("range", trees(32, 12, 3, 9), None),
    "voxelize-64": ("voxelize", {"chunk": 64, "window": 1, "bits": 14}, None),
    "ground": ("ground", {"chunk": 32}, None),
    "abstraction": (abstraction, {}, None),
    "moved": (moved, {}, None),
    "moved-slow": (moved, {}, 4),
    "edges": (edges, {}, None),
    "heights": (heights, {}, None),
    "by-range": (by_range, {}, None),
    "directions": (directions, {}, None),
}
