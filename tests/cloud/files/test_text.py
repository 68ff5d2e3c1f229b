import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.errors import InputError

POINTS = [[1.5, -2.25, 3.0], [4000.125, 5.5, 6.75]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 3\n4000.125 5.5 6.75",
        "1.5, -2.25, 3\n4000.125, 5.5, 6.75\n",
        "1,5;-2,25;3\r\n4000,125;5,5;6,75\r\n",
        "1,5 -2,25 3\n4000,125 5,5 6,75\n",
        "1,5\t-2,25\t3\n4000,125\t5,5\t6,75\n",
        "1,5;-2,25;3\n4.000,125;5,5;6,75\n",
        "1,5;-2,25;3\n4 000,125;5,5;6,75\n",
        '"1,5","-2,25","3"\n"4000,125","5,5","6,75"\n',
        'x,y,z\n1.5,-2.25,3\n"4,000.125",5.5,6.75\n',
        "1.5\t\t-2.25\t3\n4000.125\t5.5\t6.75\n",
        "1.5|\N{MINUS SIGN}2.25|3\r4000.125|5.5|6.75\r",
        "1.5,-2.25,3,\n4000.125,5.5,6.75,\n",
        ",1.5,-2.25,3\n,,,\n,4000.125,5.5,6.75\n",
        "Z,X,Y\n3,1.5,-2.25\n6.75,4000.125,5.5\n",
        "//Z X Y\n2\n3 1.5 -2.25\n6.75 4000.125 5.5\n",
        "# z,x,y\n3 1.5 -2.25\n6.75 4000.125 5.5\n",
        "Z (m) X (m) Y (m)\n3 1.5 -2.25\n6.75 4000.125 5.5\n",
        "Northing;Easting;Elevation\nm;m;m\n-2.25;1.5;3\n5.5;4000.125;6.75\n",
        "Scan of hall 2\n\n# first\n1.5 -2.25 3 # near\n\n% second\n4000.125 5.5 6.75\n\n",
        "Hall, north end,\norigin,0,0,0\nx,y,z\n1.5,-2.25,3\n4000.125,5.5,6.75\n",
        "X Y Z\n# x, y and z are in metres\n1.5 -2.25 3\n4000.125 5.5 6.75\n",
        "1\n1.5 -2.25 3\n1\n4000.125 5.5 6.75\n",
    ],
)
def test_text_as_people_save_it(load, text):
    cloud = load(".csv", text)
    assert cloud.points.tolist() == POINTS
    assert not cloud.attributes


@given(
    rows=st.lists(st.tuples(*[st.integers(-(10**9), 10**9)] * 4), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    order=st.permutations(range(4)),
    title=st.sampled_from(["", "Survey", "# made by hand", "Hall 2, north"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_mix_of_habits_gives_the_same_cloud(
    load, rows, marks, order, title, case, newline, encoding
):
    delimiter, decimal = marks
    names = ["x", "y", "z", "intensity"]
    lines = [title, delimiter.join(case(names[i]) for i in order)]
    lines += [
        delimiter.join(f"{r[i] / 100:.2f}".replace(".", decimal) for i in order) for r in rows
    ]
    cloud = load(".txt", newline.join(lines).encode(encoding))
    assert np.c_[cloud.points, cloud["intensity"]].tolist() == (np.array(rows) / 100).tolist()


@given(st.integers(0, 5), st.integers(0, 2), st.sampled_from(["abc", "1.2.3", "", "#N/A", "1_0"]))
def test_a_bad_coordinate_is_refused_on_any_line(load, row, column, cell):
    rows = [["1.5", "2.5", "3.5"] for _ in range(6)]
    rows[row][column] = cell
    with pytest.raises(InputError, match=rf"cloud.csv: line {row + 1}\b"):
        load(".csv", "\n".join(map(",".join, rows)))


def test_line_numbers_hold_across_blocks(load):
    with pytest.raises(InputError, match="line 20002, column 2: 'oops'"):
        load(".xyz", "x y z\n" + "1 2 3\n" * 20_000 + "1 oops 3\n")


@pytest.mark.parametrize(
    ("text", "option", "first"),
    [
        ("1,234\t2,345\t3,456\n", {"decimal": ","}, [1.234, 2.345, 3.456]),
        ("1,234\t2,345\t3,456\n", {"decimal": "."}, [1234, 2345, 3456]),
        ("1.234;2,5;3\n", {"decimal": ","}, [1234, 2.5, 3]),
        ("a,b,c\n1,2,3\n", {"columns": "z,y,x"}, [3, 2, 1]),
        ("".join(f"{i} .5 1.5 2.5\n" for i in range(5)), {"columns": "_,x,y,z"}, [0.5, 1.5, 2.5]),
        ("1:2:3\n", {"delimiter": ":"}, [1, 2, 3]),
        ("1 2 3\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, [1, 2, 3]),
    ],
)
def test_an_unclear_file_names_the_option_that_settles_it(load, text, option, first):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        load(".txt", text)
    assert load(".txt", text, **option).points[0].tolist() == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,intensity\n1,2,3\n", "line 1 has no z"),
        ("1 2\n3 4\n", "line 1 has 2 values"),
        ("1 2 3\n4 5 6\n7 8", "line 3 has 2 values"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 names 3 columns"),
        ("x,y,z,x\n1,2,3,4\n", "two columns are named 'x'"),
        ("x,y,z,i\n1,2,3,4\n1,2,3,high\n", "line 3, column 4"),
        ("x,y,z,intensity\n1,2,3,high\n", "line 2, column 4"),
        ("3\n1 2 3\n4 5 6\n", "after 2 of the 3 points"),
        ("1\n1 2 3\n4 5 6\n", "line 3 is past the 1 points"),
        ("999999999999\n1 2 3\n", "beyond the limit"),
        ("Dear reader,\n", "no lines of x, y and z"),
    ],
)
def test_bad_text(load, text, message):
    with pytest.raises(InputError, match=message):
        load(".pts", text)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("7", {"intensity": [7]}),
        ("10 20 30", {"color": [[10, 20, 30]]}),
        ("0.2 0.4 1.0", {"color": [[51, 102, 255]]}),
        ("0 0.6 -0.8", {"normal": [[0, 0.6, -0.8]]}),
        ("-9 10 20 30", {"intensity": [-9], "color": [[10, 20, 30]]}),
        ("10 20 30 0 0 1", {"color": [[10, 20, 30]], "normal": [[0, 0, 1]]}),
        ("-7 8", {"column4": [-7], "column5": [8]}),
    ],
)
def test_unnamed_columns_are_recognised_by_their_values(load, extra, expected):
    cloud = load(".xyz", f"1 2 3 {extra}\n")
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == expected


def test_words_gaps_and_nan_keep_their_rows(load):
    cloud = load(".csv", 'id,x,y,z,intensity\n"a, #1",1,2,3,\nb,nan,5,6,7\n')
    np.testing.assert_array_equal(cloud.points, [[1, 2, 3], [np.nan, 5, 6]])
    np.testing.assert_array_equal(cloud["intensity"], [np.nan, 7])
    assert cloud["id"].tolist() == ["a, #1", "b"]


@pytest.mark.parametrize("text", ["x,y,z\n", "0\n"])
def test_a_header_alone_is_an_empty_frame(load, text):
    assert load(".csv", text).points.shape == (0, 3)
