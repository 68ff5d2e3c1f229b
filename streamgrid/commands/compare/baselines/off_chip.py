"""`cached` and `double_buffered`: no split, and frames in DRAM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from streamgrid.commands.compare.baselines.cache import lines_of, misses
from streamgrid.commands.compare.baselines.layout import Store
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.traffic import Workload
from streamgrid.commands.compare.baselines.unsplit import At, WholeFrames
from streamgrid.dataflow.operators.declared import DeclaredStage
from streamgrid.dataflow.operators.gather import Gather
from streamgrid.dataflow.operators.stencil import Taps
from streamgrid.driver.beats import in_memory

# A half of a double buffer: one DRAM page.
TILE_BITS = 8 * 4096


class Cached(WholeFrames):
    """`unsplit`, with its frames behind a cache as large as our design's memory, less weights.

    Each frame store has its share of the cache. Reads out of order go through an LRU simulation.
    A pass in order keeps what fits, which is better than LRU would do.
    """

    keeps_trees = True

    def capacity(self) -> int:
        """The cache's bits."""
        return self.layout.our_bits

    def access(
        self, store: Store, read: float = 0, written: float = 0, *, span: float = 0, at: At = None
    ) -> None:
        ledger, span = self.ledger, span or store.bits
        cache = min(self.capacity(), self.layout.stored_bits)
        ledger.hold("cache", cache)
        if not store.bits:
            return
        room = store.bits * store.copies * cache / self.layout.stored_bits
        # While one frame is worked on, the others of its store give way to it.
        spilled = max(1 - room / span, 0)
        fetched = read * spilled
        if at is not None and spilled:
            line = 8 * self.study.technology.dram.burst_bytes
            missed = misses(lines_of(*at, line), int(room // line))
            ledger.dram_misses(missed * (line // 8))
            fetched = len(missed) * line
        else:
            ledger.dram(read=fetched)
        ledger.dram(written=written * spilled)
        ledger.sram(min(room, span), read + written * spilled, written + fetched)


class DoubleBuffered(Cached):
    """Kernels exchange their streams through DRAM, a tile at a time, and search as `cached` does.

    A kernel is a global operation, or a layer or stencil with the elementwise steps around it.
    """

    fuses_layers: ClassVar[bool] = False

    def run(self, workload: Workload) -> Ledger:
        self._kernels = kernels_of(workload.steps, self.fuses_layers)
        self._exchanged: set[tuple[object, ...]] = set()
        return super().run(workload)

    def _is_new(self, *what: str) -> bool:
        """Whether this is the first time in this frame that it is asked about `what`."""
        key = (self.frame, *what)
        new = key not in self._exchanged
        self._exchanged.add(key)
        return new

    def link(self, step: Step, port: str, link: Feed) -> None:
        kernel, writer = self._kernels[step.name], self.layout.steps[link.writer]
        on_chip = kernel == self._kernels[link.writer] or not in_memory(writer.stage)
        if on_chip or step.role == "port":
            super().link(step, port, link)
            return
        tokens = self.tokens(link.writer)
        first = self._is_new(link.writer)
        if writer.role != "port" and first:
            most = self.layout.most[link.writer] * writer.bits
            self._exchange(link.writer, tokens * writer.bits, most)
            self.ledger.dram(written=tokens * writer.bits)
        if self._is_new(link.writer, kernel):
            # A source's own transfer is its first reader's.
            paid = writer.role == "port" and (first or self.is_kept(writer))
            most = self.layout.most[link.writer] * link.bits
            self._exchange(f"{kernel}.{link.writer}", tokens * link.bits, most)
            self.ledger.dram(read=0 if paid else tokens * link.bits)
        if link.random or isinstance(step.operator, Taps | DeclaredStage):
            super().link(step, port, link)

    def _exchange(self, name: str, bits: int, most: int) -> None:
        tile = min(TILE_BITS, most)
        self.ledger.hold(f"{name}.tiles", 2 * tile)
        self.ledger.sram(tile, bits, bits)


def kernels_of(steps: Mapping[str, Step], fuses_layers: bool) -> dict[str, str]:
    """Each step's kernel, named after its first step."""
    kernels: dict[str, str] = {}
    closed, heavy = set(), set()
    for name, step in steps.items():
        alone = step.role == "port" or (step.is_global and not isinstance(step.operator, Gather))
        is_heavy = isinstance(step.operator, Taps | DeclaredStage) or (
            step.role == "dense" and not fuses_layers
        )
        streamed = {link.writer for link in step.links.values() if not link.random}
        latest = next((kernels[each] for each in reversed(kernels) if each in streamed), None)
        joins = latest not in closed and not alone and not (is_heavy and latest in heavy)
        kernels[name] = latest if latest and joins else name
        if alone:
            closed.add(name)
        if is_heavy:
            heavy.add(kernels[name])
    return kernels
