"""How well and how fast the chip draws a Gaussian scene, and what fine-tuning wins back.

    python benchmarks/splatting.py SCENE.ply... [--parts PART...] [--views N] [--steps N]

`quality` scores an orbit against the exact float renderer, framed and then three times enlarged.
`rtl` draws one view of each kind in the Verilog and in the cycle model. `speed` gives the cycles
and the reads at larger sizes, `deadline` what a guarantee costs, and `compare` the figures beside
`gscore`. `host` is `quality` for `render=host`. `tuning` needs torch; it trains on 16 small views,
and scores 4 from between them. `--picture FILE` saves the generated scene as the RTL draws it.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import streamgrid as sg
from streamgrid.pipelines.splat import Splat, psnr
from streamgrid.pipelines.splat.cameras import write_cameras
from streamgrid.units import BITS_IN_KIB

ZOOM, SIDE, TUNING_SIDE = 3, 256, 128
# One design for scenes of up to this degree, as it is routed.
ROUTED = {"degree": 2}
HOST_DESIGNS = {
    "default": {},
    "`grid=80,60,75`": {"grid": (80, 60, 75)},
    "`chunk=1024 window=1`": {"chunk": 1024, "window": 1},
    "`sort=false`": {"sort": False},
}
COARSE = {"grid": (8, 8, 8), "chunk": 64, "window": 1}


def views(scene, count, side=None, zoom=1):
    """An orbit with `side` pixels on its longer side."""
    cameras = Splat(orbit=count).views(scene)
    longer = "width" if cameras[0].width > cameras[0].height else "height"
    cameras = [camera.resized(**{longer: side}) for camera in cameras]
    return [replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy) for camera in cameras]


def run(scene, cameras, backend="cycle", **settings):
    with tempfile.TemporaryDirectory() as folder:
        write_cameras(path := Path(folder, "cameras.json"), cameras)
        return sg.run("splat", scene, backend=backend, settings={"cameras": str(path), **settings})


def scores(report):
    return f"{report['quality']['psnr']:.1f} ({report['quality']['psnr_worst_view']:.1f})"


def useful(report):
    """The share of the lanes' cycles that blend a visible fragment into an unfinished pixel."""
    activity = report["activity"]
    cycles = activity["blending_lanes"] * report["cycles"]["simulated"]
    return f"{activity['blended_fragments'] / cycles:.0%}"


def quality(scene, args):
    for kind, zoom in (("framed", 1), ("enlarged", ZOOM)):
        report = run(scene, views(scene, args.views, SIDE, zoom)).report
        yield (
            kind,
            scores(report),
            f"{report['cycles']['simulated'] // args.views:,}",
            useful(report),
        )


def rtl(scene, args):
    for kind, zoom in (("framed", 1), ("enlarged", ZOOM)):
        cameras = views(scene, 1, SIDE, zoom)
        report, model = (run(scene, cameras, each, **ROUTED).report for each in ("rtl", "cycle"))
        cycles = (f"{each['cycles']['simulated']:,}" for each in (report, model))
        yield (
            kind,
            report["mismatches"],
            *cycles,
            f"{report['quality']['psnr']:.1f}",
            useful(report),
        )


def speed(scene, args):
    sizes = [views(scene, 1), Splat(width=1920, height=1080).views(scene)]
    for cameras in sizes:
        report = run(scene, cameras).report
        read = next(
            s["activity"]["dram_bits"] for s in report["stages"] if s["name"] == "gaussians"
        )
        token_bits = 8 * (32, 64, 64, 128)[report["settings"]["degree"]]
        yield (
            f"{cameras[0].width} × {cameras[0].height}",
            f"{report['quality']['psnr']:.1f}",
            f"{report['cycles']['simulated']:,}",
            useful(report),
            f"{read / token_bits / len(scene.points):.2f}",
            f"{report['memory_bits']['total'] / BITS_IN_KIB:.1f}",
        )


def deadline(scene, args):
    for cycles in (400_000, 200_000, 100_000):
        report = run(scene, views(scene, 1, SIDE), deadline=cycles).report
        times = (f"{report['cycles'][kind]:,}" for kind in ("simulated", "worst_case"))
        yield f"{cycles:,}", *times, f"{report['quality']['psnr']:.1f}"


def compare(scene, args):
    (camera,) = views(scene, 1, SIDE)
    for lanes, count in ((2, 1), (2, args.views), (16, 1)):
        settings = {"lanes": lanes, "orbit": count, "width": camera.width, "height": camera.height}
        rows = sg.compare("splat", scene, designs=["gscore"], settings=settings).report["designs"]
        ours, theirs = rows["streamgrid"], rows["gscore"]
        energies = (f"{row['energy_with_host_pj'] / count / 1e6:,.0f}" for row in (ours, theirs))
        yield lanes, count, f"{theirs['cycles'] / ours['cycles']:.2f}×", *energies


def host(scene, args):
    for kind, zoom in (("framed", 1), ("enlarged", ZOOM)):
        cameras = views(scene, args.views, zoom=zoom)
        reports = [
            run(scene, cameras, render="host", **own).report for own in HOST_DESIGNS.values()
        ]
        yield kind, f"{reports[0]['quality']['covered']:.0%}", *map(scores, reports)


def tuning(scene, args):
    from streamgrid.pipelines.splat import fine_tune

    cameras = views(scene, 32, TUNING_SIDE)
    seen, unseen = cameras[::2], cameras[1::8]
    half = run(scene, seen[:1]).report["cycles"]["simulated"] // 2
    for label, settings in (("coarse", COARSE), (f"`deadline={half}`", {"deadline": half})):
        before, start = run(scene, unseen, **settings).outputs, time.process_time()
        tuned = fine_tune(scene, seen, pipeline=Splat().with_settings(settings), steps=args.steps)
        seconds, after = time.process_time() - start, run(tuned, unseen, **settings).outputs
        both = (f"{psnr(each['image'], before['image_exact']):.1f}" for each in (before, after))
        yield label, *both, args.steps, f"{seconds:.0f} s"


PARTS = {
    quality: ["views", "PSNR", "cycles a view", "useful"],
    rtl: ["view", "mismatches", "cycles in RTL", "in the cycle model", "PSNR", "useful"],
    speed: ["pixels", "PSNR", "cycles", "useful", "reads", "KiB"],
    deadline: ["deadline", "cycles", "worst case", "PSNR"],
    compare: ["lanes", "views", "speed", "µJ a view", "`gscore`'s"],
    host: ["views", "covered", *HOST_DESIGNS],
    tuning: ["design", "before", "after", "steps", "CPU time"],
}


def save_picture(path):
    with tempfile.TemporaryDirectory() as folder:
        sg.run("splat", None, Path(folder, "out"), settings={"width": 480, **ROUTED})
        shutil.copyfile(Path(folder, "out", "image.png"), path)


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--views", type=int, default=8)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    if args.picture:
        save_picture(args.picture)
    scenes = {path.name.split(".")[0]: sg.read(path) for path in args.scenes}
    for part in map(parts.get, args.parts if scenes else ()):
        print(f"\n| scene | {' | '.join(PARTS[part])} |\n{'|---' * (1 + len(PARTS[part]))}|")
        for name, scene in scenes.items():
            for cells in part(scene, args):
                print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
