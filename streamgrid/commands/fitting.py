"""Finds the fastest folding of a pipeline's graphs that a device has room for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from streamgrid.commands.synth.estimate import Estimate
from streamgrid.commands.targeting import FrameLoad, ever_faster
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.schedule.folding import SLOWER
from streamgrid.errors import CheckError

Periods = Mapping[str, int]


def fastest_that_fits(
    graphs: Mapping[str, Graph], load: FrameLoad, estimated: Callable[[Periods], Estimate]
) -> Periods:
    """Each graph's period, or if nothing fits those that take the least hardware.

    Before the least folding come longer periods still, in which maps share more.
    """
    ladder: list[Sequence[int]] = list(ever_faster(load, graphs))
    ladder[:0] = ([period * factor for period in ladder[0]] for factor in reversed(SLOWER))
    steps = [dict(zip(graphs, periods, strict=True)) for periods in ladder]
    fits, too_large = 0, len(steps)
    while too_large - fits > 1:
        middle = (fits + too_large) // 2
        if estimated(steps[middle]).shortfall():
            too_large = middle
        else:
            fits = middle
    return steps[fits]


def check_fit(estimate: Estimate, *, has_target: bool) -> None:
    if shortfall := estimate.shortfall():
        folding = "the least folding that meets the target" if has_target else "its least folding"
        raise CheckError(
            f"the design does not fit {estimate.device.name}: at {folding} it needs {shortfall}. "
            f"Use a larger device, {'a lower rate, ' * has_target}or settings that give that stage "
            "less to do or to hold."
        )
