"""The one test that every operator passes.

The RTL backend itself raises if a bit differs from the kernel's, or if a stage writes in another
cycle than it declares; tests/sim shows that it does.
"""

import pkgutil
from importlib import import_module

import pytest

from streamgrid.dataflow import operators
from streamgrid.dataflow.operator import Operator
from streamgrid.sim.rtl import RtlBackend
from tests import yosys
from tests.conformance.case import all_cases

CASES = all_cases()


@pytest.mark.parametrize("name", CASES)
def test_rtl_equals_kernel_and_declaration(name, tmp_path):
    case, backend = CASES[name](), RtlBackend()
    backend.run(case.graph, case.frames, case.parameters)
    tally, (rtl,) = backend.tallies[case.graph], backend.designs()
    assert tally.simulated == tally.predicted > 0
    assert tally.peaks == tally.plan.depths
    assert yosys.memory_bits(rtl.sources, rtl.name, tmp_path) == tally.plan.memory_bits()["total"]


def test_every_operator_has_a_case():
    declared = {
        cls
        for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}.")
        for name, cls in vars(import_module(module.name)).items()
        if isinstance(cls, type) and issubclass(cls, Operator) and not name.startswith("_")
    }
    stages = [stage for make in CASES.values() for stage in make().graph.stages.values()]
    assert declared - {cls for stage in stages for cls in type(stage.operator).__mro__} == set()
