"""With no split: in which phase each step works on a frame, and what must wait for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.traffic import Workload
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.schedule.buffers import Buffer
from streamgrid.dataflow.types import XYZ
from streamgrid.sim.cost.energy import stage_energy
from streamgrid.sim.cost.technology import Technology


@dataclass(frozen=True)
class Store:
    """`copies` frames of `bits` each. Several readers may share one."""

    name: str
    bits: int
    copies: int
    is_tree: bool = False


@dataclass(frozen=True)
class Kept:
    """A part of our design that a baseline has too: its bits, and its SRAM energy for a token."""

    bits: int
    token_pj: float


def row_bits(tokens: int) -> int:
    return max(tokens - 1, 1).bit_length()


class Layout:
    """A phase lasts a frame. Steps all start early, or all late, whichever stores fewer bits."""

    def __init__(self, workload: Workload, technology: Technology) -> None:
        self.steps, self.workload, self._technology = workload.steps, workload, technology
        self.most = {name: workload.most(name) for name in self.steps}
        ours = workload.tally.plan.memory_bits()
        self.our_bits = ours["total"] - ours["weights"]
        self.phases = min(self._early, self._late, key=self._stored_bits)
        self.stores = self._stores(self.phases)
        self.stored_bits = self._stored_bits(self.phases)

    def _wait(self, step: Step, link: Feed) -> int:
        """The phases that a reader waits: one if it needs the whole frame, or its only token."""
        if step.operator.keeps_state:
            return 0
        given = self.steps[link.writer].operator.type
        reduced = any(self.most[i.writer] > 1 for i in self.steps[link.writer].links.values())
        return (
            link.random or link.loaded or (reduced and given.tokens == 1 and not given.open_frames)
        )

    @cached_property
    def _early(self) -> dict[str, int]:
        phases: dict[str, int] = {}
        for name, step in self.steps.items():
            ready = (phases[link.writer] + self._wait(step, link) for link in step.links.values())
            phases[name] = max(ready, default=0)
        return phases

    @cached_property
    def _late(self) -> dict[str, int]:
        phases: dict[str, int] = {}
        for name, step in reversed(list(self.steps.items())):
            phases.setdefault(name, self._early[name])
            for link in step.links.values():
                due = phases[name] - self._wait(step, link)
                phases[link.writer] = min(due, phases.get(link.writer, due))
        return phases

    def entry_bits(self, step: Step) -> int:
        """The bits of a point in a search's tree, or of a sorter's key, with any row number."""
        if step.role == "search":
            # A compact output may have to say which pixel each token is.
            references = step.links["references"]
            operators = (each.operator for each in self.steps.values())
            is_named = any(isinstance(op, Output) and op.pixels for op in operators)
            rows = row_bits(self.most[references.writer]) if is_named else self.index_bits(step)
            return references.bits + rows
        return step.links["keys"].bits + row_bits(self.most[step.links["keys"].writer])

    def index_bits(self, step: Step) -> int:
        points = self.most[step.links["references"].writer]
        return row_bits(points) if "index" in step.stage.live else 0

    def _stores(self, phases: Mapping[str, int]) -> dict[tuple[str, str], Store]:
        """The store of each reader's input. One that needs only searched points shares the tree."""
        stores, trees = dict[tuple[str, str], Store](), dict[str, Store]()
        links = [(s, port, link) for s in self.steps.values() for port, link in s.links.items()]
        for step, port, link in sorted(links, key=lambda each: not each[2].loaded):
            tokens, tree = self.most[link.writer], trees.get(link.writer)
            if link.loaded and step.operator.keeps_state:
                tokens = max(len(f.asked[step.name].references) for f in self.workload.frames)
            copies = phases[step.name] - phases[link.writer] + link.random
            if link.loaded and step.role != "sample":
                is_tree, bits = step.role == "search", tokens * self.entry_bits(step)
                stores[step.name, port] = Store(f"{step.name}.{port}", bits, copies + 1, is_tree)
                if is_tree:
                    trees[link.writer] = stores[step.name, port]
            elif copies and tree and set(link.fields) <= set(XYZ) and not link.loaded:
                stores[step.name, port] = replace(tree, copies=max(copies, tree.copies))
            elif copies:
                name = f"{link.writer}:{step.name}" if link.random else link.writer
                stores[step.name, port] = Store(name, tokens * link.bits, copies)
        return stores

    def _stored_bits(self, phases: Mapping[str, int]) -> int:
        sizes: dict[str, int] = {}
        for store in self._stores(phases).values():
            sizes[store.name] = max(store.bits * store.copies, sizes.get(store.name, 0))
        return sum(sizes.values())

    @cached_property
    def inner(self) -> dict[str, Kept]:
        """The memories inside each step's operator."""
        return {
            name: Kept(
                sum(memory.bits for memory in step.operator.memories(step.stage.live)),
                self._token_pj(name, []),
            )
            for name, step in self.steps.items()
        }

    @cached_property
    def line_buffers(self) -> dict[tuple[str, str], Kept]:
        """Our buffers by reader and input, less those that wait for a global operation."""
        plan, behind = self.workload.tally.plan, dict[str, set[str]]()
        for name, step in self.steps.items():
            earlier = (behind[link.writer] for link in step.links.values())
            behind[name] = set().union(*earlier, [name] if step.is_global else [])
        buffers: dict[tuple[str, str], list[Buffer]] = {}
        for buffer in plan.buffers:
            edge = max(buffer.edges, key=lambda edge: edge.depth(plan.lag(edge)))
            reader = self.steps.get(edge.reader)
            link = reader.links.get(edge.read.input) if reader else None
            if link and behind[link.writer] == behind[edge.reader]:
                buffers.setdefault((edge.reader, edge.read.input), []).append(buffer)
        return {
            key: Kept(
                sum(map(plan.buffer_bits, own)),
                self._token_pj(own[0].writer, own) - self._token_pj(own[0].writer, []),
            )
            for key, own in buffers.items()
        }

    def _token_pj(self, name: str, buffers: list[Buffer]) -> float:
        tally = self.workload.tally
        only, stage = replace(tally.plan, buffers=buffers), tally.plan.graph.stages[name]
        energy = stage_energy(replace(tally, plan=only), stage, 0, self._technology)
        return energy.sram / (tally.periods * stage.operator.type.tokens)
