import math

import pytest

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule


def points(name="points", chunk=32, **settings):
    return sg.source(name, chunk=chunk, **settings)


def join(a, b):
    return a.x.map(lambda x, y: x - y, b.x, name="joint")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: join(points(), points("b", 16)), "'joint': rate mismatch"),
        (lambda: join(points(), points("b", chunks=1)), "'joint': rate mismatch"),
        (lambda: points().map(lambda p: p.x + p.y * p.y, name="sum"), "'sum': type mismatch"),
        (lambda: points().map(lambda p: p.xyz + p.xyz[:2], name="v"), "'v': type mismatch"),
        (lambda: points().filter(lambda p: p.x, name="f"), "'f': type mismatch"),
        (lambda: points().map(lambda p: p.w, name="m"), "'m': the token has no field 'w'"),
        (lambda: points().map(lambda p: p["w"], name="m"), "'m': the token has no field 'w', o"),
        (lambda: points().map(lambda p: p.x << p.y, name="m"), "'m': a shift must be a constant"),
        (lambda: points().map(lambda p: p.x.floor(0.5), name="m"), "'m': fraction must be"),
        (lambda: points().map(lambda p: p.xyz[3:].sum(), name="m"), "'m': a vector needs"),
        (lambda: sg.source(256), "name must be text, not 256"),
        (lambda: sg.parameter("gain", 8), r"'gain': .* fixed\(\)"),
        (lambda: sg.Graph(offsets=points().x), "'offsets': .* clashes with the frames'"),
        (lambda: sg.Graph(a=(p := points())["x", "y"], a_x=p.z), "'a_x': .* of output 'a'"),
        (lambda: points().map(lambda p: max(p.x, p.y), name="m"), r"'m': .* where\(\)"),
        (lambda: points().map(lambda p: math.sqrt(p.x), name="m"), "'m': .* not a float"),
        (lambda: points().map(lambda p: p.x**5, name="m"), "'m': .* limit of 63"),
        (lambda: points().map(lambda p: {"a b": p.x}, name="m"), "'m': 'a b' cannot name"),
        (lambda: points().intensity, "'points' has no field 'intensity'"),
        (lambda: points().x.mean(), "'points': .mean"),
        (lambda: points().reduce("sum", 5, name="r"), "'r': rate mismatch"),
        (lambda: points(lanes=3), "'points': lanes=3"),
        (lambda: points(chunck=3), "'points': chunck is not a setting"),
        (lambda: sg.knn(points(), k=0), "'knn': k=0"),
        (lambda: sg.knn(points(), deadline=8), "'knn': deadline=8"),
        (lambda: sg.knn(points(chunk=40)), "'knn': chunk=40"),
        (lambda: sg.knn(points(), units=5), "'knn.scan': units=5"),
        (lambda: sg.knn(points(), engine="octree"), "'knn': engine=octree"),
        (lambda: sg.Graph(out=join(points(), points())), "'points': another port"),
        (lambda: sg.Graph(out=3), "'out': an output must be a stream"),
    ],
)
def test_a_wrong_graph_is_refused_where_it_is_written(build, message):
    with pytest.raises(sg.GraphError, match=message):
        build()


def test_a_cycle_is_refused():
    first = points().map(lambda p: p.x, name="first")
    second = first.map(lambda x: x, name="second")
    first.producer.inputs["in0"] = second
    with pytest.raises(sg.GraphError, match="on a cycle"):
        sg.Graph(out=second)


def test_only_fields_that_are_read_are_buffered():
    plan = schedule(sg.Graph(out=points(bits=10).map(lambda p: {"a": p.x, "b": p.y}).a))
    assert [buffer.width for buffer in plan.buffers] == [11, 11]


@pytest.mark.parametrize(("elements", "inserted"), [(1, "reorder"), (40, "restore")])
def test_a_join_across_orders_reorders_the_narrower_side(elements, inserted):
    given = points()
    natural = given.map(lambda p: [p.x.steps()] * elements)
    joined = sg.knn(given, k=2, deadline=32).distance2.map(
        lambda d, v: d.steps().sum() + v.sum(), natural
    )
    kinds = {stage.operator.kind for stage in sg.Graph(out=joined).stages.values()}
    assert kinds & {"reorder", "restore"} == {inserted}
