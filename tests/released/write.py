"""Writes `folders/`, `inputs/` and `surface.json` with the StreamGrid that Python imports.

The committed files come from the release, commit 9a8373d, and are never written again by later
code: they are what it is held to. With a checkout of that commit in RELEASE:

    PYTHONPATH=RELEASE python tests/released/write.py
"""

import json  # noqa: I001
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from surface import surface

# These are the release's module paths, which stay as they are when today's code moves.
import streamgrid as sg
from streamgrid.cloud.rgbd_scene import room_frames
from streamgrid.cloud.scenes import street_scan
from streamgrid.pipelines.splat.gaussians import knot_scene
from streamgrid.training import Architecture, Level, load_data, train
from streamgrid.training.datasets.generated import CLASSES, PARTS, generated
from streamgrid.training.datasets.shapes import DataSet

FOLDERS, INPUTS = Path("folders"), Path("inputs")
SCAN = ["scan.ply"]
SEARCH = {"chunk": 16, "leaf": 2, "deadline": 24, "k": 4}
KDTREE = {"engine": "kdtree", "chunk": 16, "deadline": 8, "k": 2, "group": 2, "banks": 2}
ODOMETRY = {"chunk": 32, "leaf": 4, "deadline": 96, "k": 4}
SPLAT = {"chunk": 8, "window": 2, "grid": (3, 3, 3), "width": 16, "height": 16}
TARGET = {"target": sg.Target(cycles_per_point=8), "top": "finder", "normalize": "basic"}
# A solver that runs out of time may stop at another schedule on another machine.
UNSOLVED = {"target": sg.Target(solver_seconds=0)}
# By folder: the pipeline, its inputs, its settings and any other options.
RUNS = {
    "denoise": ("denoise", SCAN, SEARCH, {}),
    "denoise-defaults": ("denoise", ["drive0.ply"], {}, {}),
    "knn": ("knn", ["scan.ply", "room0.ply"], SEARCH, {"tech": INPUTS / "technology.toml"}),
    "knn-kdtree": ("knn", SCAN, KDTREE, {}),
    "range": ("range", SCAN, SEARCH | {"radius": 0.1}, TARGET),
    "voxelize": ("voxelize", SCAN, {"chunk": 16, "voxel": 2.0}, {}),
    "rgbd": ("rgbd", ["room0.ply", "room1.ply"], {"chunk": 16, "voxel": 0.5}, {}),
    "splat": ("splat", ["knot.ply"], SPLAT, {}),
    "odometry": ("odometry", ["drive0.ply", "drive1.ply"], ODOMETRY, {}),
    "classify": ("classify", ["shape.ply"], {"multipliers": 16}, UNSOLVED),
    "segment": ("segment", ["shape.ply"], {"multipliers": 16, "weights": "stream"}, UNSOLVED),
    "script": ("../../examples/set_abstraction.py", SCAN, {"radius": 4.0}, {}),
    "blocks": ("../../examples/extending/own_blocks.py", SCAN, {}, {}),
    "declared": ("../../examples/declared/paper.toml", [], {"points.points": 64}, {}),
    "trained": (FOLDERS / "model", ["shape.ply"], {}, {}),
}


def write_inputs():
    INPUTS.mkdir()
    clouds = {
        "scan": street_scan(beams=6, columns=60, strays=12),
        "knot": knot_scene(0, 120),
        "shape": sg.PointCloud(load_data(points=256).test.points[0]),
    }
    for number, room in enumerate(room_frames(frames=2, width=16, height=12)):
        clouds[f"room{number}"] = room
        drive = street_scan(advance=0.3 * number, beams=16, columns=360, strays=0)
        clouds[f"drive{number}"] = drive
    for name, cloud in clouds.items():
        sg.write(INPUTS / f"{name}.ply", cloud)
    table = next(Path(sg.__file__).parent.rglob("technology.toml")).read_text()
    slower = table.replace('"22 nm"', '"slow"').replace("value = 1000", "value = 250")
    (INPUTS / "technology.toml").write_text(slower.replace("value = 0.002\n", "value = 0.005\n"))


def write_model():
    levels = (Level(16, 0.6, 4, (4, 6)),)
    small = Architecture(points=64, levels=levels, summary=(12,), outputs=len(CLASSES))
    shapes = DataSet(generated(32, 64, 1), generated(8, 64, 2), CLASSES, PARTS)
    settings = {"chunks": 4, "deadline": 24}
    train("classify", shapes, FOLDERS / "model", preset=small, settings=settings, epochs=3)


def add_ports(folder, inputs):
    """A run on the cycle backend emits no Verilog, so its ports come from a build of the folder."""
    with tempfile.TemporaryDirectory() as built:
        sg.build(folder, inputs, built)
        for ports in Path(built).rglob("ports.json"):
            kept = folder / ports.relative_to(built)
            kept.parent.mkdir(parents=True)
            shutil.copyfile(ports, kept)


def shrink():
    """Removes what only a person looks at, and compresses the arrays."""
    for pattern in ("*.png", "*.html", "trace.json"):
        for path in FOLDERS.rglob(pattern):
            path.unlink()
    for path in FOLDERS.rglob("outputs.npz"):
        np.savez_compressed(path, **dict(np.load(path)))


if __name__ == "__main__":
    with chdir(Path(__file__).parent):
        write_inputs()
        write_model()
        for name, (pipeline, files, settings, options) in RUNS.items():
            inputs = [INPUTS / file for file in files]
            sg.run(pipeline, inputs, FOLDERS / name, backend="cycle", settings=settings, **options)
            add_ports(FOLDERS / name, inputs)
        sweep = {"window": [1, 3], "deadline": [8, 16]}
        fixed = {"chunk": 16, "leaf": 2, "k": 4, "split": "azimuth"}
        scan = INPUTS / "scan.ply"
        sg.explore("knn", scan, FOLDERS / "sweep", settings=fixed, sweep=sweep, workers=0)
        shrink()
        Path("surface.json").write_text(json.dumps(surface(), indent=1) + "\n")
