"""One set-abstraction layer of PointNet++, from points to features, checked in RTL.

python examples/set_abstraction.py
streamgrid run examples/set_abstraction.py:set_abstraction scan.ply -o out --set radius=0.5
"""

import numpy as np

import streamgrid as sg

# With these weights, each feature is how far a neighbourhood reaches along one direction.
DIRECTIONS = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])


def set_abstraction(samples: int = 4, k: int = 8, radius: float = 0.3) -> sg.Graph:
    points = sg.source(chunk=32, bits=10, leaf=4, deadline=32)
    centres = sg.sample(points, samples)
    found = sg.range_search(centres, points, radius=radius, k=k, units=1)
    neighbours = sg.gather(found.index, points)
    offsets = neighbours.map(lambda n, centre: n.xyz - centre.xyz, centres.broadcast())
    features = sg.dense(offsets, DIRECTIONS, relu=True, multiplier=1, shift=0, multipliers=3)
    return sg.Graph(rows=centres.index, features=features.reduce("max", k))


if __name__ == "__main__":
    sphere = np.random.default_rng(0).normal(size=(512, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    result = sg.run(set_abstraction, sg.PointCloud(sphere))
    report, rows, features = result.report, result.outputs["rows"], result.outputs["features"]
    print(f"{len(sphere)} points gave {len(rows)} centres of {features.shape[1]} features")
    print(f"row {rows[0]} reaches {features[0]} steps along +x, +y, +z, -x, -y, -z")
    print(f"{report['cycles']['simulated']:,} cycles in RTL, {report['mismatches']} mismatches")
