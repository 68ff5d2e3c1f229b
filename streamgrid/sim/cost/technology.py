"""A technology table: what an operation, a memory access and a bit of area cost."""

from __future__ import annotations

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from streamgrid.checks import positive
from streamgrid.errors import InputError
from streamgrid.sim.dram.device import Accesses, Dram, load_dram
from streamgrid.units import BITS_IN_KIB

FORMAT = 2
Layer = str | PathLike[str] | Mapping[str, Any]
Layers = Layer | Sequence[Layer] | None
_SRAM_WORD = 64
_TABLES = ("sram_kib", "sram_read_pj", "sram_write_pj")


@dataclass(frozen=True)
class Technology:
    """`waits` says that the user named the DRAM.

    `dram_bit_pj` is the mean of bits read and written in whole rows. If the user gave it, it
    `is_flat`, and replaces the prices of `dram`.
    """

    name: str
    sha256: str
    waits: bool
    is_flat: bool
    clock_mhz: float
    add_bit_pj: float
    multiply_bit_pair_pj: float
    register_bit_pj: float
    sram_kib: tuple[float, ...]
    sram_read_pj: tuple[float, ...]
    sram_write_pj: tuple[float, ...]
    sram_leakage_mw_per_mib: float
    dram: Dram
    dram_bit_pj: float
    sram_bit_um2: float
    add_bit_um2: float
    multiply_bit_pair_um2: float
    register_bit_um2: float

    @property
    def dram_bandwidth(self) -> float:
        """The bytes a cycle that the DRAM can sustain."""
        return self.dram.bytes_a_second / (self.clock_mhz * 1e6)

    def dram_pj(self, accesses: Accesses) -> float:
        return accesses.bits * self.dram_bit_pj if self.is_flat else self.dram.pj(accesses)

    def host_pj(self, bytes_moved: float) -> float:
        return 8 * bytes_moved * self.dram_bit_pj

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


FIGURES = tuple(
    field.name
    for field in fields(Technology)
    if field.name not in ("name", "sha256", "waits", "is_flat")
)


def layers_of(tech: Layers) -> list[Layer]:
    if tech is None:
        return []
    layers = list(tech) if isinstance(tech, list | tuple) else [tech]
    if not all(isinstance(layer, str | PathLike | Mapping) for layer in layers):
        raise InputError(f"tech={tech!r} is impossible. Give paths, or figures by name.")
    return cast(list[Layer], layers)


def load_technology(tech: Layers = None) -> Technology:
    """The bundled table, with each of the files and mappings in `tech` laid over it in turn."""
    bundled, data = _read(files(__package__) / "technology.toml")
    figures: dict[str, Any] = {"dram_bit_pj": None, **bundled}
    names, hashed = [bundled["name"]], [data]
    waits, last = False, ""
    for layer in layers_of(tech):
        if isinstance(layer, Mapping):
            given = _checked(layer, Path())
            data = repr(sorted(given.items())).encode()
            name = ", ".join(f"{key}={value}" for key, value in layer.items())
        else:
            given, data = _read(Path(layer))
            name = given["name"]
        if given.keys() >= set(FIGURES) - {"dram"}:
            names, hashed = [], []
        if given.keys() & set(_TABLES):
            last = name if isinstance(layer, Mapping) else str(layer)
        if "dram" in given:
            waits, figures["dram_bit_pj"] = True, None
        if given:
            figures, names, hashed = figures | given, [*names, name], [*hashed, data]
    if len({len(figures[key]) for key in _TABLES}) > 1:
        raise InputError(
            f"technology table {last}: {', '.join(_TABLES)} must have the same length."
        )
    figures["is_flat"] = figures["dram_bit_pj"] is not None
    if not figures["is_flat"]:
        figures["dram_bit_pj"] = figures["dram"].streamed_bit_pj
        hashed.append(figures["dram"].sha256.encode())
    sha256 = hashlib.sha256(b"".join(hashed)).hexdigest()
    figures |= {"name": ", ".join(names), "sha256": sha256, "waits": waits}
    return Technology(**figures)


def _read(file: Traversable) -> tuple[dict[str, Any], bytes]:
    """A file's name and figures, and its bytes."""
    try:
        data = file.read_bytes()
        table = tomllib.loads(data.decode("utf-8-sig"))
        if table.pop("format", None) not in range(1, FORMAT + 1):
            raise InputError(f"it must start with format = {FORMAT}.")
        name = str(table.pop("name", Path(file.name).stem))
        return {"name": name, **_checked(table, Path(str(file)).parent)}, data
    except OSError as error:
        raise InputError(f"cannot read the technology table {file}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"technology table {file}: {error}") from error


def _checked(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for key, value in table.items():
        if key not in FIGURES:
            raise InputError(f"{key} is not a figure. The figures are {', '.join(FIGURES)}.")
        if isinstance(value, Mapping):
            if "value" not in value or value.keys() - {"value", "source"}:
                raise InputError(f"section [{key}] must have a value, and may have its source.")
            value = value["value"]
        if key == "dram":
            figures[key] = load_dram(str(value), folder)
        elif key not in _TABLES:
            figures[key] = positive(key, value, or_zero=key.endswith(("_pj", "_mib")))
        elif isinstance(value, list | tuple) and value:
            figures[key] = tuple(positive(key, each) for each in value)
        else:
            raise InputError(f"{key} must be a list of numbers.")
    if any(a >= b for a, b in pairwise(figures.get("sram_kib", ()))):
        raise InputError("sram_kib must rise.")
    return figures
