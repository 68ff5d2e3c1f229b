"""The text of a design: its top's name, and large memories."""

import pytest

import streamgrid as sg
from streamgrid import declared
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.rtl.backend import RtlBackend
from tests import yosys


def sorter(points):
    return sg.Graph(out=declared.global_op(declared.source(points=points, bits=32)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("module", "reserved word"),
        ("logic", "reserved word"),
        ("streamgrid_bench", "module of the bench"),
        ("2nd", "not a Verilog name"),
    ],
)
def test_a_top_that_no_bench_could_instantiate_is_refused(name, cause):
    with pytest.raises(sg.InputError, match=f"--top {name} .*{cause}"):
        sg.run(sorter(4), top=name)


def test_the_text_of_a_large_memory_does_not_grow_with_its_depth(tmp_path):
    plan = schedule(sorter(10**5))
    rtl = emit(plan)
    assert sum(map(len, rtl.sources.values())) < 50_000
    assert yosys.memory_bits(rtl.sources, rtl.name, tmp_path) == plan.memory_bits()["total"]
    assert "streamgrid_top_sram_199999x32.v" in rtl.sources


def test_a_large_memory_runs():
    backend = RtlBackend()
    backend.run(sorter(2**20 // 60), [[(0, 0, 0)]])
    (tally,) = backend.tallies.values()
    assert tally.peaks == tally.plan.depths and tally.simulated == tally.predicted
