"""Compares two results' arrays a block at a time, since they may be larger than memory."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from streamgrid.errors import InputError

BLOCK = 2**18
_NUMBERS = "biuf"
# What zipfile, and numpy's reader of headers, raise for bytes that are not what they should be.
_DAMAGE = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, TokenError)


@dataclass(frozen=True)
class Array:
    """`blocks` gives the values in row order, `BLOCK` at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]


@dataclass(frozen=True)
class ArrayChange:
    """How an array differs. A result that lacks it has None for its shape and type.

    `differing` counts values, with NaN equal to NaN; it is None if they cannot be paired.
    `largest` and `mean` are the distances between those that differ and are both finite numbers.
    """

    shapes: tuple[tuple[int, ...] | None, ...]
    dtypes: tuple[np.dtype | None, ...]
    differing: int | None = None
    largest: float | None = None
    mean: float | None = None

    @property
    def equal(self) -> bool:
        return self.differing == 0


def array_change(before: Array | None, after: Array | None) -> ArrayChange:
    pair = (before, after)
    change = ArrayChange(
        tuple(each.shape if each else None for each in pair),
        tuple(each.dtype if each else None for each in pair),
    )
    if before is None or after is None or before.shape != after.shape:
        return change
    kinds = {before.dtype.kind, after.dtype.kind}
    are_numbers = kinds <= {*_NUMBERS}
    if not (are_numbers or kinds == {"U"} or before.dtype == after.dtype):
        return change
    differing, measured, largest, total = 0, 0, 0.0, 0.0
    for old, new in zip(before.blocks(), after.blocks(), strict=True):
        differs = (old != new) & ((old == old) | (new == new))
        differing += int(differs.sum())
        if are_numbers and kinds != {"b"}:
            apart = _distances(old[differs], new[differs])
            measured, total = measured + len(apart), total + float(apart.sum())
            largest = float(apart.max(initial=largest))
    change = replace(change, differing=differing)
    return replace(change, largest=largest, mean=total / measured) if measured else change


def _distances(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    if np.result_type(old, new).kind in "iu":
        # Floats would lose a small step between large integers, and this cannot overflow.
        high, low = (end(old, new).astype(np.uint64) for end in (np.maximum, np.minimum))
        return (high - low).astype(float)
    finite = np.isfinite(old) & np.isfinite(new)
    with np.errstate(over="ignore"):
        return np.abs(old[finite].astype(float) - new[finite].astype(float))


def held_arrays(outputs: Mapping[str, np.ndarray]) -> dict[str, Array]:
    arrays = {name: np.atleast_1d(values) for name, values in outputs.items()}
    return {name: Array(a.shape, a.dtype, partial(_held_blocks, a)) for name, a in arrays.items()}


def _held_blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values.flat[start : start + BLOCK] for start in range(0, values.size, BLOCK))


def stored_arrays(path: Path) -> dict[str, Array]:
    arrays = {}
    with _opened(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                shape, _, dtype = _header(member)
            blocks = partial(_stored_blocks, path, name)
            arrays[name.removesuffix(".npy")] = Array(shape, dtype, blocks)
    return arrays


def _stored_blocks(path: Path, name: str) -> Iterator[np.ndarray]:
    with _opened(path) as archive, archive.open(name) as member:
        shape, by_columns, dtype = _header(member)
        size = math.prod(shape)
        if by_columns:
            values = np.frombuffer(member.read(), dtype, size)
            yield from _held_blocks(values.reshape(shape, order="F"))
            return
        for start in range(0, size, BLOCK):
            count = min(BLOCK, size - start)
            yield np.frombuffer(member.read(count * dtype.itemsize), dtype, count)


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    is_first = npy.read_magic(member) == (1, 0)
    shape, by_columns, dtype = (
        npy.read_array_header_1_0(member) if is_first else npy.read_array_header_2_0(member)
    )
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    return shape, by_columns, dtype


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
