import multiprocessing
import os
import threading

import numpy as np
import pytest
import torch

import streamgrid as sg
from streamgrid import geometry, threads
from streamgrid.sim.backend import Backend
from streamgrid.threads import in_pieces, thread_count

SLOW = 10**9


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)


def meet_on_two_threads():
    barrier = threading.Barrier(2, timeout=20)
    return sorted(in_pieces(lambda start, stop: barrier.wait(), 2, SLOW))


def test_the_least_limit_holds(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for limit, expected in {"": 8, "0": 8, "many": 8, "12": 8, "6,2": 6}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert thread_count() == expected
    monkeypatch.setenv("NUMBA_NUM_THREADS", "5")
    assert thread_count() == 5
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    assert thread_count() == 1


@pytest.mark.parametrize("count", [0, 1, 3, 1001])
def test_pieces_cover_the_range_in_order_even_when_nested(four_threads, count):
    def listed(start, stop):
        inner = in_pieces(lambda a, b: range(start + a, start + b), stop - start, SLOW)
        return [item for piece in inner for item in piece]

    assert [item for piece in in_pieces(listed, count, SLOW) for item in piece] == [*range(count)]


def test_an_error_on_any_thread_reaches_the_caller(four_threads):
    barrier, caller = threading.Barrier(2, timeout=20), threading.current_thread()

    def fail_in_the_helper(start, stop):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise KeyError("helper")

    with pytest.raises(KeyError, match="helper"):
        in_pieces(fail_in_the_helper, 2, SLOW)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(four_threads):
    assert meet_on_two_threads() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet_on_two_threads).get(60) == [0, 1]


@pytest.mark.parametrize("settings", [{}, {"deadline": None}, {"engine": "kdtree"}])
def test_threads_change_no_result(monkeypatch, settings):
    points = np.random.default_rng(0).integers(0, 12, (3, 400, 3)).astype(float)

    def results():
        source = sg.source(split="azimuth", chunk=64, resolution=1, **{"deadline": 48, **settings})
        found, backend = sg.knn(source, k=5), Backend()
        graph = sg.Graph(i=found.index, d=found.distance2, picks=sg.sample(source, 4).index)
        return [
            backend.run(graph, list(points)),
            backend.tallies[graph].counted,
            geometry.radius_search(points, 2.0).distances2,
            geometry.farthest_point_sample(points, 9),
        ]

    alone = results()
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    monkeypatch.setattr(threads, "_LEAST_NANOSECONDS", 1)
    np.testing.assert_equal(results(), alone)
