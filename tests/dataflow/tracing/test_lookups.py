import numpy as np
import pytest

import streamgrid as sg
from tests.dataflow.tracing.columns import computed

INDEX = (sg.fixed(3), np.arange(8))


@pytest.mark.parametrize(
    "table",
    [
        [3, -1, 4, 1, 5, -9, 2, 2**40],
        np.arange(24).reshape(8, 3) ** 2 * [1, 0, -1],
        [0.5, 100_001.0, 3, 0, 1, 2, 3, 4, 5, 6],
        np.arange(8) % 3 == 0,
        [7] * 8,
    ],
)
def test_a_vector_of_constants_is_a_rom(table):
    got = computed(lambda i: sg.Vector(table)[i], i=INDEX)
    np.testing.assert_array_equal(got, table[:8])
    assert (got.dtype == bool) == (np.asarray(table).dtype == bool)


@pytest.mark.parametrize(("scale", "step"), [(1, 2**-16), (1e-6, 2**-35), (5000, 2**-8)])
def test_floats_in_a_rom_are_rounded_to_the_stated_step(scale, step):
    table = np.sin(np.arange(8)) * scale
    got = computed(lambda i: sg.Vector(table)[i], i=INDEX)
    np.testing.assert_array_equal(got, np.rint(table / step) * step)


def test_a_vector_of_traced_values_is_a_multiplexer():
    def options(i):
        return [i * i, 7, -i, i / 2, 0.25]

    got = computed(lambda i: sg.Vector(options(i))[i % 5], i=INDEX)
    assert got.tolist() == [options(i)[i % 5] for i in range(8)]
    rows = computed(lambda i: sg.Vector([[i, 1], [2, -i]])[i & 1], i=INDEX)
    assert rows.tolist() == [[2, -i] if i & 1 else [i, 1] for i in range(8)]


def test_constants_beside_a_length_are_lengths():
    got = computed(lambda i: sg.Vector([1.5, 2.0, i.length()])[i % 3], i=INDEX)
    assert got.tolist() == [[1.5, 2.0, i * 0.5][i % 3] for i in range(8)]


def test_a_loaded_table_rounds_to_its_format_and_gives_rows():
    values = np.random.default_rng(0).uniform(-3, 3, (8, 2))
    rows = sg.table("rows", values, sg.fixed(8, 4, signed=True))
    np.testing.assert_array_equal(computed(lambda i: rows[i], i=INDEX), np.rint(values * 16) / 16)
    lengths = sg.table("lengths", values[:, 0], sg.fixed(8, 2, signed=True), unit="length")
    got = computed(lambda i: lengths[i] + lengths[0], i=INDEX)
    rounded = np.rint(values[:, 0] * 8) / 8
    np.testing.assert_array_equal(got, rounded + rounded[0])


def looked_up(values, lanes=1):
    table = sg.table("gains", values, sg.fixed(12, signed=True))
    i = sg.source(chunk=8, lanes=lanes, attributes={"intensity": sg.fixed(8)}).intensity
    return sg.Graph(out=i.map(lambda i: table[i & 3] * table[i >> 6]))


def test_a_tables_values_are_in_the_image_and_not_in_the_verilog(tmp_path):
    cloud = sg.PointCloud(np.eye(3), attributes={"intensity": np.arange(3)})
    texts = []
    for name, values in (("a", [0, 0, 0, 0]), ("b", [1, -2, 300, 4])):
        result = sg.build(looked_up(values, lanes=2), cloud, output=tmp_path / name)
        texts.append({file.name: file.read_text() for file in (tmp_path / name).glob("rtl/**/*.v")})
        image = np.frombuffer(sg.weight_image(looked_up(values)), "<u8")
        assert image.tolist() == [value % 2**12 for value in values]
        assert result.report["memory_bits"]["weights"] == 2 * 2 * 4 * 12
    assert texts[0] == texts[1] != {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 256], sg.fixed(8)), "has 256, but its format holds 0 to 255"),
        (([1, np.nan], sg.fixed(8)), "has nan"),
        (([[1, 2], [3]], sg.fixed(8)), "rows of one length"),
        (([], sg.fixed(8)), "list of numbers"),
        ((["1"], sg.fixed(8)), "list of numbers"),
        (([1, 2], sg.fixed(8, count=2)), "rows of 2"),
        (([1], 8), "fixed"),
        (([1], sg.fixed(8), "position"), "unit=position"),
        ((np.zeros(2**20 + 1), sg.fixed(8)), "1,048,576"),
    ],
)
def test_a_wrong_table_is_refused(arguments, message):
    with pytest.raises(sg.GraphError, match=f"table 't'.*{message}"):
        sg.table("t", *arguments)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i: sg.Vector(range(7))[i], "0 to 7, but the table has rows 0 to 6"),
        (lambda i: sg.Vector([i] * 8)[i - 1], "-1 to 6"),
        (lambda i: sg.Vector(range(8))[i / 2], "whole number"),
        (lambda i: sg.Vector(range(8))[i.length()], "not a length"),
        (lambda i: sg.Vector([np.inf] * 8)[i], "finite"),
        (lambda i: sg.Vector([2**70] * 8)[i], "71 bits"),
        (lambda i: sg.table("t", [1] * 8, sg.fixed(4), "length")[i], "resolution"),
        (lambda i: sum(sg.table("t", [n] * 8, sg.fixed(4))[i] for n in (1, 2)), "two tables"),
    ],
)
def test_a_wrong_look_up_is_refused(function, message):
    with pytest.raises(sg.GraphError, match=f"stage 'mine'.*{message}"):
        sg.source(attributes={"i": sg.fixed(3)}).i.map(function, name="mine")
