"""Trains a small network on labelled KITTI scans, through which whole LiDAR turns then stream.

python examples/whole_scans.py --train kitti_00 kitti_02 kitti_03 --test kitti_05 -o scans.npz
streamgrid run scans.npz kitti_05/velodyne/000000.bin -o out
streamgrid run scans.npz capture.pcap -o out

Each folder has SemanticKITTI's `velodyne/` and `labels/`. With none it only converts the network.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import streamgrid as sg
from streamgrid import training
from streamgrid.training import ball_query, farthest_point_sample, group, three_nn

# SemanticKITTI's classes, merged. The others are ignored.
CLASSES = {
    "ground": (40, 44, 48, 49, 60, 72),
    "structure": (50, 51, 52, 80, 81),
    "vegetation": (70, 71),
    "vehicle": (10, 11, 13, 15, 16, 18, 20, 252, 256, 257, 258, 259),
}
IGNORED = -1
# With a split by angle and no count of chunks, frames may have any length.
WEDGES = sg.Approximation(split="azimuth", chunk=1024, deadline=1024, leaf=8, resolution=2**-7)
PIECE, BATCH, STEPS = 6144, 6, 500
IN_8_BITS = 0.15


class MLP(nn.Sequential):
    def __init__(self, channels, *widths):
        super().__init__()
        for width in widths:
            norm = nn.BatchNorm1d(width, momentum=0.03)
            self.extend([nn.Linear(channels, width, bias=False), norm, nn.ReLU()])
            channels = width

    def forward(self, x):
        return super().forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


class ScanNetwork(nn.Module):
    """Two levels down and up. It sees offsets and heights, and pools nothing over the frame."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = MLP(3 + 1, 12, 24), MLP(3 + 24, 24, 48)
        self.middle, self.last = MLP(48 + 24, 32, 16), MLP(16 + 1, 12)
        self.logits = nn.Linear(12, len(CLASSES))

    def forward(self, xyz):
        height = xyz[..., 2:]
        fine_xyz, fine = down(self.fine, xyz, height, thinning=8, radius=0.6, k=12)
        coarse_xyz, coarse = down(self.coarse, fine_xyz, fine, thinning=4, radius=2.0, k=16)
        fine = up(self.middle, fine_xyz, fine, coarse_xyz, coarse)
        return self.logits(up(self.last, xyz, height, fine_xyz, fine))


def down(mlp, xyz, features, thinning, radius, k):
    centers = group(xyz, farthest_point_sample(xyz, xyz.shape[1] // thinning))
    ball = ball_query(radius, k, xyz, centers)
    offsets = (group(xyz, ball) - centers.unsqueeze(2)) * (4 / radius)
    return centers, mlp(torch.cat([offsets, group(features, ball)], -1)).amax(2)


def up(mlp, xyz, features, centers, above):
    distances, nearest = three_nn(xyz, centers)
    closeness = 1 / (distances**2 + 1e-8)
    weights = closeness / closeness.sum(2, keepdim=True)
    return mlp(torch.cat([(group(above, nearest) * weights.unsqueeze(3)).sum(2), features], -1))


def labelled_scans(folder):
    """Each scan's points in the order of their angle, and their merged classes."""
    scans = []
    for labels in sorted(Path(folder, "labels").glob("*.label")):
        scan = sg.read(Path(folder, "velodyne", f"{labels.stem}.bin"))
        order = np.arctan2(scan.points[:, 1], scan.points[:, 0]).argsort()
        members = [np.isin(scan["semantic"], numbers) for numbers in CLASSES.values()]
        scans.append((scan.points[order], np.select(members, range(len(CLASSES)), IGNORED)[order]))
    if not scans:
        raise SystemExit(f"{folder} has no labels/*.label.")
    return scans


def pieces(drives, rng):
    """A batch of wedges, each of a random drive, turned, mirrored, stretched and lifted."""
    batch, classes = [], []
    for drive in rng.integers(len(drives), size=BATCH):
        points, labels = drives[drive][rng.integers(len(drives[drive]))]
        rows = (rng.integers(len(points)) + np.arange(PIECE)) % len(points)
        flat = points[rows, 0] + 1j * points[rows, 1]
        # It must not come to lie across the seam of the turn.
        flat = flat * np.exp(1j * (rng.uniform(-2.8, 2.8) - np.angle(flat[PIECE // 2])))
        piece = np.stack([flat.real, flat.imag * rng.choice((-1, 1)), points[rows, 2]], 1)
        batch.append(piece * rng.uniform(0.9, 1.1) + (0, 0, rng.uniform(-0.2, 0.2)))
        classes.append(labels[rows])
    return torch.tensor(np.stack(batch)).float(), torch.tensor(np.stack(classes))


def trained(drives, approximation=WEDGES, steps=STEPS, seed=0):
    """The converted model. Under an approximation, its last steps are in 8 bits."""
    torch.manual_seed(seed)
    rng, calibration = np.random.default_rng(seed), np.random.default_rng((seed, 1))
    model = training.convert(ScanNetwork(), pieces(drives, calibration)[0], approximation)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps, pct_start=0.1)
    for step in range(steps):
        if approximation and step == int(steps * (1 - IN_8_BITS)):
            model.quantize(pieces(drives, calibration)[0] for _ in range(8))
        points, classes = pieces(drives, rng)
        loss = F.cross_entropy(model(points).flatten(0, 1), classes.flatten(), ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rates.step()
    return model.eval()


def ious(logits_of, scans):
    """Each class's intersection over union, in percent, over all labelled points of `scans`."""
    guesses = np.concatenate([logits_of(points).argmax(1) for points, _ in scans])
    classes = np.concatenate([labels for _, labels in scans])
    pairs = [((guesses == n) & (classes != IGNORED), classes == n) for n in range(len(CLASSES))]
    return np.array([100 * (a & b).sum() / max((a | b).sum(), 1) for a, b in pairs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", nargs="+", default=[])
    parser.add_argument("--test", nargs="+", default=[])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("-o", "--output", default="scans.npz")
    args = parser.parse_args()
    if not args.train:
        model = training.convert(ScanNetwork(), 40 * torch.rand(1, PIECE, 3), WEDGES)
        print(*model.weight_bits(), sep="\n")
        return
    network = training.export(trained(list(map(labelled_scans, args.train)), steps=args.steps))
    network.save(args.output)
    if scans := [scan for folder in args.test for scan in labelled_scans(folder)]:
        scores = ious(lambda points: training.integer_forward(network, [points]), scans)
        print(
            dict(zip(CLASSES, scores.round(1).tolist(), strict=True)), f"mIoU {scores.mean():.1f}"
        )


if __name__ == "__main__":
    main()
