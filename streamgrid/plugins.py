"""Finds what a setting names: one of ours by its short name, or a user's as `module:Name`."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from streamgrid.errors import InputError

_DRAWINGS = {
    "graph": "streamgrid.report.drawing.diagram:draw_graph",
    "plan": "streamgrid.report.drawing.explain:plan_html",
}


def drawing(name: str) -> Callable[..., str]:
    """What draws a graph or a plan in a notebook. It is found on first use, as an engine is."""
    return find("drawing", name, _DRAWINGS)


def find(setting: str, name: str, bundled: Mapping[str, str]) -> Any:
    """The object called `name`; `bundled` maps short names to `module:Name`."""
    module, colon, attribute = bundled.get(name, name).partition(":")
    if not colon:
        raise InputError(
            f"{setting}={name} is unknown. Use {', '.join(bundled)}, or your own as module:Name."
        )
    # The console script, unlike `python -m`, leaves the working folder off the path.
    if name not in bundled and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(import_module(module), attribute)
    except Exception as error:
        # Importing runs the user's module, which may raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{setting}={name} cannot be loaded: {cause}.") from error
