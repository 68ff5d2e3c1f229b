"""The command line that runs a study's best setting."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path

from streamgrid.commands.design_options import DesignOptions
from streamgrid.commands.job import Inputs, Job
from streamgrid.commands.options import JobOptions
from streamgrid.host.loading import PipelineLike
from streamgrid.settings import setting_text
from streamgrid.sim.cost.technology import Layer


def command_for(
    winner: Job,
    pipeline: PipelineLike | None,
    inputs: Inputs,
    output: Path,
    axes: Iterable[str],
    options: JobOptions,
) -> str:
    """How to run `winner`: from `pipeline` if its name and settings say all, else from `output`."""
    settings, defaults = winner.pipeline.settings(), winner.loaded.pipeline.settings()
    named, shown = str(output), set(axes)
    # A sensor brings defaults of its own, so a setting that is left out may not keep its value.
    with_sensor = settings.get("lidar") or "lidar" in (options.get("settings") or {})
    if (
        isinstance(pipeline, str | PathLike)
        and winner.options == DesignOptions()
        and not winner.loaded.options.get("bandwidth")
        and not with_sensor
    ):
        named = str(pipeline)
        # What was `auto` is given too, since it could resolve otherwise under the new settings.
        shown |= {name for name, value in settings.items() if value != defaults.get(name)}
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [str(each) for each in given if isinstance(each, str | PathLike)]
    words = ["streamgrid", "run", named, *paths, "-o", str(output / "best")]
    for name in filter(shown.__contains__, settings):
        words += ["--set", f"{name}={setting_text(settings[name])}"]
    # A folder keeps the design's options, but not these.
    same_run = {name: options.get(name) or None for name in ("limit", "seed")}
    for name, value in {**same_run, **(options.get("reading") or {})}.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", setting_text(value)]
    for layer in winner.tech:
        words += [word for value in _tech_values(layer) for word in ("--tech", value)]
    # Only the cycle backend waits for DRAM.
    if winner.options.bandwidth or winner.technology.waits:
        words += ["--backend", "cycle"]
    return shlex.join(words)


def _tech_values(layer: Layer) -> Iterator[str]:
    if not isinstance(layer, Mapping):
        yield str(layer)
        return
    # A DRAM brings its own prices, so it must come before a `dram_bit_pj`.
    for name in sorted(layer, key=lambda name: name != "dram"):
        value = layer[name]["value"] if isinstance(layer[name], Mapping) else layer[name]
        yield f"{name}={setting_text(value)}"
