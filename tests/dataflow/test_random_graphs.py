"""Operators composed at random: each stage equals the plain model, or is refused when written.

`STREAMGRID_EXAMPLES=5000` runs more graphs than CI does.
"""

import math
import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from tests.dataflow import plain_model as model

EXAMPLES = int(os.environ.get("STREAMGRID_EXAMPLES", 120))
CHUNK, STEP, FRACTION = 4, 0.5, 12
FIELDS = ("x", "y", "z", "v")
ATTRIBUTES = {"v": sg.fixed(6, signed=True), "place": sg.fixed(3, count=3)}
STEPS = {}


def step(**choices):
    """A step builds a stage on the streams `a`, `b` and `c`, and gives it with its model."""

    def register(function):
        STEPS[function.__name__] = function, choices

    return register


def with_value(stream, values):
    limited = values.map(lambda v: v.floor().clip(-model.LIMIT, model.LIMIT))
    return stream.map(lambda p, v: {**p, "v": v}, limited)


def mixed(a, b):
    return a - 2 * b


@step()
def filter_by(a, b, c):
    kept = a.filter(lambda p, v: p.v + v > -20, b.v.broadcast())
    return kept, lambda a, b, c, world: model.join(a, b, lambda p, v: p if p + v > -20 else None)


@step()
def join(a, b, c):
    joined = with_value(a, a.v.map(mixed, b.v.broadcast()))
    return joined, lambda a, b, c, world: model.join(a, b, mixed)


@step()
def join_whole_tokens(a, b, c):
    """The wider side decides whose order a join takes."""
    values = a.v.map(lambda v, p: mixed(v, p.v), b.broadcast())
    return with_value(a, values), lambda a, b, c, world: model.join(a, b, mixed)


@step(how=["sum", "mean", "min", "max"], over=[2, "chunk", "frame", 1, 4, 8])
def reduce(a, b, c, how, over):
    corner = a["x", "y", "z"].reduce("min", over)
    reduced = with_value(corner, a.v.reduce(how, over))
    return reduced, lambda a, b, c, world: model.reduce(a, how, over)


@step(over=["chunk", "frame", 2, 8])
def scan(a, b, c, over):
    def function(state, v):
        return mixed(v, state) % 64

    scanned = with_value(a, sg.scan(a.v, function, 5, over))
    return scanned, lambda a, b, c, world: model.scan(a, over, function, 5)


TABLES = {"count": [2, 4], "how": ["min", "max", "sum", "count"], "over": ["chunk", "frame", 2, 8]}


def table_of(a, b, count, how, over):
    keys = b.v % count
    corner = sg.reduce_by(a["x", "y", "z"], keys, "min", over)["x", "y", "z"]
    values = sg.reduce_by(a.v, keys, how, over)["count" if how == "count" else "v"]
    return with_value(corner, values)


@step(**TABLES, own=[True, False])
def reduce_by(a, b, c, count, how, over, own):
    table = table_of(a, a if own else b, count, how, over)
    return table, lambda a, b, c, world: model.reduce_by(a, a if own else b, count, how, over)


@step(**TABLES, own=[True, False])
def look_up(a, b, c, count, how, over, own):
    def says(a, b, c, world):
        b = a if own else b
        return model.look_up(a, model.reduce_by(b, b, count, how, over), count)

    b = a if own else b
    return with_value(a, sg.look_up(table_of(b, b, count, how, over).v, a.v % count)), says


@step(k=[2, 1, 4], over=["chunk", "frame", 2, 4], largest=[True, False], own=[True, False])
def top_k(a, b, c, k, over, largest, own):
    best = a.top_k(k, "v" if own else b.v, over, largest=largest)
    return best, lambda a, b, c, world: model.top_k(a, a if own else b, k, over, largest)


@step(capacity=[2, 1, 4], over=["chunk", "frame", 2, 4])
def compact(a, b, c, capacity, over):
    return a.compact(capacity, over), lambda a, b, c, world: model.picked(
        a, over, capacity, a.valid
    )


@step(window=[1, 7], own=[True, False])
def sort(a, b, c, window, own):
    ordered = sg.sort(a, "v" if own else b.v, window=window)
    return ordered, lambda a, b, c, world: model.sort(a, a if own else b, window > 1)


