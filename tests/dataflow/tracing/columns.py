"""Runs a traced function on columns of raw integers, with the kernels alone."""

import numpy as np

import streamgrid as sg


def over_range(format, rng, count=20_000):
    """Every raw value if there are few; else the ends, and numbers of every size."""
    if format.high - format.low < count:
        return np.arange(format.low, format.high + 1)
    even = rng.integers(format.low, format.high + 1, count)
    small = even >> rng.integers(0, format.width, count)
    return np.r_[format.low, format.high, 0, 1, even, small]


def real(raw, format):
    return raw / 2.0**format.unit.fraction


def computed(function, parameters=None, **columns):
    """`columns` are `name=(format, raw)`. The result must lie in the range that it declares."""
    formats = {name: format for name, (format, _) in columns.items()}
    values = {
        n: real(raw, f) if f.unit.fraction else np.array(raw) for n, (f, raw) in columns.items()
    }
    source = sg.source(chunk=64, split="serial", resolution=0.5, attributes=formats)
    graph = sg.Graph(out=source.map(lambda p: function(*(p[name] for name in formats))))
    cloud = sg.PointCloud(np.zeros((len(next(iter(values.values()))), 3)), attributes=values)
    got = sg.Backend().run(graph, [cloud], parameters)[0]["out"]
    field = graph.outputs[0].fields["value"]
    raw = got * 2.0**field.unit.fraction / 0.5**field.unit.power
    assert float(field.low) <= raw.min() <= raw.max() <= float(field.high)
    return got
