import streamgrid as sg
from streamgrid.dataflow.operators.hand_over import hand_over
from streamgrid.dataflow.operators.resident import resident
from streamgrid.dataflow.operators.thin import thin
from tests.conformance.case import Case, pick, seeds


def cloud(rng, count):
    """Some points on a lattice, for ties, and some at the box's faces, where windows leave it."""
    points = rng.uniform(0, 24, (count, 3))
    points[::3] = rng.integers(0, 6, points[::3].shape) * 4
    points[::7, rng.integers(3)] = 63.5
    return sg.PointCloud(points, attributes={"stores": rng.integers(0, 3, count) > 0})


def source(chunk, **settings):
    attributes = {"stores": sg.fixed(1)}
    grid = {"origin": (0, 0, 0), "resolution": 1, "bits": 6, "split": "serial"}
    return sg.source(chunk=chunk, attributes=attributes, **grid, **settings)


def replacing(frame):
    return {"replace": len(frame.points) == 40}


def case_resident(rng):
    """Seed 0 has frames of any length in short chunks, and seed 1 has fixed frames and 16 units."""
    is_open = rng.integers(2)
    points = source(2) if is_open else source(16, chunks=6)
    near = resident(
        points.filter(lambda p: p.stores == 1),
        points,
        k=3 if is_open else 5,
        cell=4,
        capacity=128,
        units=pick(rng, 1, 2) if is_open else 16,
    )
    frames = [cloud(rng, count) for count in (90, 0, 1, 70, 40, 33)]
    return Case(sg.Graph(near=near), frames, replacing)


def handing(chunk):
    sent, held = hand_over(thin(source(chunk), 4, capacity=64), 32, chunk=4)
    near = resident(held, held, k=2, cell=8, capacity=64, units=4)
    return sg.Graph(sent=sent), sg.Graph(near=near.distance2, stores=held.stores)


@seeds(1)
def case_thin_and_hand_over(rng):
    return Case(handing(8)[0], [cloud(rng, count) for count in (200, 0, 1, 8, 30)])


@seeds(1)
def case_replay(rng):
    """Frames that are too large, empty and short, some of them run twice."""
    first, second = handing(8)
    sent = sg.Backend().run(first, [cloud(rng, count) for count in (200, 0, 1, 4, 30)])
    return Case(second, [sent[i] for i in (0, 0, 1, 1, 2, 3, 3, 3, 4)])
