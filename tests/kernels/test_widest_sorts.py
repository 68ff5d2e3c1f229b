import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgrid as sg
from streamgrid.dataflow.operators.median_cuts import median_cuts
from streamgrid.dataflow.operators.tiles import sorted_along_widest
from streamgrid.dataflow.types import SLOT, XYZ, Tokens
from streamgrid.kernels import evaluate as evaluation


@given(
    st.booleans(),
    st.sampled_from([3, 12, 64, 300]),
    st.sampled_from([2, 300, 2**24]),
    st.floats(0, 1),
)
def test_the_shortcut_gives_what_the_stages_give(is_tree, chunk, extent, filled):
    rng, points = np.random.default_rng(chunk), sg.source(chunk=chunk, bits=24)
    slabs = sorted_along_widest(
        sorted_along_widest(points, chunk, "a"), np.gcd(chunk, 4).item(), "b"
    )
    graph = sg.Graph(result=median_cuts(points, "tree") if is_tree else slabs)
    fields = dict(zip(XYZ, rng.integers(0, extent, (3, 3 * chunk)), strict=True))
    sources = {graph.sources[0].name: Tokens(rng.random(3 * chunk) < filled, fields)}
    (quick,) = evaluation.evaluate(graph, sources).values()
    assert evaluation._route(graph)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluation.shortcut, "get", lambda operator: None)
        (plain,) = evaluation.evaluate(graph, sources).values()
    np.testing.assert_array_equal(quick.valid, plain.valid)
    np.testing.assert_array_equal(quick[SLOT], plain[SLOT])
    for name, values in plain.fields.items():
        np.testing.assert_array_equal(quick[name][plain.valid], values[plain.valid], name)
