"""ModelNet and ShapeNet-Part as folders with a file for each shape."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from streamgrid.errors import InputError
from streamgrid.training.datasets.archives import rows_of, visible
from streamgrid.training.datasets.meshes import read_mesh, surface_points
from streamgrid.training.datasets.shapes import DataSet, Shapes, normalized, resampled

CATEGORIES = "synsetoffset2category.txt"
_Shape = tuple[np.ndarray, int, np.ndarray | None]


def read_modelnet_meshes(folder: Path, size: int) -> DataSet:
    """`CLASS/train/*.off` and `CLASS/test/*.off`, sampled evenly by area."""
    names = sorted({path.parents[1].name for path in visible(folder, "*/train/*.off")})

    def shapes(split: str) -> Shapes:
        paths = [
            (path, label)
            for label, name in enumerate(names)
            for path in visible(folder / name / split, "*.off")
        ]
        return _stacked(split, [(surface_points(read_mesh(p), size), c, None) for p, c in paths])

    return DataSet(shapes("train"), shapes("test"), tuple(names))


def read_modelnet_text(folder: Path, size: int) -> DataSet:
    """PointNet++'s resampled ModelNet. Where it lists both 10 and 40 classes, this takes the 40."""
    listing = visible(folder, "*_shape_names.txt")[-1]
    names = [row[0] for row in rows_of(listing)]

    def shape(model: str) -> _Shape:
        name = model.rpartition("_")[0]
        if name not in names:
            raise InputError(f"{model} is not of a class in {listing.name}.")
        # The points are in farthest-point order, so the first ones cover the shape.
        points = _table(folder / name / f"{model}.txt", 3, ",", size)[:, :3]
        return points[resampled(len(points), size)], names.index(name), None

    def shapes(split: str) -> Shapes:
        models = rows_of(folder / listing.name.replace("shape_names", split))
        return _stacked(split, [shape(row[0]) for row in models])

    return DataSet(shapes("train"), shapes("test"), tuple(names))


def read_shapenet_part(folder: Path, size: int) -> DataSet:
    """Either release: `SYNSET/ID.txt`, or `SYNSET/points/ID.pts` with `points_label/ID.seg`."""
    rows = rows_of(folder / CATEGORIES)
    synsets = [row[-1] for row in rows]
    # The .seg files number each category's parts from 1; the .txt files number all from 0.
    numbered_apart = bool(visible(folder, "*/points_label"))

    def shape(entry: str) -> _Shape:
        synset, _, model = entry.removeprefix("shape_data/").partition("/")
        if synset not in synsets:
            raise InputError(f"{entry} is not of a category in {CATEGORIES}.")
        if numbered_apart:
            points = _table(folder / synset / "points" / f"{model}.pts", 3)
            parts = _table(folder / synset / "points_label" / f"{model}.seg", 1)[:, 0] - 1
        else:
            points = _table(folder / synset / f"{model}.txt", 4)
            parts = points[:, -1]
        if len(parts) != len(points) or (parts % 1).any() or (parts < 0).any():
            raise InputError(f"{entry} needs a whole part label in range for each of its points.")
        kept = resampled(len(points), size)
        return points[kept, :3], synsets.index(synset), parts[kept].astype(np.int32)

    def shapes(*splits: str) -> Shapes:
        entries = [entry for split in splits for entry in _listed(folder, split)]
        return _stacked(splits[0], [shape(entry) for entry in entries])

    train, test = shapes("train", "val"), shapes("test")
    if numbered_apart:
        _number_together(train, test, len(synsets))
    return DataSet(train, test, tuple(row[0] for row in rows))


def _listed(folder: Path, split: str) -> list[str]:
    path = folder / "train_test_split" / f"shuffled_{split}_file_list.json"
    if not path.is_file():
        raise InputError(f"{path.relative_to(folder)} is missing.")
    entries = json.loads(path.read_text("utf-8-sig"))
    if not isinstance(entries, list):
        raise InputError(f"{path.name} must hold a list of shapes.")
    return [str(entry) for entry in entries]


def _number_together(train: Shapes, test: Shapes, categories: int) -> None:
    assert train.parts is not None and test.parts is not None
    both = ((train.parts, train.labels), (test.parts, test.labels))
    counts = [
        1 + max(int(parts[labels == c].max(initial=-1)) for parts, labels in both)
        for c in range(categories)
    ]
    firsts = np.array(list(accumulate(counts, initial=0)), np.int32)
    for parts, labels in both:
        parts += firsts[labels, None]


def _table(
    path: Path, columns: int, delimiter: str | None = None, rows: int | None = None
) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} is listed, but missing.")
    try:
        with warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(path, delimiter=delimiter, ndmin=2, max_rows=rows)
    except ValueError as error:
        raise InputError(f"{path} is not a table of numbers ({error}).") from error
    if not len(table) or table.shape[1] < columns or not np.isfinite(table).all():
        raise InputError(f"{path} needs a row of at least {columns} finite numbers for each point.")
    return table


def _stacked(split: str, shapes: Sequence[_Shape]) -> Shapes:
    if not shapes:
        raise InputError(f"it has no {split} shapes.")
    points, labels, parts = zip(*shapes, strict=True)
    return Shapes(
        np.stack([normalized(each).astype(np.float32) for each in points]),
        np.array(labels),
        None if parts[0] is None else np.stack(parts),
    )
