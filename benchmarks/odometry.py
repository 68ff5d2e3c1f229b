"""Each step of the odometry pipeline against small_gicp and reference poses, with its costs.

    python benchmarks/odometry.py [SCANS...] [--poses FILE] [--every N] [--limit N]
        [--backend rtl] [--set K=V]

Each of SCANS is a folder of scans or a capture. FILE has a pose on each line in KITTI's format,
from each scan to the first. `--every 2` takes every other scan, which doubles the speed of the
drive. With no SCANS it takes generated drives, whose true poses are known: one of 16 beams pitched
by 45 degrees, and skewed sweeps at 20 m/s and 30 degrees a second, with and without `deskew`.
"""

import argparse
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import small_gicp

import streamgrid as sg
from streamgrid.cli.options import assignments
from streamgrid.host import Settings
from streamgrid.pipelines.odometry.trajectory import step_differences
from streamgrid.units import BITS_IN_KIB

sys.path.append(str(Path(__file__).parents[1]))
from tests.pipelines.odometry.drives import SIXTEEN, drive, street

HEADER = """\
| drive | flagged | runs: first step, later | cycles a scan | µJ a scan | KiB | against \
| worst step, mm | mean | worst step, ° | mean | end, m | end, ° |
|---|---|---|---|---|---|---|---|---|---|---|---|---|"""


def peer_poses(frames: list[sg.PointCloud], step: np.ndarray) -> np.ndarray:
    """GICP on 0.25 m voxels. Each step starts from the one before, and the first from `step`."""
    clouds = (frame.points[np.isfinite(frame.points).all(axis=1)].astype(float) for frame in frames)
    prepared, poses = (small_gicp.preprocess_points(cloud, 0.25) for cloud in clouds), [np.eye(4)]
    for (target, tree), (source, _) in pairwise(prepared):
        step = small_gicp.align(target, source, tree, step).T_target_source
        poses.append(poses[-1] @ step)
    return np.array(poses)


def measure(
    name: str,
    frames: list[sg.PointCloud],
    truth: np.ndarray | None,
    backend: str,
    settings: Settings,
    with_peer: bool = False,
) -> None:
    result = sg.run("odometry", frames, backend=backend, settings=settings)
    poses, runs, report = result.outputs["poses"], result.outputs["iterations"], result.report
    others = {} if truth is None else {"reference": truth}
    if with_peer:
        # From standing it misses a fast first step, so it starts from ours, to the nearest metre.
        start = np.eye(4)
        start[:3, 3] = poses[1, :3, 3].round()
        others["small_gicp"] = peer_poses(frames, start)
    costs = (
        f"| {name} | {np.count_nonzero(result.outputs['status'])} of {len(frames)} "
        f"| {runs[1]}, {runs[2:].mean() if len(runs) > 2 else 0:.1f} "
        f"| {report['cycles']['simulated'] // len(frames):,} "
        f"| {report['energy_with_host_pj'] / len(frames) / 1e6:.0f} "
        f"| {report['memory_bits']['total'] / BITS_IN_KIB:.1f}"
    )
    for against, other in others.items():
        metres, degrees = step_differences(poses, other)
        (end,), (turned,) = step_differences(poses[[0, -1]], other[[0, -1]])
        print(
            f"{costs} | {against} | {1000 * metres.max():.0f} | {1000 * metres.mean():.0f} "
            f"| {degrees.max():.3f} | {degrees.mean():.3f} | {end:.3f} | {turned:.2f} |",
            flush=True,
        )


def generated(backend: str, settings: Settings) -> None:
    pitched = drive(street(11), 5, 1.0, 1.0, beams=SIXTEEN, columns=1800, pitch=45)
    measure("16 beams, pitched", *pitched, backend, settings)
    for side, turn in (("left", 3), ("right", -3)):
        skewed = drive(street(12), 6, 2.0, turn, beams=np.linspace(3, -24, 48), skewed=True)
        for deskew in (False, True):
            name = f"turning {side}, deskew={deskew}"
            measure(name, *skewed, backend, {**settings, "deskew": deskew})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans", nargs="*")
    parser.add_argument("--poses")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--backend", default="cycle")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    settings = assignments("--set", args.set)
    print(HEADER)
    if not args.scans:
        generated(args.backend, settings)
    for path in args.scans:
        frames, truth = list(sg.read_frames([path], limit=args.limit)), None
        if args.poses:
            truth = np.tile(np.eye(4), (len(frames), 1, 1))
            truth[:, :3] = np.loadtxt(args.poses)[: len(frames)].reshape(-1, 3, 4)
            truth = truth[:: args.every]
        measure(path, frames[:: args.every], truth, args.backend, settings, with_peer=True)


if __name__ == "__main__":
    main()
