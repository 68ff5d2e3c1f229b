"""`obstacles` behind a sensor, beside the same chain on one CPU core.

    python benchmarks/obstacles.py CAPTURE... [--backend cycle] [--mhz 60] [--set K=V]

The design is the least that takes 2.62 M pixels a second at that clock. The exit status is 1 unless
it needs no host, and sends each voxel at most 1.05 times and at most half the bytes that came in.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import streamgrid as sg
from streamgrid.cli.options import assignments
from streamgrid.driver.beats import port_of
from streamgrid.driver.packets import payloads
from streamgrid.geometry import voxelize
from streamgrid.host import quick_backend
from streamgrid.pipelines.obstacles.pipeline import Obstacles
from streamgrid.units import BITS_IN_KIB

TURNS = 2
PIXELS_A_SECOND = 128 * 2048 * 10
MOST_REPEATS, MOST_BYTES = 1.05, 0.5


def latency(plan, lidar, clock):
    """The most seconds from a packet's arrival until the voxels that end in it have left.

    The design stops while it has no pixels, so it needs so many more packets, and then the time to
    pass the last of them.
    """
    (output,), pixel_cycles = plan.graph.outputs, plan.period / lidar.pixels
    leaves, chunk = plan.writes(output.name), output.operator.type.chunk
    packets = math.ceil(leaves.at(chunk - 1) / pixel_cycles / lidar.layout.pixels)
    return packets * lidar.packet_seconds + lidar.layout.pixels * pixel_cycles / clock


def cpu_seconds(pipeline, turns):
    """The best of three, for decoded turns: in floats with scipy's tree, and by our own kernels."""
    backend, graph = quick_backend(pipeline), pipeline.graph()

    def in_floats():
        return [voxelize(pipeline.exact(turn), pipeline.voxel) for turn in turns]

    def timed(work):
        started = time.process_time()
        work()
        return time.process_time() - started

    chains = {"floats": in_floats, "kernels": lambda: pipeline.host(backend, turns, graph)}
    return {name: min(timed(work) for _ in range(3)) for name, work in chains.items()}


def meets_targets(capture, backend, clock, settings):
    turns, target = (
        list(sg.read_frames(capture, limit=TURNS)),
        sg.Target(cycles_per_point=clock / PIXELS_A_SECOND),
    )
    result = sg.run("obstacles", turns, backend=backend, settings=settings, target=target)
    report, (plan,), lidar = result.report, result.plans, turns[0].lidar
    quality, pixels = report["quality"], lidar.pixels * len(turns)
    sent = (quality["emitted"] + len(turns)) * port_of(plan.graph.outputs[0]).beat_bytes
    share = sent / sum(len(payloads(turn)) for turn in turns)
    pipeline = Obstacles().with_settings({**report["settings"], "lidar": lidar})
    rate = clock * lidar.pixels / plan.period
    on_cpu = {name: pixels / seconds for name, seconds in cpu_seconds(pipeline, turns).items()}
    print(
        f"{capture.name} ({backend}): {quality['voxels']:,.0f} voxels, each sent "
        f"{quality['emitted_per_voxel']:.3f} times, in {share:.2f} of the bytes; agreement "
        f"{quality['agreement']:.3f}; {report['memory_bits']['total'] / BITS_IN_KIB:.1f} KiB",
        f"at {clock / 1e6:g} MHz: {1000 * latency(plan, lidar, clock):.1f} ms from packet to "
        f"voxels, {rate / 1e6:.2f} M pixels a second, {rate / max(on_cpu.values()):.1f} times one "
        f"core ({', '.join(f'{name} {each / 1e6:.2f} M' for name, each in on_cpu.items())})",
        *report["warnings"],
        sep="\n  ",
        flush=True,
    )
    has_no_host = not report["host_steps"]
    return has_no_host and quality["emitted_per_voxel"] <= MOST_REPEATS and share <= MOST_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("captures", nargs="+", type=Path)
    parser.add_argument("--backend", default="rtl")
    parser.add_argument("--mhz", type=float, default=60)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    options = args.backend, args.mhz * 1e6, assignments("--set", args.set)
    met = [meets_targets(capture, *options) for capture in args.captures]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
