"""CPU time of a network the size of the standard PointNet++, with random weights.

    python benchmarks/dense_network.py [--rtl] [--load] [--macs-per-multiplier 524288]

Times the kernels on a batch of shapes, and with --rtl one shape through Verilator.
"""

import argparse
import os
from collections.abc import Sequence

import numpy as np

import streamgrid as sg
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl.backend import RtlBackend

CHUNKS, POINTS, BATCH = 16, 1024, 8


def network(macs_per_multiplier: int, load: bool) -> sg.Graph:
    rng = np.random.default_rng(0)

    def layers(parts: list[sg.Stream], widths: Sequence[int], relu: bool = True) -> sg.Stream:
        for width in widths:
            inputs = sum(f.count or 1 for part in parts for f in part.type.fields.values())
            multiplier, shift = sg.multiplier_and_shift(0.02 / inputs**0.5)
            layer = sg.dense(
                parts,
                rng.integers(-127, 128, (width, inputs)),
                multiplier=multiplier,
                shift=shift,
                relu=relu,
                multipliers=-(-parts[0].type.tokens * inputs * width // macs_per_multiplier),
                load=load,
            )
            parts = [layer]
        return layer

    def around(centres: sg.Stream, points: sg.Stream, k: int) -> tuple[sg.Stream, sg.Stream]:
        index = sg.knn(centres, points, k=k, units=1).index
        neighbours = sg.gather(index, points)
        return index, neighbours.map(lambda n, c: (n.xyz - c.xyz).steps() >> 2, centres.broadcast())

    points = sg.source(chunk=POINTS // CHUNKS, chunks=CHUNKS, bits=10, leaf=8, deadline=None)
    first = sg.sample(points, 512 // CHUNKS)["x", "y", "z"]
    second = sg.sample(first, 128 // CHUNKS)["x", "y", "z"]
    features = layers([around(first, points, 32)[1]], (64, 64, 128)).reduce("max", 32)
    index, offsets = around(second, first, 64)
    features = layers([offsets, sg.gather(index, features)], (128, 128, 256)).reduce("max", 64)
    places = second.map(lambda p: p.xyz.steps() >> 2)
    shape = layers([places, features], (256, 512, 1024)).reduce("max", "frame")
    return sg.Graph(logits=layers([layers([shape], (512, 256))], (40,), relu=False))


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rtl", action="store_true")
    parser.add_argument("--load", action="store_true")
    parser.add_argument("--macs-per-multiplier", type=int, default=2**19)
    options = parser.parse_args()
    shapes = list(np.random.default_rng(1).normal(size=(BATCH, POINTS, 3)))
    clock = cpu_seconds()

    def lap(task: str, share: int = 1) -> None:
        nonlocal clock
        print(f"{task:<28}{(cpu_seconds() - clock) / share:8.2f} s", flush=True)
        clock = cpu_seconds()

    graph, kernels = network(options.macs_per_multiplier, options.load), Backend()
    lap("trace")
    plan = kernels.plan(graph, shapes)
    lap("plan")
    counts = plan.activity(1)
    print(
        f"{counts['multiply_accumulates']:,} MACs on {counts['multipliers']:,} multipliers, "
        f"{plan.memory_bits()['weights'] // 8:,} bytes of weights, period {plan.period:,}, "
        f"latency {plan.latency:,}"
    )
    kernels.run(graph, shapes[:1])
    lap("first shape, with warm-up")
    kernels.run(graph, shapes)
    lap("kernels, for each shape", BATCH)
    if options.rtl:
        rtl = RtlBackend(planner=lambda _: plan)
        rtl.rtl(plan)
        lap("emit")
        rtl.run(graph, shapes[:1])
        lap("compile and simulate")
        rtl.run(graph, shapes[:1])
        lap("simulate")


if __name__ == "__main__":
    main()
