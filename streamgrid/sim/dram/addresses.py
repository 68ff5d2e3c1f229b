"""Where each port's beats lie in DRAM, and the list of all accesses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TextIO

import numpy as np

from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.sim.dram.device import Dram

# Ports that share a bank start this many rows apart.
_ROWS_APART = 2**12


class Placement:
    """Each port has a bank in turn, and each of its frames starts a new row there.

    With a `trace`, every burst is written to it as Ramulator reads it: an address, and R or W.
    """

    def __init__(self, dram: Dram, trace: TextIO | None = None) -> None:
        self.dram, self._trace = dram, trace
        self._numbers: dict[Stage, int] = {}
        self._pages: Counter[Stage] = Counter()

    def bank_of(self, port: Stage) -> int:
        return self._numbers.setdefault(port, len(self._numbers)) % self.dram.banks

    def add_frame(self, plan: Plan, periods: int, moved: Mapping[Stage, int]) -> None:
        """Traces the bytes that each port `moved`, as if evenly over its part of the frame."""
        if self._trace is None or not moved:
            return
        times, lines = [], []
        for port, size in moved.items():
            addresses, timing = self._addresses(port, size), plan.writes(port.name)
            first = timing.at(0)
            last = timing.at(timing.tokens - 1) + (periods - 1) * plan.period
            times.append(np.linspace(first, last, len(addresses)))
            kind = "W" if port in plan.graph.outputs else "R"
            lines += [f"{address:#x} {kind}\n" for address in addresses.tolist()]
        self._trace.writelines(lines[i] for i in np.argsort(np.concatenate(times), kind="stable"))

    def _addresses(self, port: Stage, size: int) -> np.ndarray:
        dram, bank = self.dram, self.bank_of(port)
        pages, within = np.divmod(np.arange(0, size, dram.burst_bytes), dram.page_bytes)
        rows = self._numbers[port] // dram.banks * _ROWS_APART + self._pages[port] + pages
        self._pages[port] += -(-size // dram.page_bytes)
        return (rows * dram.banks + bank) * dram.page_bytes + within
