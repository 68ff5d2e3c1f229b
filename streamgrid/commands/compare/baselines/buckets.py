"""`tigris` and `quicknn`: kNN accelerators that scan the large buckets of a shallow kd-tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.layout import Store
from streamgrid.commands.compare.baselines.steps import Step
from streamgrid.commands.compare.baselines.trees import Walks, walked
from streamgrid.commands.compare.baselines.unsplit import At, WholeFrames

# Units that take one bucket's points together, each for a query of its own.
ROW = 32
# Tigris has 64 traversal units for its 1,024 distance units.
UNITS_A_TRAVERSAL = 16
# QuickNN gathers this many points of a bucket before it writes them, in this many slots.
GATHERED_POINTS, GATHER_SLOTS = 8, 128


class _Buckets(WholeFrames):
    keeps_trees = True
    backtracks: ClassVar[bool]

    def design(self) -> Design:
        if not self.study.has("search") or self.study.has("dense"):
            raise NotApplicable("needs a search, and no dense layer")
        self.slots = np.zeros(2)
        return super().design()

    def scan(self, step: Step) -> tuple[Walks, int]:
        """The walks, and the points read by rows of units that are as full as can be."""
        walks = walked(self.frame.asked[step.name], self.bucket, backtracks=self.backtracks)
        unit, units = self.distance_units(step)
        rows = -(-units // ROW)
        read = int(-(-walks.leaf_visits // (units // rows)) @ np.diff(walks.starts))
        self.candidates(step, walks)
        self.ledger.count({"point_reads": read})
        self.ledger.busy(unit, read / rows)
        traversals = max(units // UNITS_A_TRAVERSAL, 1)
        self.ledger.busy(f"{step.name}.traversal", self.descend(step, walks) / traversals)
        return walks, read


class Tigris(_Buckets):
    """Exact search, with a frame's points, queries and lists in SRAM."""

    bucket = 128
    backtracks = True

    def search(self, step: Step) -> None:
        store, queries = self.layout.stores[step.name, "references"], step.links["queries"]
        walks, read = self.scan(step)
        self.build(step, store, walks.depth)
        self.access(store, read * self.layout.entry_bits(step))
        # To fill its rows it has all queries under way. Each visit loads and stores one's state.
        state = step.search.k * self.key_bits(step) + queries.bits + 2 * walks.depth
        size, moved = self.layout.most[queries.writer] * state, int(walks.leaf_visits.sum()) * state
        self.ledger.hold(f"{step.name}.queries", size, "operators")
        self.ledger.sram(size, moved, moved)


class QuickNN(_Buckets):
    """Nodes on chip, and buckets in DRAM. A query scans its own bucket and no other."""

    bucket = 256
    backtracks = False

    def quality(self) -> Mapping[str, float]:
        return {"recall": float(self.slots[0] / self.slots[1]) if self.slots[1] else 1.0}

    def access(
        self, store: Store, read: float = 0, written: float = 0, *, span: float = 0, at: At = None
    ) -> None:
        """Other frames wait in DRAM too. A tree's points are at hand while their bucket is in."""
        if not store.is_tree:
            self.ledger.dram(read, written)

    def search(self, step: Step) -> None:
        ledger, asked = self.ledger, self.frame.asked[step.name]
        entry, bits = self.layout.entry_bits(step), step.search.coordinate_bits
        walks, read = self.scan(step)
        self.slots += asked.score(walks.found)
        # Points go down the tree and through the gather cache into their buckets. The tree is
        # updated from frame to frame, which is taken to cost nothing.
        placed = 0 if self.is_kept(step) else len(asked.references)
        routed = 0 if asked.queries is asked.references else len(asked.queries)
        binned = placed * entry + routed * step.links["queries"].bits
        gather_bits = GATHER_SLOTS * GATHERED_POINTS * entry
        ledger.hold(f"{step.name}.gather", gather_bits)
        ledger.sram(gather_bits, binned, binned)
        ledger.count({"add_bits": placed * walks.depth * bits})
        ledger.phase -= 1
        ledger.dram(written=binned)
        ledger.phase += 1
        # Each bucket that has queries comes in once, with them.
        fetched = int(np.diff(walks.starts)[walks.leaf_visits > 0].sum()) * entry
        ledger.dram(fetched + routed * step.links["queries"].bits)
        rows = -(-self.distance_units(step)[1] // ROW)
        ledger.hold(f"{step.name}.buckets", 2 * rows * self.bucket * entry)
        ledger.sram(self.bucket * entry, read * entry, fetched)
