"""`unsplit`: line buffers with no split and no deadline. The other models change parts of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.generated import COMPACT_BITS
from streamgrid.commands.compare.baselines.layout import Layout, Store
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.study import Baseline
from streamgrid.commands.compare.baselines.traffic import Traffic, Workload
from streamgrid.commands.compare.baselines.trees import Walks, walked
from streamgrid.dataflow.graph import is_compact
from streamgrid.dataflow.logic import Logic
from streamgrid.dataflow.operators.distance_logic import distance_work
from streamgrid.dataflow.operators.sample import Sample
from streamgrid.dataflow.operators.window_search import WindowSearch
from streamgrid.driver.beats import in_memory, port_of
from streamgrid.sim.cost.energy import Energy, leakage_energy
from streamgrid.sim.cost.logic import clocking, stage_events

AXIS_BITS = 2
# Of a distance unit: for its query, its candidate, the differences, their squares and its key.
_PIPELINE_GATES = 5
# For reads out of order, the first bit of each and its length.
At = tuple[np.ndarray, np.ndarray | int] | None


class WholeFrames(Baseline):
    """Every global operation waits for its whole frame, in SRAM, while the next frame comes in.

    It goes through each frame step by step, with a method for each role, and writes in `ledger`.
    """

    bucket: ClassVar[int] = 8
    # Whether a tree serves again when the next frame has the same references.
    keeps_trees: ClassVar[bool] = False

    # Whether the next frame comes in while one is worked on, or the input waits.
    overlaps = True

    layout: Layout
    ledger: Ledger
    frame: Traffic

    def design(self) -> Design:
        study, report = self.study, self.study.result.report
        if any(isinstance(step.operator, WindowSearch) for step in study.steps()):
            raise NotApplicable("has no model of a search among features or for the first k")
        memory, activity, energy, cycles = Counter[str](), Counter[str](), Energy(), 0
        for workload in study.workloads:
            ledger = self.run(workload)
            memory.update(ledger.memory_bits())
            activity.update(ledger.activity)
            activity.update(
                {kind: workload.units(kind) for kind in ("distance_units", "multipliers")}
            )
            energy, cycles = energy + ledger.energy(), cycles + ledger.cycles
        more_bits = memory.total() - report["memory_bits"]["total"]
        area = report["area_um2"] + more_bits * study.technology.sram_bit_um2
        energy += leakage_energy(area, cycles, study.technology)
        return Design(
            cycles=cycles,
            memory_bits=memory,
            energy_pj={part: pj for part, pj in energy.figures().items() if part != "total"},
            dram_bits=activity["dram_bits"],
            quality=self.quality(),
            host_bytes=study.host_steps.unsplit_bytes,
            activity=+activity,
        )

    def quality(self) -> Mapping[str, float]:
        """It is exact, so it gives what a frame as one chunk gives."""
        if not any(step.is_global for step in self.study.steps()):
            return self.study.quality
        try:
            return self.study.design("one_chunk").quality
        except NotApplicable:
            return {"recall": 1.0} if self.study.has("search") else {}

    def run(self, workload: Workload) -> Ledger:
        self.layout = Layout(workload, self.study.technology)
        self.ledger = Ledger(self.study.technology, self.study.bandwidth)
        for self.frame in workload.frames:
            for step in workload.steps.values():
                self.ledger.phase = self.layout.phases[step.name]
                for port, link in step.links.items():
                    self.link(step, port, link)
                getattr(self, step.role)(step)
            self.ledger.end_frame(self.frame.follows and self.overlaps)
        return self.ledger

    def tokens(self, name: str) -> int:
        """The tokens that a step writes in this frame."""
        return self.frame.tokens[name]

    def is_kept(self, step: Step) -> bool:
        return (self.keeps_trees or step.operator.keeps_state) and step.name in self.frame.repeated

    def access(
        self, store: Store, read: float = 0, written: float = 0, *, span: float = 0, at: At = None
    ) -> None:
        """Counts the bits read from `store` and written to it, within `span` bits of a frame."""
        self.ledger.hold(store.name, store.bits * (store.copies if self.overlaps else 1))
        self.ledger.sram(span or store.bits, read, written)

    def link(self, step: Step, port: str, link: Feed) -> None:
        store, tokens = self.layout.stores.get((step.name, port)), self.tokens(link.writer)
        if store is None:
            if kept := self.layout.line_buffers.get((step.name, port)):
                self.ledger.hold(f"{step.name}.{port}", kept.bits)
                self.ledger.spend(Energy(sram=kept.token_pj * tokens))
        elif step.role == "sample" or not link.loaded:
            written = 0 if store.is_tree else tokens * link.bits
            rows = self.frame.rows.get(step.name) if link.random else None
            if rows is None:
                self.access(store, tokens * link.bits, written)
            else:
                at = rows.astype(np.int64) * link.bits, link.bits
                self.access(store, len(rows) * link.bits, written, at=at)

    def port(self, step: Step) -> None:
        """A port that costs no DRAM, such as that of packets, has our receiver and its FIFO."""
        if not in_memory(step.stage):
            self.local(step)
        elif not self.is_kept(step):
            tokens = self.tokens(step.name)
            share = self._compact_share if is_compact(step.stage) else 1
            bits = 8 * port_of(step.stage).token_bytes * tokens * share
            self.ledger.dram(*((0, bits) if step.links else (bits, 0)))
            self.ledger.busy(step.name, tokens * self._cycles_a_token(step))
            self.upkeep(step, tokens)

    @cached_property
    def _compact_share(self) -> float:
        """What an exact design's compact outputs send, as a share of what ours do."""
        try:
            exact, ours = (self.study.design(name).activity for name in ("one_chunk", "streamgrid"))
        except NotApplicable:
            return 1
        return exact[COMPACT_BITS] / ours[COMPACT_BITS]

    def _cycles_a_token(self, step: Step) -> float:
        return step.operator.busy_cycles() / step.operator.type.tokens

    def logic(self, step: Step, tokens: float) -> None:
        """Counts the logic that our design spends on so many tokens."""
        self._count_share(step, tokens, self.layout.workload.tally.activity(step.stage))

    def upkeep(self, step: Step, tokens: float) -> None:
        """Counts the clock, the control and the queue that our stage has for so many tokens."""
        tally = self.layout.workload.tally
        events = stage_events(tally, step.stage) - Counter(tally.activity(step.stage))
        self._count_share(step, tokens, events)

    def _count_share(self, step: Step, tokens: float, of_run: Mapping[str, int]) -> None:
        share = tokens / (self.layout.workload.tally.periods * step.operator.type.tokens)
        self.ledger.count({event: n * share for event, n in of_run.items()})

    def local(self, step: Step, part: str = "operators") -> None:
        tokens, inner = self.tokens(step.name), self.layout.inner[step.name]
        self.logic(step, tokens)
        self.upkeep(step, tokens)
        self.ledger.hold(step.name, inner.bits, part)
        self.ledger.spend(Energy(sram=inner.token_pj * tokens))
        held = self.frame.held.get(step.name, 0)
        self.ledger.busy(step.name, tokens * self._cycles_a_token(step) + held)

    def dense(self, step: Step) -> None:
        self.local(step, "weights")

    def distance_units(self, step: Step) -> tuple[str, int]:
        """The unit that works out a step's distances, and how many it does a cycle."""
        return step.name, max(step.units("distance_units"), 1)

    def key_bits(self, step: Step) -> int:
        return step.operator.type.fields["distance2"].width + self.layout.index_bits(step)

    def candidates(self, step: Step, walks: Walks) -> None:
        """Counts our distance units' work, but compares only what beats a list's worst.

        Its registers are gated as ours, and even its gates are clocked only for a candidate.
        """
        bits, key, k = step.search.coordinate_bits, self.key_bits(step), step.search.k
        reach = min(-(-step.operator.type.fields["distance2"].width // 2), bits)
        work = partial(distance_work, bits, key, reach_bits=reach)
        compared = walks.in_reach + walks.insertions * k
        done = work(tested=walks.distances, squared=walks.in_reach, compared=compared)
        # A key that enters a list moves half of its entries.
        done += Logic(gated_bits=walks.insertions * key * k / 2)
        gates = Logic(clock_gates=k + _PIPELINE_GATES)
        counts = {"distance_evaluations": walks.distances, "distances_squared": walks.in_reach}
        self.ledger.count(counts | done.events() | clocking(gates, walks.distances, 0))

    def sample(self, step: Step) -> None:
        """Sampling takes one pass over the frame for each pick but the first."""
        op, link = step.operator, step.links["points"]
        assert isinstance(op, Sample)
        points, most = self.tokens(link.writer), self.layout.most[link.writer]
        count = points * max(self.tokens(step.name) - 1, 0)
        self.ledger.count(op.logic(count))
        self.ledger.hold(step.name, most * (link.bits + op.score_bits), "operators")
        self.ledger.sram(most * link.bits, count * link.bits, points * link.bits)
        self.ledger.sram(most * op.score_bits, count * op.score_bits, count * op.score_bits)
        unit, units = self.distance_units(step)
        self.ledger.busy(unit, count / units)

    def sort(self, step: Step) -> None:
        writer = step.links["keys"].writer
        store = self.layout.stores[step.name, "keys"]
        self.merge(step, store, self.tokens(writer), self.layout.most[writer])

    def merge(self, step: Step, store: Store, keys: int, run: int) -> None:
        """Sorts each `run` of keys, one a cycle. Each level merges runs twice as long."""
        key = step.links["keys"].bits
        for level in range(1, max(run - 1, 0).bit_length() + 1):
            moved = keys * (key + level)
            self.access(store, moved, moved, span=min(2**level, run) * (key + level))
            self.ledger.count({"add_bits": keys * key, "register_bits": keys * key})
        self.ledger.busy(step.name, keys)

    def search(self, step: Step) -> None:
        """No request ever waits for a bank, and no unit for another."""
        store, entry = self.layout.stores[step.name, "references"], self.layout.entry_bits(step)
        walks = walked(self.frame.asked[step.name], self.bucket)
        self.build(step, store, walks.depth)
        leaves = walks.visits[walks.visits >= 2**walks.depth] - 2**walks.depth
        at = walks.starts[leaves] * entry, np.diff(walks.starts)[leaves] * entry
        # A point's row is fetched only if it enters a list.
        read = walks.distances * step.links["references"].bits
        self.access(store, read + walks.insertions * self.layout.index_bits(step), at=at)
        self.candidates(step, walks)
        unit, units = self.distance_units(step)
        self.ledger.busy(unit, (walks.distances + self.descend(step, walks)) / units)

    def build(self, step: Step, store: Store, depth: int) -> None:
        """Builds the tree in place. Each level reads every point twice and writes it once."""
        if self.is_kept(step):
            return
        points, bits = len(self.frame.asked[step.name].references), step.search.coordinate_bits
        moved = points * self.layout.entry_bits(step)
        self.ledger.phase -= 1
        self.access(store, written=moved)
        for level in range(depth):
            self.access(store, 2 * moved, moved, span=store.bits / 2**level)
        self.ledger.count({"add_bits": depth * points * 7 * bits})
        self.ledger.busy(f"{step.name}.build", 2 * depth * points / self.distance_units(step)[1])
        self.ledger.phase += 1

    def descend(self, step: Step, walks: Walks) -> int:
        """Counts and returns the visits above the leaves. Each level has its own memory."""
        bits, visits = step.search.coordinate_bits, walks.level_visits
        for level, count in enumerate(visits):
            size = 2**level * (bits + AXIS_BITS)
            self.ledger.hold(f"{step.name}.level{level}", (1 + self.overlaps) * size, "operators")
            self.ledger.sram(size, count * (bits + AXIS_BITS))
        count = sum(visits)
        self.ledger.count(
            {
                "node_visits": count,
                "multiply_bit_pairs": count * bits * bits,
                "add_bits": count * 3 * bits,
                "register_bits": count * (2 * bits + walks.depth),
            }
        )
        return count


class Unsplit(WholeFrames):
    """Holds one frame and makes its input wait, if that is as fast as our design; otherwise two."""

    def run(self, workload: Workload) -> Ledger:
        self.overlaps = False
        if (ledger := super().run(workload)).cycles <= workload.tally.cycles:
            return ledger
        self.overlaps = True
        return super().run(workload)
