import numpy as np

import streamgrid as sg
from streamgrid.cloud.lidar.turns import Recording
from tests.cloud.lidar import toys
from tests.conformance.case import Case, awkward_frames, pick, seeds

ATTRIBUTES = {"intensity": sg.fixed(16), "ring": sg.fixed(8), "column": sg.fixed(12)}


def turns(lidar, rng, count=4):
    datagrams = toys.damaged(toys.noisy_datagrams(lidar, rng, count + 2), rng, 0.2)
    # An outage of more than a turn.
    third = len(datagrams) // (count + 2)
    return Recording(lidar, datagrams[: 2 * third - 2] + datagrams[3 * third + 1 :])[:]


@seeds(1)
def case_ouster_packets(rng):
    """Dual returns and a stagger, compacted, and a search that is folded for a small part."""
    frames = turns(toys.toy_ouster("RNG19_DUAL", blocks=2), rng)
    points = sg.source(lidar=frames[0].lidar, chunk=64, attributes=ATTRIBUTES)
    found = sg.knn(points, k=4, engine="image", deadline=20, units=3, with_points=True)
    return Case(sg.Graph(near=points.filter(lambda p: p.z > -1).compact(), found=found), frames)


@seeds(1)
def case_velodyne_packets(rng):
    """Two firings in a block and paired blocks, and a search that proves lists exact."""
    frames = turns(toys.toy_velodyne("VLP-16:dual"), rng, 3)
    points = sg.source(lidar=frames[0].lidar)
    found = sg.range_search(points, radius=0.5, k=6, engine="image", deadline=55, with_exact=True)
    return Case(sg.Graph(points=points, found=found), frames)


@seeds(2)
def case_compact_floats(rng):
    """Rows of floats, a held parameter that changes once, and compact outputs at full rate."""
    points = sg.source(
        chunk=8,
        lanes=pick(rng, 1, 2),
        floats=["x", "y", None, "z", "intensity"],
        attributes={"intensity": sg.fixed(8)},
        origin=(-6, -7, -8),
        resolution=0.01,
        hold_parameters=True,
    )
    least = sg.parameter("least", sg.fixed(8))
    bright = points.filter(lambda p: p.intensity >= least)
    nearest = sg.knn(points, k=2, leaf=4, deadline=8).distance2 if rng.integers(2) else bright.x
    frames = [frame.astype(np.float32) for frame in awkward_frames(rng, 8)]
    graph = sg.Graph(bright=bright.compact(), other=nearest.compact())
    return Case(graph, frames, lambda frame: {"least": 100 if frame is frames[0] else 0})
