"""A join pairs tokens that stand for the same points, or is refused by name."""

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring

import streamgrid as sg
from streamgrid.driver.description import describe_ports
from streamgrid.extend import block

HEIGHTS = np.array([3, 0, 2, 1, 7, 5, 4, 6])
CLOUD = sg.PointCloud(np.c_[-HEIGHTS, np.arange(8.0), HEIGHTS], attributes={"v": 10 * HEIGHTS})


def points(**settings):
    given = {"split": "serial", "chunk": 4, "resolution": 0.5, "leaf": 1, "deadline": None}
    return sg.source(attributes={"v": sg.fixed(8)}, **given | settings)


def values(stream):
    return sg.Backend().run(sg.Graph(out=stream), [CLOUD])[0]["out"].tolist()


class Difference(wiring.Component):
    in_v: wiring.In(8)
    in1_v: wiring.In(8)
    out_v: wiring.Out(8)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.out_v.eq(self.in_v - self.in1_v)
        return m


JOINS = {
    "map": lambda a, b: a.map(lambda p, q: p.v - q.v, b, name="joint"),
    "filter": lambda a, b: a.filter(lambda p, q: p.v > q.v, b, name="joint"),
    "top_k": lambda a, b: a.top_k(1, b.v, name="joint"),
    "sort": lambda a, b: sg.sort(a, b.v, window=1, name="joint"),
    "dense": lambda a, b: sg.dense([a.v, b.v], [[1, -1]], name="joint"),
    "block": lambda a, b: block(
        Difference(), a, b, outputs={"v": sg.fixed(8)}, latency=0, name="joint"
    ),
}
UNRELATED = {
    "sorted": lambda p: (p, sg.sort(p, "v", window=1)),
    "voxels": lambda p: (sg.voxelize(p, 2.0, window=1), p),
    "samples": lambda p: (sg.sample(p, 2), p.top_k(2, "v")),
    "other keys": lambda p: (sg.sort(p, "x"), sg.sort(p, "y")),
    "other voxels": lambda p: (sg.voxelize(p, 1.0), sg.voxelize(p, 2.0)),
    "groups and picks": lambda p: (p.reduce("max", 2), p.top_k(2, "v")),
    "chunks of a wider sort": lambda p: (p.reduce("max"), sg.sort(p, "v", window=3).reduce("max")),
}


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("pair", UNRELATED)
def test_unrelated_tokens_are_refused(pair, join):
    with pytest.raises(sg.GraphError, match=r"stage 'joint.*stand for other points"):
        JOINS[join](*UNRELATED[pair](points()))


@pytest.mark.parametrize("join", [*JOINS.values(), lambda a, b: sg.knn(a, b, k=1, name="joint")])
def test_a_result_of_the_frame_stays_one_through_later_stages(join):
    given = points()
    late = sg.sample(sg.sort(given.top_k(4, "v", "frame"), "x"), 4).reduce("max", 1)
    with pytest.raises(sg.GraphError, match=r"stage 'joint.*Set chunks=N"):
        join(given, late[given.names])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda p: p.v.top_k(2) - p.v.top_k(2, largest=False), [30, 10, 30, 10]),
        (lambda p: p.top_k(1, "v").v - p.v.reduce("min"), [30, 30]),
        (lambda p: p.v.top_k(2, p.x) + (p.v * 2).top_k(2, p.x), [0, 30, 120, 150]),
        (
            lambda p: sg.sort(p.v, "v", window=1) - p.v.reduce("min").broadcast(),
            [0, 10, 20, 30] * 2,
        ),
        (lambda p: p.v.top_k(2, over="frame").reduce("sum", 2) - p.v.reduce("max", "frame"), [60]),
        (
            lambda p: (
                sg.voxelize(p, 99.0, keep="sum", window=1).v - sg.voxelize(p, 99.0, window=1).v
            ),
            [30, 0, 150],
        ),
    ],
)
def test_tokens_that_belong_together_join(build, expected):
    assert values(build(points())) == expected


def test_two_gathers_of_one_search_join():
    given = points()
    index = sg.knn(given, k=2).index
    apart = sg.gather(index, given.v * 2) - sg.gather(index, given.v)
    assert values(apart) == values(sg.gather(index, given.v))


def test_an_index_is_not_summed_or_taken_from_its_chunk():
    found = sg.knn(points(), k=1)
    assert found.reduce("mean").names == ("distance2",)
    for how, over in [("sum", "chunk"), ("min", "frame")]:
        with pytest.raises(sg.GraphError, match=f"stage '{how}': a neighbour index"):
            found.index.reduce(how, over)


def test_a_search_of_plain_numbers_has_a_plain_radius():
    line = points().map(lambda p: {"x": p.v, "y": 0, "z": 0})
    found = sg.range_search(line, radius=10, k=3)
    assert values(found.distance2)[:2] == [[0, 100, 100], [0, 100, np.inf]]
    with pytest.raises(sg.GraphError, match="the radius is a length"):
        sg.range_search(line, radius=sg.parameter("reach", unit="length"))


def test_building_voxels_leaves_their_source_as_it_was():
    def multiple(stream):
        return describe_ports(sg.Graph(out=stream), "top")["inputs"][0]["origin_steps_multiple_of"]

    given = points(align=2)
    assert [multiple(s) for s in (sg.voxelize(given, 1.5), sg.voxelize(given, 2.5), given)] == [
        6,
        10,
        2,
    ]


def test_an_index_into_voxels_names_rows_of_their_output():
    voxels = sg.voxelize(points(), 4.0, window=1)
    graph = sg.Graph(voxels=voxels, itself=sg.knn(voxels, k=1).index)
    found = sg.run(graph, [CLOUD, CLOUD], backend="cycle").outputs
    assert len(found["voxels"]) == 8
    assert found["itself"].ravel().tolist() == list(range(8))


def test_an_index_stays_a_row_through_a_choice():
    found = sg.knn(points(), k=2)
    near = found.map(lambda f: sg.where(f.distance2[1] < 4, f.index[1], -1))
    assert values(near) == [-1, -1, 3, 2, -1, 6, 5, -1]
    assert values(near != -1) == [row >= 0 for row in values(near)]
    with pytest.raises(sg.GraphError, match="stage 'ge': type mismatch: cannot compare a neigh"):
        near >= 0  # noqa: B015
