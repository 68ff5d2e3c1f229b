"""Pipelines of several graphs, whether they name them or plan them themselves."""

from dataclasses import dataclass

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.commands import design_options, job

POINTS = np.random.default_rng(0).random((64, 3))


def two_graphs():
    points, others = (sg.source(chunk=32, split="serial") for _ in range(2))
    return sg.Graph(high=points.z > 0.5), sg.Graph(near=sg.knn(others, k=2, deadline=16).index)


@dataclass(frozen=True, kw_only=True)
class Hosted(sg.Pipeline):
    def host(self, backend, frames, heights, search):
        backend.host_steps.add("sort", 100)
        backend.host_steps.add("deal out", 7, for_split=True)
        return backend.run(heights, frames)[0] | backend.run(search, frames)[0]


class Named(Hosted):
    def graphs(self):
        return dict(zip(("heights", "search"), two_graphs(), strict=True))


class Planned(Hosted):
    def graphs(self):
        """A helper of its own, under a name that was free."""
        return two_graphs()

    def plan(self, backend, frames):
        return [backend.plan(graph, frames) for graph in self.graphs()]


@pytest.mark.parametrize("kind", [Named, Planned])
def test_graphs_are_numbered_in_reports_and_forced_depths(kind):
    result = sg.run(kind, POINTS, backend="cycle")
    assert np.array_equal(result.outputs["high"], POINTS[:, 2] > 0.5)
    assert {stage["name"][:2] for stage in result.report["stages"]} == {"0/", "1/"}
    name, depth = next((b["name"], b["depth"]) for b in reversed(result.report["buffers"]))
    forced = sg.plan(kind, POINTS, depths={name: depth + 5}).report["buffers"][-1]
    assert (forced["name"], forced["depth"]) == (name, depth + 5)
    with pytest.raises(sg.InputError, match="no buffer '2/"):
        sg.plan(kind, POINTS, depths={f"2/{name[2:]}": depth})


def test_a_job_plans_each_graph_once_for_all_its_backends(monkeypatch):
    planned, schedule = [], design_options.schedule
    monkeypatch.setattr(
        design_options, "schedule", lambda g, **how: planned.append(g) or schedule(g, **how)
    )
    prepared = job.prepare(Named, POINTS, target=sg.Target(cycles_per_point=64))
    prepared.backend(), prepared.backend()
    assert list(prepared.plans) == ["heights", "search"]
    assert len(planned) == 2


@pytest.mark.parametrize("kind", [Named, Planned])
def test_a_baseline_is_spared_the_steps_of_a_split_whatever_their_names(kind):
    designs = sg.compare(kind, POINTS, designs=["unsplit", "split"]).report["designs"]
    steps = {name: design["breakdown"]["host_bytes"] for name, design in designs.items()}
    assert (steps["split"]["sort"], steps["split"]["deal out"]) == (100, 7)
    assert steps["unsplit"].keys() == {"sort", "quantise"}
    assert designs["split"]["quality"]["recall"] > designs["streamgrid"]["quality"]["recall"]


@pytest.mark.parametrize("given", [{}, two_graphs(), {"a": None}], ids=["empty", "tuple", "none"])
def test_what_is_no_dict_of_graphs_is_refused(given):
    with pytest.raises(sg.InputError, match="a dict of different ones"):
        sg.plan(type("Wrong", (Hosted,), {"graphs": lambda self: given}), POINTS)


def test_several_graphs_need_a_host_function():
    with pytest.raises(sg.InputError, match=r"needs a host\(\)"):
        sg.run(type("Idle", (sg.Pipeline,), {"graphs": Named.graphs}), POINTS, backend="cycle")


def test_a_host_function_is_normalizable_only_if_it_says_so():
    with pytest.raises(sg.InputError, match="cannot be mapped back"):
        sg.plan(Named, POINTS, normalize="basic")
    assert sg.plan(
        type("Willing", (Named,), {"normalizable": True}), POINTS, normalize="basic"
    ).plans
