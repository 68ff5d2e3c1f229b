"""The kNN kernel against pykdtree, on one thread: python benchmarks/knn_kernel.py [SCAN]

Ours is timed from float points to neighbours and distances in the input's row order: split,
quantisation, search and decoding. pykdtree's is its build and its exact query.
"""

import os
import sys
import time

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from pykdtree.kdtree import KDTree

import streamgrid as sg
from streamgrid.geometry.recall import found_slots
from streamgrid.pipelines.knn import Knn
from streamgrid.sim.backend import Backend

K = 16
REPEATS = 9


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def main():
    pipeline = Knn()
    cloud = sg.read(sys.argv[1]) if len(sys.argv) > 1 else pipeline.scene(0)[0]
    pipeline = pipeline.resolved([cloud])
    points, graph, backend = np.ascontiguousarray(cloud.points), pipeline.graph(), Backend()
    neighbors = backend.run(graph, [cloud])[0]["neighbors"]
    contenders = (lambda: backend.run(graph, [cloud]), lambda: KDTree(points).query(points, K))
    ours, peer = np.median([[cpu_seconds(f) for f in contenders] for _ in range(REPEATS)], axis=0)
    step = pipeline.approximation.resolution
    found, slots = found_slots(points, np.ones(len(points), bool), neighbors, step)
    print(f"{len(points):,} points, k={K}, median CPU time of {REPEATS}")
    print(f"streamgrid {ours * 1e3:6.1f} ms, recall {found / slots:.4f}")
    print(f"pykdtree   {peer * 1e3:6.1f} ms, exact")
    print(f"ratio      {peer / ours:6.2f}")


if __name__ == "__main__":
    main()
