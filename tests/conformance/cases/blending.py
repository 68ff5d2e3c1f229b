import numpy as np

import streamgrid as sg
from streamgrid.dataflow.operators.blend_formats import ellipse_fields
from tests.conformance.case import Case, seeds
from tests.dataflow.operators.ellipses import ellipse_cloud, random_ellipses


def _any_bits(rng, fields, count):
    """Fields that fill their formats, with every order of magnitude, and that mean no ellipse."""
    numbers = {}
    for name, field in fields.items():
        raw = rng.integers(field.low, field.high + 1, (count, field.count or 1))
        raw >>= rng.integers(0, field.width, raw.shape) * rng.integers(0, 2, (count, 1))
        numbers[name] = (raw if field.count else raw[:, 0]) * 2.0**-field.unit.fraction
    return sg.PointCloud(np.zeros((count, 3)), attributes=numbers)


@seeds(1)
def case_blend(rng):
    width, height, chunk = 16, 32, 24
    fields = ellipse_fields(width, height)
    ellipses = sg.source(chunk=chunk, coordinates=False, attributes=fields)
    drawn = [
        ellipse_cloud(random_ellipses(rng, count, width, height, size), width, height)
        for count, size in ((150, 6), (0, 1), (1, 500), (3 * chunk, 0.7), (60, 4), (40, 9))
    ]
    frames = [*drawn, _any_bits(rng, fields, 200)]
    # The last two of the drawn frames run out of time.
    overtimes = dict(zip(map(id, frames), [2**32 - 1] * 4 + [0, 150, 10**6], strict=True))
    return Case(
        sg.Graph(pixels=sg.blend(ellipses, width, height, lanes=2, cycles=4)),
        frames,
        lambda frame: {"overtime": overtimes[id(frame)], "background": [len(frame.points), 0, 255]},
    )
