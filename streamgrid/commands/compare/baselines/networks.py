"""`mesorasi` and `pointacc`: one systolic array for all layers, and exhaustive search."""

from __future__ import annotations

import math
from collections.abc import Mapping

from streamgrid.commands.compare.baselines.design import Design, NotApplicable
from streamgrid.commands.compare.baselines.layout import Store
from streamgrid.commands.compare.baselines.ledger import Ledger
from streamgrid.commands.compare.baselines.off_chip import DoubleBuffered
from streamgrid.commands.compare.baselines.steps import Feed, Step
from streamgrid.commands.compare.baselines.traffic import Workload
from streamgrid.commands.compare.baselines.trees import walked
from streamgrid.commands.compare.baselines.unsplit import WholeFrames
from streamgrid.dataflow.operators.dense import Dense
from streamgrid.dataflow.operators.gather import Gather
from streamgrid.dataflow.operators.map import Map

# Tokens that pass through the array while one tile of weights stays in it.
BLOCK = 256


class _Array(WholeFrames):
    """All our multipliers as one array, and all our distance units as one mapping unit."""

    def design(self) -> Design:
        if not (self.study.has("dense") and self.study.has("search")):
            raise NotApplicable("needs a search and a dense layer")
        return super().design()

    def distance_units(self, step: Step) -> tuple[str, int]:
        return "mapping", max(self.layout.workload.units("distance_units"), 1)

    def search(self, step: Step) -> None:
        """Every query against every reference. Each point read serves all the units."""
        asked, store = self.frame.asked[step.name], self.layout.stores[step.name, "references"]
        points, entry = len(asked.references), self.layout.entry_bits(step)
        unit, units = self.distance_units(step)
        walks, read = walked(asked, max(points, 1)), points * math.ceil(len(asked.queries) / units)
        self.candidates(step, walks)
        self.ledger.hold(store.name, store.bits * store.copies)
        self.ledger.sram(store.bits, read * entry, points * entry)
        self.ledger.busy(unit, walks.distances / units)

    def held_tokens(self, step: Step) -> int:
        """The tokens that a layer's buffer has room for."""
        return min(self.layout.most[step.name], BLOCK)

    def dense(self, step: Step) -> None:
        """Weights stay, a tile at a time. The next tile loads behind a block, a row a cycle."""
        op, ledger, tokens = step.operator, self.ledger, self.tokens(step.name)
        assert isinstance(op, Dense)
        inputs, outputs = op.layer.inputs, op.layer.outputs
        height, width = array_shape(self.layout.workload.units("multipliers"))
        down, across = math.ceil(inputs / height), math.ceil(outputs / width)
        blocks = [min(BLOCK, tokens - start) for start in range(0, tokens, BLOCK)]
        passing = sum(max(block, height) for block in blocks)
        ledger.busy("array", down * across * passing + height + width)
        ledger.count({event: n * tokens / op.type.tokens for event, n in op.arithmetic().items()})
        weights = self.layout.inner[step.name].bits
        ledger.hold(step.name, weights, "weights")
        ledger.sram(weights, len(blocks) * inputs * outputs * op.layer.weight.width)
        sums, partial = BLOCK * width * op.sums.width, (down - 1) * tokens * outputs * op.sums.width
        ledger.hold("sums", sums * (down > 1), "operators")
        ledger.sram(sums, partial, partial)
        held, given = self.held_tokens(step), step.links["tokens"].bits
        ledger.hold("activations", held * (given + step.bits))
        ledger.sram(held * given, across * tokens * given, tokens * given)

    def link(self, step: Step, port: str, link: Feed) -> None:
        """A layer's input waits in the array's own buffer."""
        if step.role != "dense" or (step.name, port) in self.layout.stores:
            super().link(step, port, link)


def array_shape(multipliers: int) -> tuple[int, int]:
    """The array's inputs and outputs: nearly square, with at least so many multipliers."""
    height = 2 ** ((multipliers.bit_length() - 1) // 2)
    return height, math.ceil(multipliers / height)


class PointAcc(_Array, DoubleBuffered):
    """Layers that follow each other are fused. Maps and pooled features go through DRAM."""

    fuses_layers = True


class Mesorasi(_Array):
    """Delayed aggregation: the layers after a gather run once for each point, before it.

    Layers run one after another from a buffer that holds each whole. Lists go through DRAM.
    """

    def run(self, workload: Workload) -> Ledger:
        self._gathers = delayed_steps(workload.steps)
        # The last step of each run gives the features that are gathered.
        self._features = {gather: workload.steps[name] for name, gather in self._gathers.items()}
        return super().run(workload)

    def quality(self) -> Mapping[str, float]:
        """Its network is another, and would have to be trained, so only its searches are scored."""
        return {"recall": 1.0}

    def _references(self, name: str) -> str:
        gather = self._gathers.get(name)
        return self.layout.steps[gather].links["references"].writer if gather else name

    def tokens(self, name: str) -> int:
        return super().tokens(self._references(name))

    def held_tokens(self, step: Step) -> int:
        return self.layout.most[self._references(step.name)]

    def search(self, step: Step) -> None:
        super().search(step)
        lists = self.tokens(step.name) * step.search.k * self.layout.index_bits(step)
        self.ledger.dram(lists, lists)

    def link(self, step: Step, port: str, link: Feed) -> None:
        last = self._features.get(step.name)
        if last is None or not link.random:
            super().link(step, port, link)
            return
        # Each neighbour's features, and each centre's, which are taken from the pooled ones.
        centres = self.tokens(step.name) // step.operator.type.order.fanout
        table = Store(f"{step.name}.features", self.layout.most[link.writer] * last.bits, 1)
        read = (len(self.frame.rows[step.name]) + centres) * last.bits
        self.access(table, read, self.tokens(link.writer) * last.bits)
        self.ledger.count({"add_bits": centres * last.bits})


def delayed_steps(steps: Mapping[str, Step]) -> dict[str, str]:
    """The maps and layers that follow each gather of lists, if there is a layer, with its name."""
    gathers: dict[str, str] = {}
    for name, step in steps.items():
        if isinstance(step.operator, Map | Dense):
            for link in step.links.values():
                writer = steps[link.writer].operator
                if isinstance(writer, Gather) and writer.type.order.fanout > 1:
                    gathers[name] = link.writer
                elif link.writer in gathers:
                    gathers[name] = gathers[link.writer]
    layered = {gather for name, gather in gathers.items() if steps[name].role == "dense"}
    return {name: gather for name, gather in gathers.items() if gather in layered}
