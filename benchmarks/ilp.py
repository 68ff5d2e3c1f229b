"""How long the buffer ILP takes on seeded graphs of 100 declared stages, and on the main job.

python benchmarks/ilp.py [--seeds N] [--seconds LIMIT] [--families NAME ...]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamgrid import Graph, Stream, declared
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.pipelines.denoise.pipeline import Denoise

STAGES = 100
CHUNKS = (10**4, 10**7)
TARGET_SECONDS = 10
# Bursty graphs are not proved optimal, but must come this near in this time.
BURSTY_GAP, BURSTY_SECONDS = 0.1, 20
_BRANCHES = 3


@dataclass(frozen=True)
class Family:
    """A stage may also join a stream up to `skip` stages back that has the same count.

    A stream carries the source's points divided by one of `divisions`. A `bursty` stage moves
    several points at once, and may run at twice the pace and then idle.
    """

    divisions: tuple[int, ...]
    skip: int
    joins: float
    bursty: bool = False


FAMILIES = {
    "one-rate": Family((1,), skip=STAGES, joins=0.5),
    "mixed-rates": Family((1, 2, 4, 5, 8), skip=6, joins=0.8),
    "bursty-dense": Family((2, 4, 10), skip=20, joins=0.9, bursty=True),
}


def random_graph(family: Family, points: int, seed: int) -> Graph:
    random = np.random.default_rng(seed)

    def pick(*choices: int) -> int:
        return int(random.choice(choices))

    def pace(count: int, hurry: int) -> tuple[int, int]:
        burst = pick(1, 2, 4, 5) if family.bursty else 1
        return burst, burst * points // count // hurry

    streams: list[Stream] = [
        declared.source(points=points // family.divisions[0], o_freq=family.divisions[0])
    ]
    unread = {streams[0].producer}
    while len(streams) < STAGES:
        first = streams[-int(random.integers(1, min(len(streams), _BRANCHES) + 1))]
        count = first.type.chunk
        others = [s for s in streams[-family.skip :] if s.type.chunk == count and s is not first]
        others = [s for s in others if s.producer in unread] or others
        joins = others and random.random() < family.joins
        inputs = [first, *([others[random.integers(len(others))]] if joins else [])]
        made = count if random.random() < 0.5 else points // pick(*family.divisions)
        hurry = pick(1, 1, 2) if family.bursty else 1
        (i_shape, i_freq), (o_shape, o_freq) = pace(count, hurry), pace(made, hurry)
        is_global = random.random() < 0.1
        stage = (declared.global_op if is_global else declared.stencil)(
            *inputs,
            name=f"stage{len(streams)}",
            i_shape=i_shape,
            i_freq=i_freq,
            o_shape=(o_shape, pick(1, 3, 8)),
            o_freq=o_freq,
            stage=int(random.integers(1, 30)),
            window=[pick(0, 1)] * 2 if is_global else [pick(0, 0, 1, 3, 101, 481)] * 2,
            bits=pick(8, 12, 16, 32),
        )
        streams.append(stage)
        unread = unread - {s.producer for s in inputs} | {stage.producer}
    return Graph(**{s.producer.name: s for s in streams if s.producer in unread})


def graphs(families: list[str], seeds: int) -> Iterator[tuple[str, str, Graph]]:
    yield "denoise", "512", Denoise().graph()
    for name in families:
        for points in CHUNKS:
            for seed in range(seeds):
                yield name, f"{points:,}", random_graph(FAMILIES[name], points, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=BURSTY_SECONDS)
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    args = parser.parse_args()
    print("| graph | chunk | edges | CPU s | gap | constraints | unpruned | saved |")
    print("|---|---|---|---|---|---|---|---|")
    missed = []
    for name, chunk, graph in graphs(args.families, args.seeds):
        started = time.process_time()
        plan = schedule(graph, seconds=args.seconds)
        spent = time.process_time() - started
        edges = sum(len(buffer.edges) for buffer in plan.buffers)
        saved = 1 - plan.memory_bits()["buffers"] / plan.earliest_bits
        gap = "optimal" if plan.optimal else f"{plan.gap:.4%}"
        print(
            f"| {name} | {chunk} | {edges} | {spent:.2f} | {gap} | {plan.constraints:,} "
            f"| {plan.unpruned_constraints:,} | {saved:.1%} |",
            flush=True,
        )
        is_proved = plan.optimal and spent < TARGET_SECONDS
        if not (plan.gap <= BURSTY_GAP if "bursty" in name else is_proved):
            missed.append(f"{name} at {chunk}")
    if missed:
        raise SystemExit(f"missed its target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
