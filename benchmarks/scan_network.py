"""The network of examples/whole_scans.py: its mIoU, its memory, and its RTL.

    python benchmarks/scan_network.py miou --lidar DIR -o runs [--seed 0]
    python benchmarks/scan_network.py memory --lidar DIR -o runs
    python benchmarks/scan_network.py rtl --lidar DIR -o runs [--capture FILE.pcap]

DIR has the drives kitti_00 to kitti_10. `miou` comes first, and trains the network twice for equal
steps: split and in 8 bits, and exact in floats. A finished run is not repeated.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

import streamgrid as sg
from streamgrid.training import Network, export, integer_forward

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import whole_scans

TRAIN, TEST = ("kitti_00", "kitti_02", "kitti_03"), ("kitti_05", "kitti_10")
RTL_POINTS = 5000


def miou(args: argparse.Namespace, file: Path) -> None:
    drives = [whole_scans.labelled_scans(args.lidar / name) for name in TRAIN]
    scans = [scan for name in TEST for scan in whole_scans.labelled_scans(args.lidar / name)]

    def show(name: str, logits_of) -> None:
        with torch.no_grad():
            scores = whole_scans.ious(logits_of, scans)
        print(f"| {name} | {scores.mean():.2f} |", *(f"{s:.1f} |" for s in scores), flush=True)

    def exactly(name: str, approximation: sg.Approximation | None):
        """The module's own forward pass, which samples and searches the whole scan."""
        weights, module = file.with_suffix(f".{name}.pt"), whole_scans.ScanNetwork().eval()
        if not weights.is_file():
            model = whole_scans.trained(drives, approximation, seed=args.seed)
            if approximation:
                export(model).save(file)
            torch.save(model.module.state_dict(), weights)
        module.load_state_dict(torch.load(weights))
        return lambda points: module(torch.tensor(points)[None])[0]

    unsplit = exactly("split", whole_scans.WEDGES)
    show("split, 8 bits", lambda points: integer_forward(Network.load(file), [points]))
    show("the same weights, exact, floats", unsplit)
    show("trained exact, floats", exactly("exact", None))


def memory(args: argparse.Namespace, file: Path) -> None:
    scan = args.lidar / TEST[0] / "velodyne" / "000000.bin"
    report = sg.compare(file, scan, designs=["unsplit"]).report
    for name, row in report["designs"].items():
        kib, microjoules = row["memory_bits"] / 8192, row["energy_with_host_pj"] / 1e6
        print(f"| {name} | {kib:,.0f} KiB | {row['cycles']:,} cycles | {microjoules:,.0f} µJ |")


def rtl(args: argparse.Namespace, file: Path) -> None:
    if args.capture:
        result = sg.run(file, args.capture, limit=1)
        same = f"{np.count_nonzero(result.outputs['labels'] >= 0):,} labels"
    else:
        points = whole_scans.labelled_scans(args.lidar / TEST[0])[0][0][:RTL_POINTS]
        result, expected = sg.run(file, points), integer_forward(Network.load(file), [points])
        equal = np.array_equal(np.nan_to_num(result.outputs["logits"]) * 256, expected)
        same = "identical" if equal else "DIFFERENT"
    report = result.report
    print(same, {key: report[key] for key in ("mismatches", "cycles", "memory_bits", "host_steps")})


def main() -> None:
    checks = {check.__name__: check for check in (miou, memory, rtl)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--lidar", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--capture", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.output.mkdir(exist_ok=True)
    checks[args.check](args, args.output / f"scans-{args.seed}.npz")


if __name__ == "__main__":
    main()
