"""What the split sort costs a Gaussian scene, and what fine-tuning wins back.

    python benchmarks/splatting.py SCENE.ply... [--parts quality rtl tuning] [--steps N]

`quality` scores 8 views of an orbit against an exact sort, framed and then three times enlarged.
`rtl` streams one view of the whole scene through the Verilog. `tuning` needs torch; it trains on
16 small views under a coarse split, and scores 8 views from between them.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import streamgrid as sg
from streamgrid.pipelines.splat import Splat, psnr, render
from streamgrid.sim.backend import Backend
from streamgrid.units import BITS_IN_KIB

DESIGNS = {
    "default": {},
    "`grid=80,60,75`": {"grid": (80, 60, 75)},
    "`chunk=1024 window=1`": {"chunk": 1024, "window": 1},
    "`sort=false`": {"sort": False},
}
COARSE = {"grid": (8, 8, 8), "chunk": 64, "window": 1}
ZOOM = 3
TUNING_SIDE = 192


def split_images(scene, cameras, settings):
    design = Splat().with_settings(settings).resolved([scene])
    orders = design.split(scene).orders(Backend(), design.graph(), scene["scale"], cameras)
    return np.stack([render(scene, *view) for view in zip(cameras, orders, strict=True)])


def quality(name, scene, steps):
    framed = Splat(orbit=8).views(scene)
    enlarged = [replace(camera, fx=ZOOM * camera.fx, fy=ZOOM * camera.fy) for camera in framed]
    for kind, cameras in (("framed", framed), ("enlarged", enlarged)):
        exact = np.stack([render(scene, camera) for camera in cameras])
        cells = [name, kind, f"{(exact.max(axis=3) > 1 / 255).mean():.0%}"]
        for settings in DESIGNS.values():
            images = split_images(scene, cameras, settings)
            cells.append(f"{psnr(images, exact):.1f} ({min(map(psnr, images, exact)):.1f})")
        print(f"| {' | '.join(cells)} |", flush=True)


def rtl(name, scene, steps):
    report = sg.run("splat", scene).report
    cycles, memory = report["cycles"], report["memory_bits"]["total"]
    print(
        f"| {name} | {len(scene.points):,} | {report['mismatches']} | {cycles['simulated']:,} | "
        f"{cycles['predicted']:,} | {memory / BITS_IN_KIB:.1f} KiB |",
        flush=True,
    )


def tuning(name, scene, steps):
    from streamgrid.pipelines.splat import fine_tune

    cameras = Splat(orbit=32).views(scene)
    side = "width" if cameras[0].width > cameras[0].height else "height"
    cameras = [camera.resized(**{side: TUNING_SIDE}) for camera in cameras]
    seen, unseen = cameras[::2], cameras[1::4]
    exact = [render(scene, camera) for camera in unseen]
    start = time.process_time()
    tuned = fine_tune(scene, seen, pipeline=Splat().with_settings(COARSE), steps=steps)
    seconds = time.process_time() - start
    before, after = (psnr(split_images(each, unseen, COARSE), exact) for each in (scene, tuned))
    print(f"| {name} | {before:.1f} dB | {after:.1f} dB | {steps} | {seconds:.0f} s |", flush=True)


PARTS = {
    "quality": (quality, ["views", "covered", *DESIGNS]),
    "rtl": (rtl, ["Gaussians", "mismatches", "cycles in RTL", "predicted", "memory"]),
    "tuning": (tuning, ["before", "after", "steps", "CPU time"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--steps", type=int, default=64)
    args = parser.parse_args()
    for measure, columns in map(PARTS.get, args.parts):
        print(f"\n| scene | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
        for path in args.scenes:
            measure(path.name.split(".")[0], sg.read(path), args.steps)


if __name__ == "__main__":
    main()
