import numpy as np
import pytest
from amaranth.lib import data
from amaranth.sim import Simulator

import streamgrid as sg
from streamgrid.rtl_templates.parts.distance_unit import DistanceUnit
from streamgrid.sim.cycle.backend import CycleBackend

BITS, K, COUNT = 8, 3, 24


def squared_in_rtl(points, distance_bits):
    """Each point in turn is the query, and all are its candidates."""
    place = {"x": BITS, "y": BITS, "z": BITS, "valid": 1}
    more = {"index": 0, "first": 1, "last": 1}
    layouts = data.StructLayout(place), data.StructLayout(place | more)
    unit, cycles = DistanceUnit(*layouts, K, BITS, distance_bits), []
    tokens = [{"x": x, "y": y, "z": z, "valid": 1} for x, y, z in points.tolist()]

    async def bench(context):
        for query in tokens:
            context.set(unit.query, query)
            for number, candidate in enumerate(tokens):
                ends = {"first": number == 0, "last": number == COUNT - 1}
                context.set(unit.candidate, candidate | ends)
                await context.tick()
                cycles.append(context.get(unit.squaring))

    simulator = Simulator(unit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return sum(cycles)


@pytest.mark.parametrize(("extent", "distance_bits"), [(6, 18), (40, 18), (256, 18), (99, 9)])
def test_energy_counts_the_cycles_in_which_the_multipliers_work(extent, distance_bits):
    points = np.random.default_rng(extent).integers(0, extent, (COUNT, 3))
    stream = sg.source(split="serial", chunk=COUNT, leaf=4, resolution=1, bits=BITS)
    found = sg.knn(stream, k=K, window=1, distance_bits=distance_bits)
    graph, backend = sg.Graph(near=found.distance2), CycleBackend()
    backend.run(graph, [points.astype(float)])
    counted = backend.tallies[graph].counted["knn.scan"]
    assert counted["distances_squared"] == squared_in_rtl(points, distance_bits) < COUNT**2
