"""The line of a pipeline's Python that made a stage or a parameter."""

from __future__ import annotations

import inspect
import linecache
from dataclasses import dataclass
from pathlib import PurePath

# A user's script is imported under this, followed by its file's name.
SCRIPT_MODULE = "streamgrid_script_"
_BUNDLED = ("streamgrid.pipelines.", "streamgrid.host.network")
# Code that builds on behalf of its caller.
_PASSED_OVER = ("streamgrid", "copy", "copyreg", "dataclasses", "functools")


@dataclass(frozen=True)
class SourceLine:
    """`file` has no folder of the user's. It `is_script` if it is one that a command loaded."""

    file: str
    number: int
    text: str
    is_script: bool


def calling_line() -> SourceLine | None:
    """The innermost call in progress that is a user's or a bundled pipeline's."""
    frame = inspect.currentframe()
    while frame is not None:
        module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        is_bundled = module.startswith(_BUNDLED)
        if is_bundled or module.partition(".")[0] not in _PASSED_OVER:
            parts = PurePath(path).parts[-(module.count(".") + 1 if is_bundled else 1) :]
            text = linecache.getline(path, frame.f_lineno).strip()
            return SourceLine(
                "/".join(parts), frame.f_lineno, text, module.startswith(SCRIPT_MODULE)
            )
        # What a command makes for itself has no line in the pipeline.
        frame = None if module.startswith("streamgrid.commands.") else frame.f_back
    return None
