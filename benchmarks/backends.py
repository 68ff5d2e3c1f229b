"""Every bundled pipeline on both backends, under one pattern of pauses.

    python benchmarks/backends.py [NAME or DIR...]

Any difference in outputs, cycles, peaks or memory accesses gives status 1.
"""

import sys

import numpy as np
from small_settings import SMALL

import streamgrid as sg
from streamgrid.cloud.scenes import street_scan

# The earliest schedule, since a solver that runs out of time may not give the same one twice.
OPTIONS = {"idle": 0.3, "stall": 0.4, "target": sg.Target(solver_seconds=0)}


def inputs_of(pipeline):
    if pipeline == "odometry":
        return [street_scan(beams=16, columns=300, strays=0, advance=x) for x in (0, 0.3)]
    frames = sg.bundled_pipelines().get(pipeline, sg.bundled_pipelines()["classify"]).scene(0)
    return [frame.select(np.arange(len(frame.points)) < 3000) for frame in frames[:2]]


def agree(name):
    pipeline, settings = SMALL.get(name, (name, {}))
    if pipeline == "odometry":
        settings = {**settings, "iterations": 2}
    rtl, cycle = (
        sg.run(pipeline, inputs_of(pipeline), backend=backend, settings=settings, **OPTIONS)
        for backend in ("rtl", "cycle")
    )
    same = all(rtl.report[key] == cycle.report[key] for key in ("cycles", "buffers", "activity"))
    same &= all(np.array_equal(v, cycle.outputs[n], equal_nan=True) for n, v in rtl.outputs.items())
    print(f"{name}: {'same' if same else 'DIFFERENT'}, {rtl.report['cycles']}", flush=True)
    return same


if __name__ == "__main__":
    verdicts = [agree(name) for name in sys.argv[1:] or SMALL]
    sys.exit(not all(verdicts))