@step(count=[2, 1, 4])
def sample(a, b, c, count):
    return sg.sample(a, count)[FIELDS], lambda a, b, c, world: model.sample(a, count)


@step()
def voxelize(a, b, c):
    voxels = sg.voxelize(a, model.VOXEL, keep="sum", window=1)[FIELDS]
    return with_value(voxels, voxels.v), lambda a, b, c, world: model.voxelize(a, world.origin)


@step(width=[None, 2, 3])
def stencil(a, b, c, width):
    size = (3, 1) if width else 3
    values = a.v.stencil(lambda w: mixed(w[0], w[2]), size, width=width, border="zero")
    return with_value(a, values), lambda a, b, c, world: model.stencil(a, width or 1, mixed)


SEARCHES = {"k": [2, 1, 4], "window": [1, 3], "own": [True, False]}


@step(**SEARCHES)
def gather(a, b, c, k, window, own):
    found = sg.gather(sg.knn(a, b, k=k, window=window).index, b if own else c)
    return found, lambda a, b, c, world: model.gather(a, b, b if own else c, k, window)


@step(**SEARCHES)
def interpolate(a, b, c, k, window, own):
    found = sg.knn(a, b, k=k, window=window)
    values = sg.interpolate(found, (b if own else c).v, fraction=FRACTION)
    return with_value(a, values), lambda a, b, c, world: model.interpolate(
        a, b, b if own else c, k, window, FRACTION
    )


@step()
def shuffle(a, b, c):
    """A search that sorts its queries, with lists so wide that the points follow their order."""
    lists = sg.knn(a, k=4, leaf=2, deadline=4, window=3)
    return lists.map(lambda _, p: p, a), lambda a, b, c, world: replace(a, shuffled=True)


@step()
def other_source(a, other, c):
    joined = with_value(a, a.v.map(mixed, other.v.broadcast()))
    return joined, lambda a, b, c, world: model.join_by_row(a, world.others, mixed)


@dataclass
class World:
    """Two clouds whose rows belong together, with None for a missing return, and their sources."""

    points: list
    others: list
    splits: tuple
    chunks: int | None
    lanes: int
    as_numbers: bool
    origin: tuple = ()

    def source(self, name, split):
        shape = {"chunk": CHUNK, "chunks": self.chunks, "lanes": self.lanes, "bits": 5}
        exact = {"leaf": 1, "deadline": None, "resolution": STEP}
        given = sg.source(name, split=split, attributes=ATTRIBUTES, **shape, **exact)
        if self.as_numbers:
            return given.map(lambda p: dict(zip(FIELDS, [*p.place, p.v], strict=True)))
        return given[FIELDS]

    def model_source(self, has_others, is_image):
        """Rows stream if either cloud has a point there; in an image they all do."""
        others = self.others if has_others else self.points
        either = [a or b for a, b in zip(self.points, others, strict=True)]
        rows = [row for row, point in enumerate(either) if point]
        if self.splits[0] == "axis" and rows:
            axis = np.argmax(np.ptp([either[row][:3] for row in rows], axis=0))
            rows.sort(key=lambda row: either[row][axis])
        elif is_image and self.splits[0] == "serial":
            rows = list(range(len(either)))
        self.origin = np.min([p[:3] for p in self.points + others if p] or [(0, 0, 0)], axis=0)
        # A position comes back at the middle of its step.
        middle = 0 if self.as_numbers else STEP / 2
        points = [p and model.Point(*(c + middle for c in p[:3]), p.v) for p in self.points]
        slots = CHUNK * (self.chunks or max(math.ceil(len(rows) / CHUNK), 1))
        return model.source(points, rows + [None] * (slots - len(rows)), CHUNK)


def cloud_of(points):
    table = np.array([p or (0, 0, 0, 0) for p in points], int).reshape(-1, 4)
    missing = np.array([p is None for p in points], bool)[:, None]
    attributes = {"v": table[:, 3], "place": table[:, :3]}
    return sg.PointCloud(np.where(missing, np.nan, table[:, :3]), attributes=attributes)


