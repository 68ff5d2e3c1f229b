"""`gscore`: a splat renderer that culls first, sorts in two levels, and skips subtiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.layout import Layout, Store, row_bits
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.subtiles import SUBTILE, TILE, TileWork, tile_work
from streamgrid.commands.compare.baselines.traffic import Drawn, Traffic, Workload
from streamgrid.commands.compare.baselines.unsplit import WholeFrames
from streamgrid.dataflow.operators.blend import Blend
from streamgrid.dataflow.operators.sort import Sort
from streamgrid.driver.beats import port_of

# Keys that are sorted exactly on chip at once.
GROUP = 256
# What it reads of a Gaussian that is outside the view: three coordinates of 3 bytes.
_CENTER_BITS = 72


class GSCore(WholeFrames):
    """What survives culling goes to DRAM in coarse groups of depth, each then sorted exactly.

    No later step spends anything on what was culled. Where the graph blends, it draws each view
    as a whole, with no cells: it projects every Gaussian once, and lists them for small tiles.
    """

    def design(self) -> Design:
        wide = [step for step in self.study.steps() if step.is_global]
        if not wide or not all(isinstance(step.operator, Sort) for step in wide):
            raise NotApplicable("needs a sort, and no other global operation")
        return super().design()

    def run(self, workload: Workload) -> Ledger:
        # The sort that each step is, or comes after.
        self._sorts: dict[str, str] = {}
        for name, step in workload.steps.items():
            lead = next((link.writer for link in step.links.values()), "")
            if step.role == "sort" or lead in self._sorts:
                self._sorts[name] = name if step.role == "sort" else self._sorts[lead]
        blends = [step for step in workload.steps.values() if isinstance(step.operator, Blend)]
        if not blends:
            return super().run(workload)
        if len(blends) > 1 or blends[0].name not in self._sorts:
            raise NotApplicable("needs one blend, after the sort")
        self.layout = Layout(workload, self.study.technology)
        self.ledger = Ledger(self.study.technology, self.study.bandwidth)
        # A view is the tiles of one call.
        starts = [number for number, frame in enumerate(workload.frames) if not frame.follows]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            self._draw(
                blends[0], [frame.drawn[blends[0].name] for frame in workload.frames[start:end]]
            )
            self.ledger.end_frame(follows=start > 0)
        return self.ledger

    def _draw(self, blend: Step, tiles: Sequence[Drawn]) -> None:
        """Projects into DRAM, with a key for each tile that an ellipse touches; then blends."""
        op, ledger, steps = blend.operator, self.ledger, self.layout.steps
        assert isinstance(op, Blend)
        counts = [tile_work(op, tile.ellipses) for tile in tiles]
        work, sort = TileWork(*np.sum(counts, axis=0).tolist()), steps[self._sorts[blend.name]]
        streamed, shown = (
            len(np.unique(np.concatenate(rows)))
            for rows in ([tile.streamed for tile in tiles], [tile.shown for tile in tiles])
        )
        ledger.phase, self.frame = 0, Traffic(tokens=dict.fromkeys(steps, streamed))
        for step in (step for step in steps.values() if step.name not in self._sorts):
            for port, link in step.links.items():
                self.link(step, port, link)
            getattr(self, step.role)(step)
        features = blend.links["ellipses"].bits
        ledger.dram((tiles[0].scene - streamed) * _CENTER_BITS, written=shown * features)
        ledger.count({"tile_tests": work.pairs})

        ledger.phase = 1
        self._sort_groups(sort, work.pairs, row_bits(tiles[0].scene))
        ledger.dram(work.fetched * features)
        ledger.hold(f"{blend.name}.features", 2 * GROUP * features)
        ledger.sram(GROUP * features, work.subtiles * features, work.fetched * features)
        self._blend(blend, work, len(tiles))
        for step in (step for step in steps.values() if step.role == "port" and step.links):
            ledger.dram(written=8 * port_of(step.stage).token_bytes * len(tiles) * op.type.tokens)

    def _blend(self, step: Step, work: TileWork, tiles: int) -> None:
        """Every pixel of a subtile takes a lane's cycle, but only those that blend take energy.

        The test of a subtile costs what our lane spends on a column.
        """
        op, ledger = step.operator, self.ledger
        assert isinstance(op, Blend)
        events = op.events(0, work.subtiles, work.fragments, tiles)
        ledger.count(events | {"blended_fragments": work.fragments, "subtiles": work.subtiles})
        ledger.busy(step.name, work.subtiles * SUBTILE**2 / op.lanes)
        own = {
            m.name: m for m in op.memories(step.stage.live) if m.name not in ("queue", "finished")
        }
        for name, memory in own.items():
            is_tile = memory.writes > 0
            sized = replace(memory, depth=TILE**2 // op.lanes) if is_tile else memory
            ledger.hold(f"{step.name}.{name}", sized.bits * op.lanes, "operators")
            read, written = (events.get(f"{name}_{way}", 0) for way in ("reads", "writes"))
            ledger.sram(sized.bits, read * memory.width, written * memory.width)

    def tokens(self, name: str) -> int:
        tokens, sort = self.frame.tokens, self._sorts.get(name)
        if sort is None:
            return tokens[name]
        return math.ceil(tokens[name] * self.frame.valid[sort] / max(tokens[sort], 1))

    def link(self, step: Step, port: str, link: Feed) -> None:
        if step.role != "sort":
            super().link(step, port, link)

    def sort(self, step: Step) -> None:
        assert isinstance(step.operator, Sort)
        index = row_bits(self.layout.most[step.name]) if step.operator.index else 0
        self._sort_groups(step, self.tokens(step.name), step.links["tokens"].bits + index)

    def _sort_groups(self, step: Step, keys: int, rest: int) -> None:
        """Sorts so many `keys`, each with `rest` more bits. They reach DRAM in the phase before."""
        op, ledger, most = step.operator, self.ledger, self.layout.most[step.name]
        assert isinstance(op, Sort)
        groups, moved = math.ceil(most / GROUP), keys * (op.key.width + rest)
        # Each group has a pivot, and a line in which its keys gather to leave as a burst.
        gathering = groups * (op.key.width + 8 * self.study.technology.dram.burst_bytes)
        ledger.hold(f"{step.name}.groups", gathering)
        ledger.sram(gathering, moved, moved)
        ledger.count({"add_bits": keys * max(groups - 1, 0).bit_length() * op.key.width})
        ledger.phase -= 1
        ledger.dram(written=moved)
        ledger.phase += 1
        ledger.dram(moved)
        ledger.hold(f"{step.name}.group", 2 * min(GROUP, most) * rest)
        ledger.sram(GROUP * rest, keys * rest, keys * rest)
        run = min(GROUP, most)
        queues = Store(f"{step.name}.keys", run * (op.key.width + row_bits(run)), 2)
        self.merge(step, queues, keys, run)
