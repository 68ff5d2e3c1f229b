"""PointPillars' pillars, each with its count and the greatest of each feature, checked in RTL.

python examples/pillars.py
streamgrid run examples/pillars.py:pillars scan.bin -o out

A point's features are a dense layer of its place in its pillar. The paper's encoder also takes the
point's offset from the pillar's mean, which needs a second pass over the points.
"""

import numpy as np

import streamgrid as sg
from streamgrid.host import street_scan

STEP, SIDE = 0.02, 0.16
LOW, HIGH = (0, -39.68, -3), (69.12, 39.68, 1)
# A trained network has its own. These give how far a pillar's points reach in each direction.
WEIGHTS = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])


def pillars(chunk: int = 256, capacity: int = 224) -> sg.Graph:
    def is_inside(p: sg.Record) -> sg.Value:
        x, y, z = (p.xyz >= LOW) & (p.xyz < HIGH)
        return x & y & z

    def from_corner(p: sg.Record) -> dict[str, sg.Value]:
        return {"x": p.x, "y": p.y, "z": p.z - LOW[2]}

    def from_middle(p: sg.Record) -> sg.Vector:
        x, y, z = (p.xyz * 1).steps().floor()
        side, height = round(SIDE / STEP), round((HIGH[2] - LOW[2]) / STEP)
        return sg.Vector([x % side - side // 2, y % side - side // 2, z.clip(0, height)])

    scan = sg.source(chunk=chunk, split="azimuth", resolution=STEP, bits=14)
    points = scan.filter(is_inside).map(from_corner)
    features = sg.dense(points.map(from_middle), WEIGHTS, relu=True, multiplier=1, shift=0)
    featured = points.map(lambda p, each: {**p, "features": each}, features)
    merged = sg.voxelize(featured, (SIDE, SIDE, HIGH[2] - LOW[2]), keep="max", window=2)
    return sg.Graph(pillars=merged["x", "y", "count", "features"].compact(capacity))


if __name__ == "__main__":
    scan = street_scan(0).points
    result = sg.run(pillars, scan)
    report, counts = result.report, result.outputs["pillars_count"]
    inside = ((scan >= LOW) & (scan < HIGH)).all(axis=1)
    wanted = len(np.unique(np.floor(scan[inside, :2] / SIDE), axis=0))
    print(f"{inside.sum():,} points lie in {wanted:,} pillars")
    print(f"the hardware gave {len(counts):,} pillars of {counts.sum():,} points")
    print(f"{report['overflow']['compact_overflow']} did not fit")
    print(f"{report['cycles']['simulated']:,} cycles in RTL, {report['mismatches']} mismatches")
