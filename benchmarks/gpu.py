"""The GPU kernels beside plain torch: python benchmarks/gpu.py

First 32 clouds of 4,096 points, and then the share of index work in a training step of the standard
PointNet++. Times are medians of wall-clock time, and each waits for the device. Under
TRITON_INTERPRET=1 it runs on tiny sizes instead, which tests this script and measures nothing.
"""

import os
import time
from statistics import median

import torch
import triton

import streamgrid as sg
from streamgrid import training
from streamgrid.training.network.approximations import EXACT, approximation_for

os.environ["STREAMGRID_KERNELS"] = "triton"
IS_TRIAL = triton.knobs.runtime.interpret
DEVICE = "cpu" if IS_TRIAL else "cuda"
CLOUDS, POINTS, CENTERS, K, REPEATS = (2, 32, 4, 4, 1) if IS_TRIAL else (32, 4096, 512, 16, 20)
RADIUS = 0.2


def milliseconds(function):
    def once():
        start = time.perf_counter()
        function()
        if not IS_TRIAL:
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    # The first calls compile, and fill the allocator's cache.
    return median([once() for _ in range(REPEATS + 3 * (not IS_TRIAL))][-REPEATS:])


def plain_sample(points, count):
    frames = torch.arange(len(points), device=points.device)
    picks, nearest = [torch.zeros_like(frames)], torch.full_like(points[..., 0], torch.inf)
    while len(picks) < count:
        nearest = nearest.minimum((points - points[frames, picks[-1], None]).square().sum(-1))
        picks.append(nearest.argmax(1))
    return torch.stack(picks, 1)


def plain_knn(queries, points, k):
    return torch.cdist(queries, points).topk(k, largest=False)


def plain_ball(queries, points, k):
    distances, indices = plain_knn(queries, points, k)
    return indices.where(distances <= RADIUS, indices[..., :1])


def operations():
    points = torch.rand(CLOUDS, POINTS, 3, device=DEVICE) * 2 - 1
    centers = training.group(points, plain_sample(points, CENTERS))
    sizes = {"chunk": 16, "leaf": 4, "deadline": 16} if IS_TRIAL else {}
    tiles = sg.Approximation(split="axis", resolution=2**-10, **sizes)
    pairs = {
        f"sample {CENTERS}": (
            lambda: plain_sample(points, CENTERS),
            lambda a: training.farthest_point_sample(points, CENTERS, approximation=a),
        ),
        f"knn, k={K}": (
            lambda: plain_knn(points, points, K).indices,
            lambda a: training.knn(points, K, approximation=a),
        ),
        f"ball query, k={2 * K}": (
            lambda: plain_ball(centers, points, 2 * K),
            lambda a: training.ball_query(RADIUS, 2 * K, points, centers, approximation=a),
        ),
        "three_nn": (
            lambda: plain_knn(points, centers, 3).indices,
            lambda a: training.three_nn(points, centers, approximation=a)[1],
        ),
    }
    print(
        f"| {CLOUDS} × {POINTS:,} points | torch | exact | same indices | split, with a deadline |"
    )
    print("|---|---|---|---|---|")
    for name, (plain, ours) in pairs.items():
        theirs = milliseconds(plain)
        exact, split = (milliseconds(lambda a=a, ours=ours: ours(a)) for a in (None, tiles))
        same = (plain() == ours(None)).float().mean()
        cells = [f"{each:.2f} ms, {theirs / each:.1f}×" for each in (exact, split)]
        print(f"| {name} | {theirs:.2f} ms | {cells[0]} | {same:.2%} | {cells[1]} |")


def step(name, settings):
    architecture = training.Architecture.preset("classify", "standard", 10)
    if IS_TRIAL:
        level = training.Level(centers=16, radius=0.5, k=4, widths=(8,))
        architecture = training.Architecture(points=64, levels=(level,), summary=(8,), outputs=10)
    model = training.PointNet2(architecture, approximation_for(architecture.points, settings))
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    shapes = torch.tensor(training.normalized(torch.randn(CLOUDS, architecture.points, 3))).to(
        DEVICE
    )
    labels = torch.randint(10, (CLOUDS,), device=DEVICE)

    def train():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(shapes), labels).backward()
        optimizer.step()

    index, whole = milliseconds(lambda: model.neighborhoods(shapes)), milliseconds(train)
    print(f"| {name} | {index:.2f} ms | {whole:.2f} ms | {index / whole:.1%} |")


def main():
    if not IS_TRIAL and not torch.cuda.is_available():
        raise SystemExit("This needs a CUDA device, and a torch that was built for one.")
    torch.manual_seed(0)
    where = "Triton's interpreter: these times mean nothing"
    print(where if IS_TRIAL else torch.cuda.get_device_name(), end="\n\n")
    operations()
    print("\n| a training step | index work | whole step | share |\n|---|---|---|---|")
    step("exact", EXACT)
    step("default approximation", {})


if __name__ == "__main__":
    main()
