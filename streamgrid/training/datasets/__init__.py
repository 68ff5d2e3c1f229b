"""Data sets of shapes: .npz, ModelNet and ShapeNet-Part as distributed, or generated ones."""

from __future__ import annotations

import zipfile
import zlib
from os import PathLike
from pathlib import Path

from streamgrid.checks import whole
from streamgrid.errors import InputError
from streamgrid.training.datasets import archives, folders
from streamgrid.training.datasets.generated import generated_data
from streamgrid.training.datasets.shapes import DataSet
from streamgrid.training.network.architecture import check_task

Data = str | PathLike[str] | DataSet | None
_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def load_data(data: Data = None, task: str = "classify", points: int = 1024) -> DataSet:
    """The checked shapes in a file or folder, or generated ones for None.

    Meshes, and text files of differing lengths, are sampled to `points` points a shape. The result
    has `class_names`, `part_names`, `train` and `test`; those have `points`, `labels` and `parts`.
    """
    check_task(task)
    points = whole("points", points)
    try:
        if data is None:
            data = generated_data(points)
        found = data if isinstance(data, DataSet) else _read(Path(data), task, points)
        return found.checked(task)
    except _DAMAGE as error:
        cause = str(error) if isinstance(error, InputError) else f"it is damaged ({error})."
        name = "the data set" if isinstance(data, DataSet) else data
        raise InputError(f"cannot train on {name}: {cause}") from error


def _read(path: Path, task: str, points: int) -> DataSet:
    if not path.exists():
        raise InputError("it does not exist.")
    if path.suffix == ".npz":
        return archives.read_npz(path, task)
    if archives.visible(path, "*.h5"):
        return archives.read_hdf5(path)
    if (path / folders.CATEGORIES).is_file():
        return folders.read_shapenet_part(path, points)
    if archives.visible(path, "*_shape_names.txt"):
        return folders.read_modelnet_text(path, points)
    if archives.visible(path, "*/train/*.off"):
        return folders.read_modelnet_meshes(path, points)
    raise InputError(
        "it is not a data set. Give an .npz file, a folder of .h5 files, or the top folder of "
        "ModelNet (with CLASS/train/*.off or *_shape_names.txt) or of ShapeNet-Part "
        f"(with {folders.CATEGORIES})."
    )
