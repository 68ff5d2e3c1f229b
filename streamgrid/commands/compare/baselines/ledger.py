"""Counts what a modelled design holds, does and waits for."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from streamgrid.sim.cost.energy import Energy, logic_energy
from streamgrid.sim.cost.technology import Technology
from streamgrid.sim.dram.device import Accesses

_DRAM = "dram"


@dataclass
class Ledger:
    """The counts of one graph. A frame passes through phases, in which units work at once.

    The first frame of a call takes its phases in turn. Those that follow overlap it, and add only
    the time of their busiest unit, which may be DRAM at `bandwidth` bytes a cycle.
    """

    technology: Technology
    bandwidth: float
    phase: int = 0
    cycles: int = 0
    activity: Counter[str] = field(default_factory=Counter)
    _memories: dict[tuple[str, str], int] = field(default_factory=dict)
    _accesses: dict[int, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    _busy: dict[int, dict[str, float]] = field(default_factory=dict)
    _energy: Energy = Energy()

    def hold(self, name: str, bits: float, part: str = "buffers") -> None:
        """Notes a memory of at least `bits`. `part` is buffers, operators or weights."""
        self._memories[part, name] = max(math.ceil(bits), self._memories.get((part, name), 0))

    def sram(self, size_bits: float, read: float = 0, written: float = 0) -> None:
        """Counts bits read from and written to a memory of this size."""
        totals = self._accesses[math.ceil(size_bits)]
        totals[0] += read
        totals[1] += written

    def dram(self, read: float = 0, written: float = 0) -> None:
        """Counts bits that stream from DRAM and to it, in whole rows."""
        dram = self.technology.dram
        self._access(dram.stream(read, written=False) + dram.stream(written, written=True))

    def dram_misses(self, addresses: np.ndarray) -> None:
        """Counts reads of the bursts at these bytes, which nothing could ask for ahead of time."""
        dram = self.technology.dram
        accesses = dram.scattered(addresses)
        self._access(accesses)
        self.count({"cache_misses": len(addresses)})
        self.busy("misses", self._cycles(dram.waiting_ns(accesses)))

    def _access(self, accesses: Accesses) -> None:
        self.count(accesses.events())
        least_ns = self.technology.dram.least_ns(accesses) * self.technology.waits
        self.busy(_DRAM, max(accesses.bits / 8 / self.bandwidth, self._cycles(least_ns)))

    def _cycles(self, ns: float) -> float:
        return ns * self.technology.clock_mhz / 1000

    def count(self, events: Mapping[str, float]) -> None:
        self.activity.update({event: round(n) for event, n in events.items()})

    def spend(self, energy: Energy) -> None:
        self._energy += energy

    def busy(self, unit: str, cycles: float) -> None:
        units = self._busy.setdefault(self.phase, {})
        units[unit] = units.get(unit, 0) + cycles

    def end_frame(self, follows: bool) -> None:
        phases = list(self._busy.values())
        units = {unit for phase in phases for unit in phase}
        totals = (sum(phase.get(unit, 0) for phase in phases) for unit in units)
        cycles = max(totals, default=0) if follows else sum(max(p.values()) for p in phases)
        self.cycles += math.ceil(round(cycles, 6))
        self._busy.clear()

    def memory_bits(self) -> Counter[str]:
        parts = Counter({"buffers": 0, "operators": 0, "weights": 0})
        for (part, _), bits in self._memories.items():
            parts[part] += bits
        return parts

    def energy(self) -> Energy:
        """The energy of all that was counted, without leakage."""
        technology = self.technology
        memories = Energy(
            sram=sum(technology.sram_pj(size, *bits) for size, bits in self._accesses.items()),
            dram=technology.dram_pj(Accesses.of(self.activity)),
        )
        return self._energy + logic_energy(self.activity, technology) + memories
