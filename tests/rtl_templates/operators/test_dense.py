"""What the conformance cases' small layers do not reach."""

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.operators.dense import SEGMENT_PASSES


@pytest.mark.parametrize("reuse", [1, 4])
def test_results_of_several_segments_come_out_in_order(reuse):
    random, outputs = np.random.default_rng(0), 2 * (2 * SEGMENT_PASSES + 3) - 1
    points = sg.source(chunk=4, bits=6).map(lambda p: p.xyz.steps())
    weights = random.integers(-128, 128, (outputs, 3))
    layer = sg.dense(
        points, weights, multiplier=2**15, shift=22, multipliers=4, rows=2, reuse=reuse
    )
    # The RTL backend raises if a bit differs from the kernel's.
    sg.run(sg.Graph(out=layer), sg.PointCloud(random.normal(size=(12, 3))), stall=0.3)
