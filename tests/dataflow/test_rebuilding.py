"""A graph whose searches are swapped is the graph that was written with those searches."""

from dataclasses import replace

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.rebuilding import with_searches

POINTS = np.random.default_rng(0).random((150, 3))


def written(**search):
    """Every kind of reader of a search, another search among them."""
    points = sg.source(chunk=64, split="axis", resolution=0.001)
    found = sg.knn(points, k=4, units=16, **search)
    spread = found.distance2.mean()
    dense = points.filter(lambda _, own: own < 0.05, spread)
    near = sg.range_search(dense, points, radius=0.2, k=3, units=16, **search)
    return sg.Graph(
        best=points.top_k(2, spread, 32),
        ranked=sg.sort(found.index, points.x),
        blended=sg.interpolate(found, points.z),
        highest=sg.gather(near.index, points).reduce("max", 3),
        widest=spread.stencil(lambda window: window.max(), 3),
        voxels=sg.voxelize(dense, 0.25),
    )


def stages(graph):
    return [
        (
            s.name,
            s.operator.kind,
            s.producers,
            s.origin_multiple,
            [f.bits for f in s.fields.values()],
        )
        for s in graph.stages.values()
    ]


def swapped(graph, **settings):
    return with_searches(
        graph, lambda s: replace(s, approximation=replace(s.approximation, **settings))
    )


@pytest.mark.parametrize("changes", [{}, {"window": 1}, {"engine": "kdtree"}], ids=str)
def test_it_has_the_stages_of_the_graph_written_so(changes):
    hurried, exact = written(deadline=32), written(deadline=None, **changes)
    before = stages(hurried)
    assert stages(swapped(hurried, deadline=None, **changes)) == stages(exact) != before
    assert stages(hurried) == before


def test_it_gives_the_outputs_of_the_graph_written_so():
    graphs = (
        written(deadline=16),
        swapped(written(deadline=16), deadline=None),
        written(deadline=None),
    )
    hurried, rebuilt, exact = (
        sg.host.quick_backend(sg.Pipeline()).run(g, [POINTS])[0] for g in graphs
    )
    np.testing.assert_equal(dict(rebuilt), dict(exact))
    assert not np.array_equal(hurried["ranked"], exact["ranked"])
