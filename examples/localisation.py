"""Finds a sensor's pose in a map that is loaded on to the chip once.

The first frame stores the map. Every later one is a scan and a guess of its pose, for which the
chip sums the normal equations of point-to-plane ICP. The host solves those and guesses again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

import streamgrid as sg
from streamgrid.host import street_scan

STEP, CELL, MIDDLE = 0.004, 0.512, 2**15
UPPER = np.triu_indices(7)


def placed(point):
    rotation = sg.parameter("rotation", sg.fixed(18, 16, signed=True, count=9))
    shift = sg.parameter("shift", sg.fixed(18, signed=True, count=3))
    place = point.xyz.steps() - MIDDLE
    turned = sg.Vector(rotation[3 * i : 3 * i + 3].dot(place).floor() for i in range(3))
    x, y, z = (turned + shift + MIDDLE).clip(0, 2 * MIDDLE - 1).position()
    return {"x": x, "y": y, "z": z, "lever": turned >> 6}


def by_rank(neighbor):
    offset = sg.Vector([neighbor.dx, neighbor.dy, neighbor.dz]).steps()
    return {"count": 1, **{"abc"[i]: sg.where(neighbor.rank == i, offset, 0) for i in range(3)}}


def cross(a, b):
    return sg.Vector(a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1)))


def products(near, lever):
    """The normal is as long as the triangle is large, so thin triangles count for little."""
    normal = (cross(near.b - near.a, near.c - near.a) >> 8).clip(-512, 511)
    row = [*cross(lever, normal), *normal, normal.dot(near.a)]
    is_close = abs(row[6]) < abs(normal).max() * sg.parameter("limit", sg.fixed(8))
    row = sg.where(is_close & (near.count == 3), sg.Vector(row), 0)
    return sg.Vector(row[i] * row[j] for i, j in zip(*UPPER, strict=True))


@dataclass(frozen=True, kw_only=True)
class Localisation(sg.Pipeline):
    def graph(self):
        box = {"origin": [-MIDDLE * STEP] * 3, "resolution": STEP}
        points = sg.source(chunk=16, split="serial", **box).map(placed)
        stores = sg.parameter("stores", sg.fixed(1), default=0) == 1
        stored, queries = points.filter(lambda _: stores), points.filter(lambda _: ~stores)
        near = sg.resident(stored, queries, k=3, cell=CELL, capacity=2**16, name="map")
        terms = near.map(by_rank).reduce("sum", 3).map(products, points.lever)
        return sg.Graph(sums=terms.reduce("sum", "frame", longest=2**16))

    def host(self, backend, frames, graph):
        def run(cloud, pose, **others):
            parameters = {"rotation": pose[:3, :3], "shift": pose[:3, 3] / STEP, **others}
            return backend.run(graph, [cloud], parameters)[0]["sums"]

        pose, poses = np.eye(4), []
        run(frames[0], pose, stores=1, limit=0)
        for scan in frames[1:]:
            for limit in (200, 200, 100, 100, 50, 25):
                table = np.zeros((7, 7))
                table[UPPER] = run(scan, pose, limit=limit)[0]
                table += np.triu(table, 1).T
                turn, shift = np.linalg.solve(table[:6, :6], table[:6, 6]).reshape(2, 3)
                pose[:3, :3] = Rotation.from_rotvec(turn / 2**6).as_matrix() @ pose[:3, :3]
                pose[:3, 3] += shift * STEP
            poses.append(pose.copy())
        return {"poses": np.array(poses)}


def points_at(x, beams):
    return street_scan(advance=x, beams=beams, columns=500, strays=0).points


if __name__ == "__main__":
    surveyed = np.concatenate([points_at(x, 24) + np.array([x, 0, 0]) for x in (-4, 0, 5)])
    drive = [0.3, 0.65, 1.0]
    scans = [points_at(x, 16)[::3] for x in drive]
    result = sg.run(Localisation, [surveyed, *scans], backend="cycle")
    found = result.outputs["poses"][:, :3, 3]
    print(f"{result.report['overflow']['map_overflow']} of {len(surveyed)} points found no slot")
    print("positions:", found.round(3).tolist())
    assert np.allclose(found, [[x, 0, 0] for x in drive], atol=0.03)
