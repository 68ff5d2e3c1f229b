"""What a baseline gives back: its figures, or the reason that it has none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streamgrid.errors import InputError
from streamgrid.report.types import DesignRow
from streamgrid.sim.cost.technology import Technology

MODELLED = "modelled"
CHECKED = "checked in RTL"


class NotApplicable(InputError):
    """A design cannot run this pipeline. The message says why, after "it"."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """One row of a comparison. `memory_bits` and `energy_pj` are parts, which add up to totals.

    `host_bytes` are what each of the host's steps moves. `notes` say how the row came about.
    """

    cycles: int
    memory_bits: Mapping[str, int]
    energy_pj: Mapping[str, float]
    dram_bits: int = 0
    quality: Mapping[str, float] = field(default_factory=dict)
    host_bytes: Mapping[str, int] = field(default_factory=dict)
    activity: Mapping[str, int] = field(default_factory=dict)
    basis: str = MODELLED
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("memory_bits", "energy_pj", "quality", "host_bytes", "activity"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f'a design\'s {name} must be by name, as in {{"sram": 1024}}.')

    def figures(self, technology: Technology) -> DesignRow:
        """Its row in `report.json`."""
        energy, host = (
            sum(self.energy_pj.values()),
            technology.host_pj(sum(self.host_bytes.values())),
        )
        return {
            "cycles": int(self.cycles),
            "memory_bits": int(sum(self.memory_bits.values())),
            "energy_pj": float(energy),
            "energy_with_host_pj": float(energy + host),
            "dram_bits": int(self.dram_bits),
            "quality": dict(self.quality),
            "basis": self.basis,
            "breakdown": {
                "memory_bits": dict(self.memory_bits),
                "energy_pj": dict(self.energy_pj),
                "host_bytes": dict(self.host_bytes),
            },
            "activity": dict(self.activity),
            "notes": list(self.notes),
        }
