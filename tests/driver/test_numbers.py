"""Numbers neither wrap nor round on their way in and out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg


def through(format, values):
    graph = sg.Graph(out=sg.source(chunk=2, attributes={"a": format}).a)
    cloud = sg.PointCloud(np.zeros((len(values), 3)), attributes={"a": values})
    return sg.Backend().run(graph, [cloud])[0]["out"].tolist()


@given(st.integers(1, 62), st.integers(-64, 0), st.booleans())
def test_the_ends_of_a_format_come_back(bits, fraction, signed):
    format = sg.fixed(bits, fraction, signed=signed)
    ends = [format.low << -fraction, format.high << -fraction]
    if ends[0] >= -(2**63) and ends[1] < 2**63:
        assert through(format, np.array(ends)) == ends
    else:
        ends = [
            float(ends[0]),
            float(2 ** (format.high.bit_length() - 1 - fraction)) * (format.high > 0),
        ]
        assert through(format, np.array(ends)) == ends


@pytest.mark.parametrize(
    ("format", "value"),
    [
        (sg.fixed(62), 2.0**62),
        (sg.fixed(62), np.uint64(2**63)),
        (sg.fixed(16, 8), 2**56),
        (sg.fixed(16, 8, signed=True), -129),
    ],
)
def test_a_value_beyond_its_format_is_refused(format, value):
    with pytest.raises(sg.InputError, match="its format holds"):
        through(format, np.array([value]))
