"""Maps, filters, reductions, lanes, several sources and both kinds of frame."""

import streamgrid as sg
from tests.conformance.case import Case, awkward_frames, pick


def case_arithmetic(rng):
    lanes, attributes = pick(rng, 1, 2), {"intensity": sg.fixed(8)}
    points = sg.source(chunk=8, bits=pick(rng, 6, 10), lanes=lanes, attributes=attributes)
    gain = sg.parameter("gain", sg.fixed(8, 4, signed=True))

    def everything(p):
        x, y, z = (value.steps() for value in p.xyz)
        return {
            "product": (x - y) * gain - 3,
            "quotient": (x - y) / (z - p.intensity),
            "bits": ((x - y) ^ z) & (p.intensity | 5),
            "low": (y - z).bits(1, 3),
            "shifted": ((x - z) >> 2) + (y << 1),
            "vector": abs(p.xyz.steps() - z),
            "chosen": sg.where(x == y, -x, sg.minimum(x, z).clip(3, 40)),
            "constant": 7,
        }

    bright = points.filter(lambda p: p.intensity > 30)
    graph = sg.Graph(values=bright.map(everything), carried=points.intensity)
    return Case(graph, awkward_frames(rng, 8), lambda frame: {"gain": len(frame.points) % 7 - 3.25})


def case_frame_mean_and_broadcast(rng):
    chunk, chunks = pick(rng, 4, 12), pick(rng, 2, 3)
    points = sg.source(chunk=chunk, chunks=chunks, bits=8, lanes=pick(rng, 2, 4))
    centre = points.reduce("mean", "frame").map(lambda c: c.xyz.floor())
    centred = points.map(lambda p, c: p.xyz - c.xyz, centre.broadcast())
    graph = sg.Graph(centred=centred, top=points.z.reduce("max"), sums=centred.reduce("sum", 2))
    return Case(graph, awkward_frames(rng, chunk, most=chunk * chunks))


def case_two_sources_and_gears(rng):
    slow = sg.source("slow", chunk=12, bits=8, lanes=pick(rng, 1, 3), split="serial")
    fast = sg.source("fast", chunk=12, bits=8, lanes=pick(rng, 2, 4), split="serial")
    lowest = slow.z.reduce("min")
    height = slow.z.map(lambda z, floor: z - floor, lowest.broadcast(), lanes=pick(rng, 2, 6))
    graph = sg.Graph(raised=fast.z + height, x=fast.x)
    frames = awkward_frames(rng, 12)
    return Case(graph, [{"slow": a, "fast": b} for a, b in zip(frames, frames[::-1], strict=True)])


def case_shared_delay_line(rng):
    points = sg.source(chunk=pick(rng, 6, 16), bits=8)
    pacer = sg.source("pacer", chunk=points.type.chunk * pick(rng, 1, 2, 3), bits=8)
    x = points.x.map(lambda x: x.steps())
    short = x / 3 + x
    long = short.map(lambda s, x: s.divide(x + 1), x)
    graph = sg.Graph(all=long.map(lambda a, b, c: a + b * c, x, short), pace=pacer.x)
    return Case(graph, awkward_frames(rng, 8))
