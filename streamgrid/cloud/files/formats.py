"""Which reader and writer a file name selects."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.errors import InputError

# Suffix to module and function. A module is imported on first use, with whatever it depends on.
READERS = {
    ".bin": ("raw", "read"),
    ".npy": ("npy", "read_npy"),
    ".npz": ("npy", "read_npz"),
}


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name on every error about it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error


def read_file(path: Path, options: ReadOptions) -> PointCloud:
    with blaming(path):
        if path.suffix.lower() not in READERS:
            raise InputError(f"its suffix is not one of the formats: {', '.join(READERS)}.")
        if path.stat().st_size == 0:
            raise InputError("the file is empty (0 bytes). Copy or export it again.")
        module, function = READERS[path.suffix.lower()]
        reader = getattr(import_module(f"{__package__}.{module}"), function)
        return reader(path, options)