@st.composite
def worlds(draw):
    chunks = draw(st.sampled_from([None, 2]))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    count = CHUNK * (chunks or 3) - draw(st.sampled_from([0, 1, 2, 5, 8]))

    def cloud():
        table = np.c_[random.integers(0, 6, (count, 3)), random.integers(-30, 30, count)]
        return [model.Point(*row) if random.random() > 0.15 else None for row in table.tolist()]

    splits = draw(st.sampled_from([("serial",) * 2, ("axis",) * 2] * 3 + [("serial", "axis")]))
    lanes, as_numbers = draw(st.sampled_from([1, 2])), draw(st.sampled_from([False] * 3 + [True]))
    return World(cloud(), cloud(), splits, chunks, lanes, as_numbers)


def drawn_step(seed):
    """Its name, its streams counted back from the newest, and its choices, all equally likely."""
    random = Random(seed)
    name = random.choice([*STEPS, "join", "reduce", "top_k"])
    choices = {choice: random.choice(values) for choice, values in STEPS[name][1].items()}
    return name, [random.choice([0, 0, 1, 1, 2, 9]) for _ in "abc"], choices


programs = st.lists(st.integers(0, 2**32).map(drawn_step), min_size=5, max_size=10)


def check(world, program, counts):
    streams, built = [world.source("points", world.splits[0])], []
    other = world.source("others", world.splits[1])
    for name, back, choices in program:
        places = [-1 - min(n, len(streams) - 1) for n in back]
        a, b, c = (streams[place] for place in places)
        try:
            stream, says = STEPS[name][0](a, other if name == "other_source" else b, c, **choices)
        except sg.GraphError as error:
            assert str(error).startswith("stage '")
            counts["refused"] += 1
            continue
        streams.append(stream)
        built.append((name, choices, places, says))
    outputs = {f"s{i}": stream for i, stream in enumerate(streams)}
    distances = sg.knn(streams[-1], k=2, window=3).distance2
    frame = {"points": cloud_of(world.points), "others": cloud_of(world.others)}
    has_others = any(name == "other_source" for name, *_ in built)
    backend = sg.Backend(planner=partial(schedule, seconds=0))
    try:
        (found,) = backend.run(sg.Graph(**outputs, distances=distances), [frame])
    except sg.GraphError:
        assert has_others and world.splits[0] != world.splits[1]
        counts["refused"] += 1
        return

    is_image = any(choices.get("width") for _, choices, *_ in built)
    models = [world.model_source(has_others, is_image)]
    for name, _, places, says in built:
        try:
            models.append(says(*(models[place] for place in places), world))
        except model.OpenTie:
            return
        i, made = len(models) - 1, models[-1]
        expected = as_output(made, made.tokens, len(world.points), (np.nan,) * 3 + (0,))
        expected = np.array(expected, float).reshape(-1, 4)
        points = np.nan_to_num(expected[:, :3]) if world.as_numbers else expected[:, :3]
        np.testing.assert_array_equal(
            np.c_[found[f"s{i}"], found[f"s{i}_v"]], np.c_[points, expected[:, 3]], name
        )
        counts.update(["accepted", name])
    lists = model.nearest(models[-1], models[-1], 2, 3)
    lists = [[float(d) for d, _ in each] + [np.inf] * (2 - len(each)) for each in lists]
    expected = as_output(models[-1], lists, len(world.points), [np.inf] * 2)
    np.testing.assert_array_equal(found["distances"], np.reshape(expected, (-1, 2)))
    counts["graphs"] += 1


def as_output(slots, values, rows, filler):
    """A value for each input row, or else for each valid token."""
    valid = slots.valid(range(len(values)))
    if not slots.per_row:
        return [values[place] for place in valid]
    by_row = {row: values[place] for place in valid for row in slots.rows(place, place + 1)}
    return [by_row.get(row, filler) for row in range(rows)]


def test_a_random_graph_gives_what_it_says_or_is_refused():
    counts = Counter()

    @settings(max_examples=EXAMPLES)
    @given(worlds(), programs)
    def each(world, program):
        check(world, program, counts)

    each()
    print(dict(counts))
    assert counts["graphs"] > 0.8 * EXAMPLES
    assert counts["accepted"] > 2 * counts["refused"] > 0.1 * counts["accepted"]
    assert min(counts[name] for name in STEPS) >= 5
