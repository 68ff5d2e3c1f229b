import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.errors import InputError


@given(
    rows=st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), max_size=5),
    faces=st.integers(0, 3),
    keyword=st.sampled_from(["OFF\n", "OFF", "OFF ", "", "# mesh\nOFF\n\n", "nOFF\n3\n"]),
    newline=st.sampled_from(["\n", "\r\n", " # note\n\n"]),
)
def test_any_header_gives_the_vertices(load, rows, faces, keyword, newline):
    lines = [f"{len(rows)} {faces} 0", *(" ".join(map(repr, row)) for row in rows)]
    text = keyword + newline.join(lines + ["3 0 0 0"] * faces)
    assert load(".off", text).points.tolist() == list(map(list, rows))


@pytest.mark.parametrize(
    ("keyword", "row", "expected"),
    [
        ("COFF", "1 2 3 0.2 0.4 1.0", {"color": [51, 102, 255]}),
        ("CNOFF", "1 2 3 0 0 1 9 8 7 6", {"normal": [0, 0, 1], "color": [9, 8, 7], "alpha": 6}),
        ("STOFF", "1 2 3 0.5 0.25", {"texture_s": 0.5, "texture_t": 0.25}),
        ("4OFF", "2 4 6 2", {}),
    ],
)
def test_vertex_variants(load, keyword, row, expected):
    cloud = load(".off", f"{keyword}\n1 0 0\n{row}\n")
    assert cloud.points.tolist() == [[1, 2, 3]]
    assert {name: values[0].tolist() for name, values in cloud.attributes.items()} == expected


def test_binary(load):
    content = b"OFF BINARY\n" + struct.pack(">3i3f5i", 1, 1, 0, 1, 2, 3, 3, 0, 0, 0, 0)
    assert load(".off", content).points.tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="after 0 of the 1 faces"):
        load(".off", content[:-6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OFF\n", "before its counts"),
        ("OFF\n2 0 0\n1 2 3\n", "after 1 of the 2 points"),
        ("OFF\n2 1 0\n1 2 3\n3 0 0 0\n", "line 4 has 4 values"),
        ("OFF\n1 0 0\n1 2 3\n4 5 6\n", "line 4 is past"),
        ("OFF\n1 2 0\n1 2 3\n3 0 0 0\n", "after 1 of the 2 faces"),
        ("OFF\n1 1 0\n1 2 3\n3 0 0", "line 4 is not a whole face"),
        ("OFF\n9999999999 0 0\n", "beyond the limit"),
        ("nOFF\n2\n1 0 0\n1 2\n", "2 dimensions"),
    ],
)
def test_bad_off(load, text, message):
    with pytest.raises(InputError, match=message):
        load(".off", text)
