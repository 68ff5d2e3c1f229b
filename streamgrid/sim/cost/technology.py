"""A technology table: what an operation, a memory access and a bit of area cost."""

from __future__ import annotations

import hashlib
import tomllib
from dataclasses import dataclass, fields
from importlib.resources import files
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.checks import positive
from streamgrid.errors import InputError
from streamgrid.units import BITS_IN_KIB

FORMAT = 1
_SRAM_WORD = 64
_TABLES = ("sram_kib", "sram_read_pj", "sram_write_pj")


@dataclass(frozen=True)
class Technology:
    name: str
    sha256: str
    clock_mhz: float
    add_bit_pj: float
    multiply_bit_pair_pj: float
    register_bit_pj: float
    sram_kib: tuple[float, ...]
    sram_read_pj: tuple[float, ...]
    sram_write_pj: tuple[float, ...]
    sram_leakage_mw_per_mib: float
    dram_bit_pj: float
    sram_bit_um2: float
    add_bit_um2: float
    multiply_bit_pair_um2: float
    register_bit_um2: float

    def sram_pj(self, size_bits: int, bits_read: float, bits_written: float) -> float:
        """Beyond the table's sizes, the cost of an access goes with the square root of the size."""
        kib = max(size_bits, 1) / BITS_IN_KIB
        nearest = np.clip(kib, self.sram_kib[0], self.sram_kib[-1])

        def per_bit(table: tuple[float, ...]) -> float:
            word = np.exp(np.interp(np.log(nearest), np.log(self.sram_kib), np.log(table)))
            return float(word * np.sqrt(kib / nearest) / _SRAM_WORD)

        # However small, a memory is no cheaper to write than registers.
        write = max(per_bit(self.sram_write_pj), self.register_bit_pj)
        return bits_read * per_bit(self.sram_read_pj) + bits_written * write


def load_technology(path: str | PathLike[str] | None = None) -> Technology:
    """The table in a TOML file, or the bundled one."""
    file = files(__package__) / "technology.toml" if path is None else Path(path)
    try:
        data = file.read_bytes()
        table = tomllib.loads(data.decode("utf-8-sig"))
        return _checked(table, hashlib.sha256(data).hexdigest(), Path(file.name).stem)
    except OSError as error:
        raise InputError(f"cannot read the technology table {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"technology table {path}: {error}") from error


def _checked(table: dict[str, Any], sha256: str, name: str) -> Technology:
    if table.pop("format", None) != FORMAT:
        raise InputError(f"it must start with format = {FORMAT}.")
    name = str(table.pop("name", name))
    keys = [field.name for field in fields(Technology) if field.name not in ("name", "sha256")]
    for key in table.keys() - set(keys):
        raise InputError(f"{key} is not a figure. The figures are {', '.join(keys)}.")
    figures: dict[str, Any] = {}
    for key in keys:
        entry = table.get(key)
        if not isinstance(entry, dict) or set(entry) != {"value", "source"}:
            raise InputError(f"it needs a section [{key}] with a value and its source.")
        if key not in _TABLES:
            figures[key] = positive(key, entry["value"], or_zero=key.endswith(("_pj", "_mib")))
        elif isinstance(entry["value"], list) and entry["value"]:
            figures[key] = tuple(positive(key, value) for value in entry["value"])
        else:
            raise InputError(f"{key} must be a list of numbers.")
    if len({len(figures[key]) for key in _TABLES}) > 1:
        raise InputError(f"{', '.join(_TABLES)} must have the same length.")
    if any(a >= b for a, b in pairwise(figures["sram_kib"])):
        raise InputError("sram_kib must rise.")
    return Technology(name, sha256, **figures)
