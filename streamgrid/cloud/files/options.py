"""What a user can tell the readers about a file, and the limit that they all apply."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

import numpy as np

from streamgrid.errors import InputError

AnyPath = str | PathLike[str]
Option = float | AnyPath | Sequence[str] | Sequence[float] | np.ndarray | None
"""The value of one of the `ReadOptions`."""

MAX_POINTS = 250_000_000
"""The most points in one frame."""


def check_count(count: int) -> None:
    """Refuse a frame beyond the size limit; call this before allocating it."""
    if count > MAX_POINTS:
        raise InputError(
            f"{count:,} points is beyond the limit of {MAX_POINTS:,} in one frame. "
            "If the count is right, cut the cloud into tiles."
        )


@dataclass(frozen=True)
class ReadOptions:
    """Each option settles one thing that some files leave open; other formats ignore it."""

    columns: int | str | Sequence[str] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    array: str | None = None
    layout: str | None = None
    intrinsics: AnyPath | Sequence[float] | None = None
    depth_scale: float | None = None
    poses: AnyPath | None = None
    metadata: AnyPath | None = None
    calibration: AnyPath | None = None
    topic: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.layout not in (None, "pointmap", "batch"):
            raise InputError(f"--layout is 'pointmap' or 'batch', not {self.layout!r}.")
        if self.column_count is not None and not 3 <= self.column_count <= 10_000:
            raise InputError(
                "--columns takes a count from 3 to 10,000, or names such as x,y,z,intensity; "
                f"got {self.columns!r}."
            )

    @classmethod
    def of(cls, options: dict[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise InputError(f"no reader option {name!r}; there are {', '.join(known)}.")
        return cls(**options)

    @property
    def column_names(self) -> list[str] | None:
        if isinstance(self.columns, str):
            return None if self.columns.isdecimal() else self.columns.replace(",", " ").split()
        return list(self.columns) if isinstance(self.columns, Sequence) else None

    @property
    def column_count(self) -> int | None:
        if self.columns is None:
            return None
        names = self.column_names
        if names is not None:
            return len(names)
        return int(str(self.columns)) if str(self.columns).isdecimal() else 0
