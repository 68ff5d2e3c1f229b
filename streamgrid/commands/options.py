"""The options that every command on a pipeline takes; `plan` describes them."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import TypedDict

from streamgrid.dataflow.schedule.target import Target
from streamgrid.settings import Setting, Settings
from streamgrid.sim.cost.technology import Layers


class JobOptions(TypedDict, total=False):
    settings: Settings | None
    limit: int | None
    seed: int
    reading: Mapping[str, Setting | PathLike[str]] | None
    target: Target | None
    tech: Layers
    bandwidth: float | None
    depths: Mapping[str, int] | None
    top: str | None
    normalize: str | None
    device: str | None
    as_written: bool | None
    control: str | None
    bus_bits: int | None
    bus_clock: float | None
