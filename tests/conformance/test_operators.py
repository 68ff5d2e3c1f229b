"""The one test that every operator passes.

The RTL backend itself raises if a bit differs from the kernel's, or if a stage writes in another
cycle than it declares; tests/sim shows that it does.
"""

import pkgutil
from importlib import import_module

import pytest

from streamgrid.dataflow import operators
from streamgrid.dataflow.graph import is_compact
from streamgrid.dataflow.operator import Operator
from streamgrid.sim.cycle.backend import CycleBackend
from streamgrid.sim.rtl.backend import RtlBackend
from streamgrid.sim.stalls import Stalls
from tests import yosys
from tests.conformance.case import all_cases

CASES = all_cases()


@pytest.mark.parametrize("name", CASES)
def test_rtl_equals_kernel_declaration_and_cycle_model(name, tmp_path):
    case, backend = CASES[name](), RtlBackend()
    model = CycleBackend(planner=lambda graph: backend.tallies[case.graph].plan)
    for each in (backend, model):
        each.run(case.graph, case.frames, case.parameters)
    tally, (rtl,) = backend.tallies[case.graph], backend.designs()
    # The count that ends a compact output may hold the next frame up for two cycles.
    counts = 2 * sum(map(is_compact, case.graph.outputs)) * (len(case.frames) - 1)
    assert 0 < tally.predicted <= tally.simulated <= tally.predicted + counts
    assert tally.peaks == tally.plan.depths
    assert yosys.memory_bits(rtl.sources, rtl.name, tmp_path) == tally.plan.memory_bits()["total"]
    assert observed(model) == observed(backend)

    for each in (backend, model):
        each.reset()
        each.stalls = Stalls(idle=0.6, stall=0.5, seed=1)
        each.run(case.graph, case.frames, case.parameters)
    # Outputs also drain while a design waits for packets, and the cycle model has no such waits.
    # Nor has it the memory in which a frame that is handed over waits out its port's pauses.
    is_unmodelled = case.graph.packet_source or case.graph.replay_source
    assert observed(model) == observed(backend) or is_unmodelled


def observed(backend):
    return [
        (t.simulated, t.peaks, t.reads, t.writes, t.packets, t.stalls | t.held)
        for t in backend.tallies.values()
    ]


def test_every_operator_has_a_case():
    declared = {
        cls
        for module in pkgutil.iter_modules(operators.__path__, f"{operators.__name__}.")
        for name, cls in vars(import_module(module.name)).items()
        if isinstance(cls, type) and issubclass(cls, Operator) and not name.startswith("_")
    }
    stages = [stage for make in CASES.values() for stage in make().graph.stages.values()]
    assert declared - {cls for stage in stages for cls in type(stage.operator).__mro__} == set()
