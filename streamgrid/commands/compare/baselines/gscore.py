"""`gscore`: a splat renderer that culls first, and then sorts in two levels."""

from __future__ import annotations

import math

from streamgrid.commands.compare.baselines.cache import LINE_BITS
from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.layout import Store, row_bits
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.traffic import Workload
from streamgrid.commands.compare.baselines.unsplit import Unsplit
from streamgrid.dataflow.operators.sort import Sort

# Keys that are sorted exactly on chip at once.
GROUP = 256


class GSCore(Unsplit):
    """What survives culling goes to DRAM in coarse groups of depth, each then sorted exactly.

    No later step spends anything on what was culled.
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
        return super().run(workload)

    def tokens(self, name: str) -> int:
        tokens, sort = self.frame.tokens, self._sorts.get(name)
        if sort is None:
            return tokens[name]
        return math.ceil(tokens[name] * self.frame.valid[sort] / max(tokens[sort], 1))

    def link(self, step: Step, port: str, link: Feed) -> None:
        if step.role != "sort":
            super().link(step, port, link)

    def sort(self, step: Step) -> None:
        op, ledger, keys = step.operator, self.ledger, self.tokens(step.name)
        assert isinstance(op, Sort)
        most = self.layout.most[step.name]
        rest = step.links["tokens"].bits + (row_bits(most) if op.index else 0)
        groups, moved = math.ceil(most / GROUP), keys * (op.key.width + rest)
        # Each group has a pivot, and a line in which its keys gather to leave as a burst.
        gathering = groups * (op.key.width + LINE_BITS)
        ledger.hold(f"{step.name}.groups", gathering)
        ledger.sram(gathering, moved, moved)
        ledger.count({"add_bits": keys * max(groups - 1, 0).bit_length() * op.key.width})
        ledger.phase -= 1
        ledger.dram(moved)
        ledger.phase += 1
        ledger.dram(moved)
        ledger.hold(f"{step.name}.group", 2 * min(GROUP, most) * rest)
        ledger.sram(GROUP * rest, keys * rest, keys * rest)
        run = min(GROUP, most)
        queues = Store(f"{step.name}.keys", run * (op.key.width + row_bits(run)), 2)
        self.merge(step, queues, keys, run)
