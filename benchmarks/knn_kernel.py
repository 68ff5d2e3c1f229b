"""The kNN kernel against pykdtree: python benchmarks/knn_kernel.py [SCAN] [--threads N]

Ours is timed from float points to neighbours and distances in the input's row order: split,
quantisation, search and decoding. pykdtree's is its build and its exact query. Those are CPU
times on one thread. `--threads N` instead compares our wall-clock time on N threads with that on
one, and needs N idle cores.
"""

import argparse
import os
import time
from dataclasses import replace

import numpy as np

import streamgrid as sg
from streamgrid.geometry.recall import found_slots
from streamgrid.pipelines.knn import Knn
from streamgrid.sim.backend import Backend
from streamgrid.threads import thread_count

K = 16
REPEATS = 15


def medians(clock, contenders):
    """The contenders take turns. The first round, which may compile, does not count."""

    def seconds(function):
        start = clock()
        function()
        return clock() - start

    return np.median([[*map(seconds, contenders)] for _ in range(REPEATS + 1)][1:], axis=0)


def search_on(threads, pipeline, cloud):
    graph, backend = pipeline.graph(), Backend()

    def search():
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if thread_count() < threads:
            raise SystemExit(f"This process may use only {thread_count()} of {threads} cores.")
        return backend.run(graph, [cloud])[0]["neighbors"]

    return search


def against_pykdtree(pipeline, cloud):
    os.environ["OMP_NUM_THREADS"] = "1"
    from pykdtree.kdtree import KDTree  # It reads that limit as it loads.

    points, chosen = np.ascontiguousarray(cloud.points), pipeline.approximation
    unhurried = replace(pipeline, approximation=replace(chosen, deadline=None))
    searches = [search_on(1, each, cloud) for each in (pipeline, unhurried)]
    *ours, peer = medians(time.process_time, [*searches, lambda: KDTree(points).query(points, K)])
    print(f"{len(points):,} points, k={K}, median CPU time of {REPEATS}")
    for name, search, seconds in zip(("streamgrid", "no deadline"), searches, ours, strict=True):
        found, slots = found_slots(points, np.ones(len(points), bool), search(), chosen.resolution)
        print(f"{name:11} {seconds * 1e3:6.1f} ms, recall {found / slots:.4f}")
    print(f"pykdtree    {peer * 1e3:6.1f} ms, exact")
    print(f"ratio       {peer / ours[0]:6.2f}")


def against_one_thread(pipeline, cloud, threads):
    one, many = medians(time.perf_counter, [search_on(n, pipeline, cloud) for n in (1, threads)])
    print(f"{len(cloud.points):,} points, k={K}, median wall-clock time of {REPEATS}")
    print(f"1 thread    {one * 1e3:6.1f} ms\n{threads} threads   {many * 1e3:6.1f} ms")
    print(f"ratio       {one / many:6.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    cloud = sg.read(args.scan) if args.scan else Knn().scene(0)[0]
    pipeline = Knn().resolved([cloud])
    if args.threads:
        against_one_thread(pipeline, cloud, args.threads)
    else:
        against_pykdtree(pipeline, cloud)


if __name__ == "__main__":
    main()
