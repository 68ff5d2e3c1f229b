"""Turns a deadline that is a share of a full search into steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from streamgrid.cloud.approximation import Approximation
from streamgrid.dataflow.search import Search
from streamgrid.errors import InputError
from streamgrid.sim.backend import Backend


def with_profiled_deadline(
    approximation: Approximation, run: Callable[[Approximation, Backend], object]
) -> Approximation:
    """If the deadline is a share, makes it that share of the mean steps of a full search.

    `run` runs the searches on typical frames, with the approximation and the backend it is given.
    """
    share = approximation.deadline
    if not isinstance(share, float):
        return approximation
    backend = Backend(split=approximation.split, resolution=approximation.resolution)
    run(replace(approximation, deadline=None), backend)
    steps = queries = 0
    for tally in backend.tallies.values():
        for stage in tally.plan.graph.stages.values():
            search = stage.operator.search
            if search is None or search.deadline is not None:
                continue
            events = tally.activity(stage)
            # An engine that counts no queries scans its whole window.
            asked = events.get("queries", tally.periods * stage.operator.type.tokens)
            scanned = asked * _points_in_window(search)
            steps += events["distance_evaluations"] if "queries" in events else scanned
            queries += asked
    if not steps:
        raise InputError(
            f"deadline={share:g} is a share of a full search, but this input gave no search to "
            "profile. Give a number of steps."
        )
    return replace(approximation, deadline=math.ceil(share * steps / queries))


def _points_in_window(search: Search) -> int:
    given, window = search.references.type, search.window
    return int(given.window_members(window, window.span * given.tokens).sum(1).max()) * given.chunk
