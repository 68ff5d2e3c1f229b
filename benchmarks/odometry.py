"""Each step of the odometry pipeline against exact search, small_gicp and reference poses.

    python benchmarks/odometry.py [SCANS] [--poses FILE] [--every N] [--backend rtl] [--set K=V]

SCANS is a folder of scans; without it, a generated drive is used, whose true poses are known.
FILE has a pose on each line in KITTI's format, from each scan to the first. `--every 2` takes every
other scan, which doubles the speed of the drive.
"""

import argparse
import time
from itertools import pairwise

import numpy as np
import small_gicp

import streamgrid as sg
from streamgrid.cli.options import assignments
from streamgrid.cloud.files import read_frames
from streamgrid.cloud.scenes import street_scan
from streamgrid.pipelines.odometry import Odometry
from streamgrid.pipelines.odometry.trajectory import step_differences
from streamgrid.units import BITS_IN_KIB


def peer_poses(frames: list[sg.PointCloud]) -> np.ndarray:
    """GICP on 0.25 m voxels, each step starting from the one before."""
    clouds = [frame.points.astype(float) for frame in frames]
    poses, step = [np.eye(4)], np.eye(4)
    for target, source in pairwise(clouds):
        step = small_gicp.align(target, source, step, downsampling_resolution=0.25).T_target_source
        poses.append(poses[-1] @ step)
    return np.array(poses)


def drive(args: argparse.Namespace) -> tuple[list[sg.PointCloud], np.ndarray | None]:
    if args.scans is None:
        truth = np.tile(np.eye(4), (8, 1, 1))
        truth[:, 0, 3] = 1.5 * np.arange(8)
        return [street_scan(11, advance=x) for x in truth[:, 0, 3]], truth
    frames = list(read_frames([args.scans]))
    if args.poses is None:
        return frames, None
    truth = np.tile(np.eye(4), (len(frames), 1, 1))
    truth[:, :3] = np.loadtxt(args.poses)[: len(frames)].reshape(-1, 3, 4)
    return frames, truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scans", nargs="?")
    parser.add_argument("--poses")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--backend", default="cycle")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    frames, truth = drive(args)
    frames, settings = frames[:: args.every], assignments("--set", args.set)

    result = sg.run("odometry", frames, backend=args.backend, settings=settings)
    poses, report = result.outputs["poses"], result.report
    start = time.process_time()
    others = {"small_gicp": peer_poses(frames)}
    peer_seconds = time.process_time() - start
    others["exact search"] = (
        Odometry().with_settings(settings).resolved(frames).exact(frames)["poses"]
    )
    if truth is not None:
        others["reference poses"] = truth[:: args.every]

    steps = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    print(f"{len(frames)} scans, {steps.sum():.2f} m; the first step is {steps[0]:.2f} m")
    print(f"flagged: {np.count_nonzero(result.outputs['status'])}")
    print(f"iterations: {result.outputs['iterations'][1:].tolist()}")
    print(f"cycles a scan: {report['cycles']['simulated'] // len(frames):,} ({args.backend})")
    print(f"memory: {report['memory_bits']['total'] / BITS_IN_KIB:.1f} KiB")
    print(f"small_gicp: {1000 * peer_seconds / len(steps):.0f} ms of CPU a step\n")
    print("| against | worst step, mm | mean, mm | worst step, degrees | mean, degrees | end, m |")
    print("|---|---|---|---|---|---|")
    for name, other in others.items():
        metres, degrees = step_differences(poses, other)
        end = np.linalg.norm(poses[-1, :3, 3] - other[-1, :3, 3])
        print(
            f"| {name} | {1000 * metres.max():.1f} | {1000 * metres.mean():.1f} "
            f"| {degrees.max():.4f} | {degrees.mean():.4f} | {end:.3f} |"
        )


if __name__ == "__main__":
    main()
