"""A DRAM as its data sheet has it, and the energy and time of accesses to it."""

from __future__ import annotations

import hashlib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from streamgrid.checks import positive, whole
from streamgrid.errors import InputError

FORMAT = 1
BUNDLED = ("lpddr4", "ddr4")
# Bursts that one port's DMA engine, or a cache, has under way at once. Assumed.
IN_FLIGHT = 32
_SIZES = ("channels", "chips", "banks", "row_bytes", "burst_bytes")
_CLOCKS = ("burst", "CL", "RCD", "RP", "RAS", "RRD", "FAW", "RFC", "REFI")
_RAILS = ("volts", "IDD0", "IDD2N", "IDD3N", "IDD4R", "IDD4W")


@dataclass(frozen=True)
class Accesses:
    """Bursts read and written, and the rows opened for them. `bits` are those that were wanted."""

    bits: float = 0
    reads: float = 0
    writes: float = 0
    activations: float = 0

    def __add__(self, other: Accesses) -> Accesses:
        return Accesses(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def __mul__(self, times: float) -> Accesses:
        return Accesses(*(getattr(self, f.name) * times for f in fields(self)))

    def events(self) -> dict[str, int]:
        """As a report's `activity` has them."""
        return {f"dram_{f.name}": round(getattr(self, f.name)) for f in fields(self)}

    @classmethod
    def of(cls, events: Mapping[str, float]) -> Accesses:
        return cls(*(events.get(f"dram_{f.name}", 0) for f in fields(cls)))


@dataclass(frozen=True)
class Dram:
    """From its low bits up, an address holds a byte of a burst, a channel, a column, a bank, a row.

    A row stays open until its bank needs another. Refresh takes its share of every burst's time.
    `ns` has the data sheet's times.
    """

    name: str
    sha256: str
    channels: int
    banks: int
    row_bytes: int
    burst_bytes: int
    ns: Mapping[str, float]
    read_pj: float
    write_pj: float
    activation_pj: float

    @property
    def burst_ns(self) -> float:
        return self.ns["burst"] / (1 - self.ns["RFC"] / self.ns["REFI"])

    @property
    def activation_gap_ns(self) -> float:
        """The least mean time between two activations in a channel."""
        return max(self.ns["RRD"], self.ns["FAW"] / 4)

    @property
    def bytes_a_second(self) -> float:
        return self.channels * self.burst_bytes / self.burst_ns * 1e9

    @property
    def page_bytes(self) -> int:
        """The addresses that one row of every channel covers."""
        return self.channels * self.row_bytes

    @property
    def streamed_bit_pj(self) -> float:
        """The mean for a bit of whole rows, half of them read and half written."""
        bits = 8 * self.page_bytes
        both = self.stream(bits, written=False) + self.stream(bits, written=True)
        return self.pj(both) / both.bits

    def pj(self, accesses: Accesses) -> float:
        bursts = accesses.reads * self.read_pj + accesses.writes * self.write_pj
        return bursts + accesses.activations * self.activation_pj

    def least_ns(self, accesses: Accesses) -> float:
        """Their time if the controller orders them ideally, and spreads them over the channels."""
        bursts = (accesses.reads + accesses.writes) * self.burst_ns
        return max(bursts, accesses.activations * self.activation_gap_ns) / self.channels

    def waiting_ns(self, accesses: Accesses) -> float:
        """The latency of reads that cannot be foreseen, shared among those under way at once."""
        opening = accesses.activations * (self.ns["RP"] + self.ns["RCD"])
        return (accesses.reads * (self.ns["CL"] + self.burst_ns) + opening) / IN_FLIGHT

    def stream(self, bits: float, *, written: bool) -> Accesses:
        """One pass over so many bits that start a row, in a bank that nothing else uses."""
        bursts = -(-bits // (8 * self.burst_bytes))
        pages, rest = divmod(bursts, self.page_bytes // self.burst_bytes)
        activations = pages * self.channels + min(rest, self.channels)
        return Accesses(bits, bursts * (not written), bursts * written, activations)

    def scattered(self, addresses: np.ndarray) -> Accesses:
        """Reads of the bursts that hold these bytes, in turn."""
        pages = addresses // self.page_bytes
        banks = pages % self.banks * self.channels + addresses // self.burst_bytes % self.channels
        # A page belongs to one bank, so in this order every change of page or bank opens a row.
        rows = (pages * self.channels + banks % self.channels)[np.argsort(banks, kind="stable")]
        activations = int(np.count_nonzero(np.diff(rows, prepend=-1)))
        return Accesses(8 * self.burst_bytes * len(addresses), len(addresses), 0, activations)


def load_dram(name: str, folder: Path = Path()) -> Dram:
    """A bundled device, or that of a TOML file, whose path may start from `folder`."""
    if name not in BUNDLED and not name.endswith(".toml"):
        raise InputError(f"dram={name} is unknown. Use {', '.join(BUNDLED)} or a .toml file.")
    file = files(__package__) / f"{name}.toml" if name in BUNDLED else folder / name
    try:
        data = file.read_bytes()
        table = tomllib.loads(data.decode("utf-8-sig"))
        return _device(table, Path(name).stem, hashlib.sha256(data).hexdigest())
    except OSError as error:
        raise InputError(f"cannot read the DRAM table {name}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"DRAM table {name}: {error}") from error


def _entries(table: object, where: str, names: tuple[str, ...]) -> list[Any]:
    if not isinstance(table, dict) or set(table) != set(names):
        raise InputError(f"{where} must have {', '.join(names)}, and nothing else.")
    return [table[name] for name in names]


def _device(table: dict[str, Any], name: str, sha256: str) -> Dram:
    """Energy is what each command draws above standing by, as in Micron's power calculators."""
    if table.pop("format", None) != FORMAT:
        raise InputError(f"it must start with format = {FORMAT}.")
    _entries(table, "it", (*_SIZES, "clock_ns", "io_bit_pj", "clocks", "rails"))
    channels, chips, banks, row_bytes, burst_bytes = (whole(n, table[n], 1, 2**20) for n in _SIZES)
    if row_bytes % burst_bytes:
        raise InputError("row_bytes must be a multiple of burst_bytes.")
    clock_ns = positive("clock_ns", table["clock_ns"])
    clocks = zip(_CLOCKS, _entries(table["clocks"], "[clocks]", _CLOCKS), strict=True)
    ns = {key: clock_ns * positive(key, count) for key, count in clocks}
    if ns["RFC"] >= ns["REFI"]:
        raise InputError("RFC must be shorter than REFI.")
    rails = _entries(table["rails"], "[rails]", _RAILS)
    if not all(isinstance(each, list) and len(each) == len(rails[0]) for each in rails):
        raise InputError("each entry of [rails] must be a list with a number for every rail.")
    volts, *currents = (
        np.array([positive(key, value, or_zero=True) for value in values])
        for key, values in zip(_RAILS, rails, strict=True)
    )
    cycling, closed, opened, reading, writing = (chips * float(volts @ ma) for ma in currents)
    if min(cycling, reading, writing) < opened or cycling < closed:
        raise InputError("IDD0, IDD4R and IDD4W must be at least the standby currents.")
    io_pj = 8 * burst_bytes * positive("io_bit_pj", table["io_bit_pj"], or_zero=True)
    return Dram(
        name,
        sha256,
        channels,
        banks,
        row_bytes,
        burst_bytes,
        ns,
        read_pj=(reading - opened) * ns["burst"] + io_pj,
        write_pj=(writing - opened) * ns["burst"] + io_pj,
        activation_pj=(cycling - opened) * ns["RAS"] + (cycling - closed) * ns["RP"],
    )
