"""Attributes as the named columns that files store; `columns.to_cloud` undoes it."""

import re
from collections.abc import Sequence

import numpy as np

from streamgrid.cloud.files import splats
from streamgrid.cloud.files.columns import Columns, check_distinct
from streamgrid.errors import InputError

COLOR_PARTS = ("red", "green", "blue")


def file_columns(
    points: np.ndarray, attributes: Columns, normal: Sequence[str], *, vectors: bool = False
) -> Columns:
    """x, y, z and every attribute, with the names that viewers know. Formats differ in `normal`.

    In a format that has `vectors`, only normals and colours are taken apart.
    """
    columns = list(zip("xyz", points.T, strict=True))
    for given, values in splats.to_file_names(attributes).items():
        name = re.sub(r"[\s#]+", "_", given) or "unnamed"
        if values.ndim > 2:
            raise InputError(
                f"attribute {given!r} has rows of shape {values.shape[1:]}, which only .npy "
                "can hold. Flatten its rows, or save as .npy."
            )
        if values.dtype.kind == "b":
            values = values.astype(np.uint8)
        elif values.dtype == np.float16:
            values = values.astype(np.float32)
        if values.ndim == 1 or values.shape[1] == 1:
            columns.append((name, values.reshape(-1)))
            continue
        parts: Sequence[str] = [f"{name}_{index}" for index in range(values.shape[1])]
        if len(parts) == 3 and name == "normal":
            parts = normal
        elif len(parts) == 3 and name == "color" and values.dtype == np.uint8:
            parts = COLOR_PARTS
        elif vectors and parts:
            columns.append((name, values))
            continue
        columns += zip(parts, values.T, strict=True)
    check_distinct([name for name, _ in columns])
    return dict(columns)
