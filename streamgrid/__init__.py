"""StreamGrid: streaming point-cloud hardware from a dataflow graph."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `streamgrid --help` does not wait for numba or Amaranth.
_PUBLIC = {
    "errors": ["CheckError", "GraphError", "InputError", "StreamGridError", "ToolError"],
    "cloud.pointcloud": ["PointCloud"],
    "cloud.files": ["read", "write"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'streamgrid' has no attribute {name!r}")
    return getattr(import_module(f"streamgrid.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
