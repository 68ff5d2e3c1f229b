"""The ILP against a search of every schedule, which knows only lists of cycles."""

from dataclasses import replace
from functools import cache, reduce
from itertools import product

import numpy as np
import pytest

import streamgrid as sg
from streamgrid.dataflow.operator import Operator, Read, Schedule
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import Order
from tests.conformance.case import pick

PERIOD, TOKENS, PERIODS = 12, 6, 24
GRAPHS = 200
# (bursts, their spacing, words in a burst, their spacing, tokens in a word)
CADENCES = [
    (6, 2, 1, 1, 1),
    (1, 1, 6, 1, 1),
    (2, 6, 3, 1, 1),
    (3, 3, 2, 1, 1),
    (3, 4, 1, 1, 2),
    (2, 3, 1, 1, 3),
]
STEADY = {CADENCES[0], CADENCES[4]}
SOURCE = (CADENCES[0], 0, 0)


def timing_of(cadence, offset, shift):
    bursts, spacing, words, stride, lanes = cadence
    return Timing(PERIOD, ((bursts, spacing), (words, stride), (lanes, 0)), offset, shift)


def cycles_of(cadence, offset, shift):
    """The cycles of tokens 0, 1, 2..., over many periods."""
    bursts, spacing, words, stride, lanes = cadence
    indices = product(range(-1, PERIODS + 1), range(bursts), range(words), range(lanes))
    cycles = [p * PERIOD + offset + i * spacing + j * stride for p, i, j, _ in indices]
    return np.array(cycles[TOKENS + shift :][: TOKENS * PERIODS])


class Scripted(Operator):
    def __init__(self, name, width, write, reads, inputs):
        super().__init__(name, **inputs)
        self.write, self.reads = write, reads
        like = next(iter(inputs.values())).type
        self.type = replace(like, fields={"value": sg.fixed(width)}, order=Order(self))

    def needs(self, live):
        return {name: {stream.names[0]} for name, stream in self.inputs.items()}

    def busy_cycles(self):
        return PERIOD

    def schedule(self, period, arriving):
        reads = {n: Read(n, timing_of(*a), timing_of(*b)) for n, (a, b) in self.reads.items()}
        return Schedule(reads, timing_of(*self.write))


def random_graph(rng):
    """A graph of four stages, and its edges as (writer, reader, bits, write, first, last)."""
    sources = pick(rng, 1, 1, 2)
    widths = [int(rng.integers(2, 20)) for _ in range(4)]
    streams = [sg.source(f"s{i}", chunk=TOKENS, bits=widths[i]).x for i in range(sources)]
    writes, edges = [SOURCE] * sources, []
    for i in range(sources, 4):
        unread = [j for j in range(i) if all(edge[0] != j for edge in edges)]
        writers = {int(rng.integers(i)), *(unread if i == 3 else [i - 1])}
        reads = {}
        for j in sorted(writers):
            cadence = pick(rng, writes[j][0], pick(rng, *CADENCES))
            ahead, behind = (cadence[4] * pick(rng, 0, 0, 1, 2) for _ in range(2))
            reads[f"in{j}"] = (cadence, 0, -ahead), (cadence, pick(rng, 0, 0, 3), behind)
            edges.append((j, i, widths[j] + 1, writes[j], *reads[f"in{j}"]))
        writes.append((pick(rng, *CADENCES), int(rng.integers(1, 9)), 0))
        inputs = {f"in{j}": streams[j] for j in sorted(writers)}
        streams.append(Scripted(f"s{i}", widths[i], writes[i], reads, inputs).output)
    return sg.Graph(out=streams[3]), edges


@cache
def depth_at(write, first, last, lag):
    """The most tokens held at the end of a cycle, or infinity if one is read too early."""
    written = cycles_of(*write)
    if (cycles_of(*first) + lag <= written).any():
        return np.inf
    freed = cycles_of(*last) + lag
    return ((written <= written[:, None]).sum(1) - (freed <= written[:, None]).sum(1)).max()


def bits_of(edges, starts):
    """Readers in step with a steady writer share its buffer; the others have a copy each."""
    shared, total = {}, 0
    for writer, reader, bits, write, first, last in edges:
        lags = np.asarray(starts[reader] - starts[writer])
        table = np.array(
            [depth_at(write, first, last, lag) for lag in range(lags.min(), lags.max() + 1)]
        )
        cost = bits * table[lags - lags.min()]
        if write[0] in STEADY and last[0] == write[0]:
            shared.setdefault(writer, []).append(cost)
        else:
            total = total + cost
    return total + sum(reduce(np.maximum, costs) for costs in shared.values())


@pytest.mark.parametrize("batch", range(4))
def test_the_ilp_finds_the_least_bits_of_any_schedule(batch):
    beat_the_earliest = 0
    for seed in range(batch, GRAPHS, 4):
        graph, edges = random_graph(np.random.default_rng(seed))
        plan = schedule(graph)
        every_start = [*np.ix_(*[np.arange(-85, 0)] * 3), 0]
        planned = sum(b.width * plan.depths[b.name] for b in plan.buffers if b.writer != "s3")
        assert planned == bits_of(edges, every_start).min(), seed
        assert planned == bits_of(edges, [plan.starts[f"s{i}"] for i in range(4)]), seed
        assert plan.optimal
        beat_the_earliest += plan.memory_bits()["buffers"] < plan.earliest_bits
    assert beat_the_earliest >= 5
