"""Planning in a process that was forked after its parent had planned."""

import multiprocessing

import numpy as np
import pytest

import streamgrid as sg


def solved_bits():
    cloud = np.random.default_rng(0).normal(size=(100, 3))
    report = sg.plan("knn", cloud, settings={"k": 4}).report
    assert report["optimal"] and report["constraints"]["pruned"] > 0
    return report["memory_bits"]["total"]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_worker_and_its_parent_both_go_on_planning():
    bits = solved_bits()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(solved_bits).get(timeout=120) == bits
    assert solved_bits() == bits
