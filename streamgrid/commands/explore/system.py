"""The axes of a sweep that are no setting of the pipeline: DRAM's bandwidth, and the technology."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from streamgrid.commands.job import Job
from streamgrid.errors import InputError
from streamgrid.settings import Setting, Settings
from streamgrid.sim.cost.technology import FIGURES

PREFIX = "system."
BANDWIDTH = "bandwidth"


def names_in_system(job: Job) -> list[str]:
    """What a sweep can vary. The figures that are tables are left out."""
    scalars = (name for name in FIGURES if not isinstance(getattr(job.technology, name), tuple))
    return [BANDWIDTH, *scalars]


def parted(known: Collection[str], values: Settings) -> tuple[Settings, Settings]:
    """The pipeline's settings among `values`, and the system's. A `known` name is a setting's."""
    own = {name: value for name, value in values.items() if name in known}
    return own, {name.removeprefix(PREFIX): v for name, v in values.items() if name not in own}


def in_system(job: Job, system: Settings) -> Job:
    """`job` with that bandwidth, and those figures laid over its technology."""
    options = job.options
    if BANDWIDTH in system and system[BANDWIDTH] != options.bandwidth:
        # The periods that fitted a device were chosen with other buffers at the ports.
        options = replace(options, bandwidth=system[BANDWIDTH], periods={})  # type: ignore[arg-type]
    figures = {name: value for name, value in system.items() if name != BANDWIDTH}
    return replace(job, options=options, tech=[*job.tech, figures] if figures else job.tech)


def check_system(job: Job, axes: Mapping[str, Sequence[Setting]]) -> None:
    """Refuses a value that no design could have, before any is evaluated."""
    for axis, values in axes.items():
        name = axis.removeprefix(PREFIX)
        if name != axis and name in axes:
            raise InputError(f"{name} and {axis} are the same axis. Give one.")
        if name == "clock_mhz" and job.options.target.clock:
            raise InputError("--clock replaces clock_mhz, so a sweep of it would change nothing.")
        for value in values:
            _ = in_system(job, {name: value}).technology
