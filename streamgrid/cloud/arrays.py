"""The few things that numpy arrays and torch tensors spell differently. Never imports torch."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from streamgrid.errors import InputError

Array: TypeAlias = Any
"""A numpy array or a torch tensor."""


def is_tensor(values: object) -> bool:
    # Whoever holds a tensor has imported torch already.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def is_tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is following this code, with no values to read."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def library(values: Array) -> ModuleType:
    """The module, numpy or torch, whose functions take `values`."""
    return sys.modules["torch"] if is_tensor(values) else np


def to_numpy(values: Array) -> np.ndarray:
    """`values` on the host and outside autograd; a view where that is possible."""
    return values.detach().cpu().numpy() if is_tensor(values) else np.asarray(values)


def beside(values: Array, other: Array) -> Array:
    """`values`, with their own dtype, in the library and on the device of `other`."""
    return library(other).as_tensor(values, device=other.device) if is_tensor(other) else values


def like(values: Array, other: Array) -> Array:
    """`values` with the library, device and dtype of `other`."""
    if is_tensor(other):
        return library(other).as_tensor(values, dtype=other.dtype, device=other.device)
    return np.asarray(values, other.dtype)


def dtype_name(values: Array) -> str:
    return str(values.dtype).removeprefix("torch.") if is_tensor(values) else values.dtype.name


def _place(values: Array) -> str:
    return f"a torch tensor on {values.device}" if is_tensor(values) else "a numpy array"


def as_array(values: ArrayLike, name: str, dtype: DTypeLike | None = None) -> Array:
    """An array or tensor as it is. Lists, which have no dtype of their own, take `dtype`."""
    if is_tensor(values):
        return values
    if isinstance(values, np.ndarray):
        native = values.dtype.newbyteorder("=")
        return values if values.dtype.isnative else values.astype(native)
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error


def as_array_beside(
    values: ArrayLike, name: str, other: Array, dtype: DTypeLike | None = None
) -> Array:
    """Like `as_array`, for an argument that must be where the points, `other`, are."""
    if not is_tensor(values) and not isinstance(values, np.ndarray):
        return beside(as_array(values, name, dtype), other)
    if _place(values) != _place(other):
        raise InputError(
            f"{name} is {_place(values)}, but the points are {_place(other)}. Convert one of them."
        )
    return as_array(values, name)


def as_array_like(values: ArrayLike, name: str, other: Array) -> Array:
    """Like `as_array_beside`, for an argument that must have the points' dtype as well."""
    values = as_array_beside(values, name, other, dtype_name(other))
    if dtype_name(values) != dtype_name(other):
        raise InputError(
            f"{name} has dtype {dtype_name(values)}, but needs "
            f"{dtype_name(other)} to match the data it goes with. Convert one of them."
        )
    return values


def as_coordinates(values: ArrayLike, name: str) -> Array:
    """An array of floats whose last axis is x, y, z."""
    values = as_array(values, name, np.float64)
    if dtype_name(values) not in ("float32", "float64"):
        raise InputError(
            f"{name} has dtype {dtype_name(values)}. Convert it to float32 or float64."
        )
    if values.ndim < 2 or values.shape[-1] != 3:
        raise InputError(f"{name} has shape {tuple(values.shape)}, but needs rows of x, y, z.")
    return values
