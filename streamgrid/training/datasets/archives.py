"""Data sets whose shapes are already arrays: one .npz file, or a folder of HDF5 files."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from streamgrid.errors import InputError, ToolError
from streamgrid.training.datasets.shapes import DataSet, Shapes

_NAME_LISTS = ("shape_names.txt", "all_object_categories.txt")


def read_npz(path: Path, task: str) -> DataSet:
    """`SPLIT_points`, `SPLIT_labels` or `SPLIT_categories`, and `SPLIT_parts` to segment."""
    if not zipfile.is_zipfile(path):
        raise InputError("it is truncated or not an .npz archive.")
    with np.load(path, allow_pickle=False) as arrays:

        def first_of(*names: str, needed: bool) -> np.ndarray | None:
            name = next((name for name in names if name in arrays), None)
            if name is None and needed:
                raise InputError(
                    f"it has no array {names[0]!r}, only {', '.join(arrays) or 'nothing'}. "
                    f"To {task}, it needs that for both train and test."
                )
            return None if name is None else arrays[name]

        def shapes(split: str) -> Shapes:
            points = _coordinates(first_of(f"{split}_points", needed=True))
            parts = first_of(f"{split}_parts", needed=task == "segment")
            labels = first_of(f"{split}_labels", f"{split}_categories", needed=task == "classify")
            return Shapes(
                points, np.zeros(points.shape[:1], int) if labels is None else labels, parts
            )

        def names(*keys: str) -> tuple[str, ...]:
            found = first_of(*keys, needed=False)
            return () if found is None else tuple(found.astype(str).ravel().tolist())

        classes, parts = names("class_names", "category_names"), names("part_names")
        train, scale = shapes("train"), first_of("scale", needed=False)
        if scale is None or scale.shape or arrays["train_points"].dtype.kind not in "iu":
            return DataSet(train, shapes("test"), classes, parts)
        return DataSet(train, shapes("test"), classes, parts, float(scale))


def read_hdf5(folder: Path) -> DataSet:
    """PointNet's files, with `data`, `label` and perhaps `pid`. Those named val train too."""
    train = sorted({*visible(folder, "*train*.h5"), *visible(folder, "*val*.h5")})
    test = visible(folder, "*test*.h5")
    if not train or not test:
        raise InputError("it needs .h5 files with train in their names, and some with test.")
    listed = next((folder / name for name in _NAME_LISTS if (folder / name).is_file()), None)
    names = () if listed is None else tuple(row[0] for row in rows_of(listed))
    return DataSet(_joined(train), _joined(test), names)


def visible(folder: Path, pattern: str) -> list[Path]:
    """The matches in order, less hidden files and folders, such as the `._` twins from macOS."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def rows_of(path: Path) -> list[list[str]]:
    """The words on each line that has any."""
    if not path.is_file():
        raise InputError(f"{path.name} is missing.")
    return [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _joined(paths: list[Path]) -> Shapes:
    try:
        import h5py
    except ImportError as error:
        raise ToolError("HDF5 files need h5py. Install the torch extra.") from error
    points, labels, parts = [], [], []
    for path in paths:
        with h5py.File(path, "r") as file:
            for name in ("data", "label"):
                if name not in file:
                    raise InputError(f"{path.name} has no array {name!r}, only {', '.join(file)}.")
            points.append(_coordinates(file["data"][()]))
            labels.append(np.ravel(file["label"][()]))
            parts += [file["pid"][()]] if "pid" in file else []
    with_parts = np.concatenate(parts) if len(parts) == len(paths) else None
    return Shapes(np.concatenate(points), np.concatenate(labels), with_parts)


def _coordinates(values: np.ndarray | None) -> np.ndarray:
    """x, y and z, without any normals after them. Units do not matter: shapes are normalised."""
    points = np.asarray(values)
    if points.dtype.kind not in "fiu":
        raise InputError(f"its points are {points.dtype}, but need to be numbers.")
    return points[..., :3] if points.ndim == 3 and points.shape[2] == 6 else points
