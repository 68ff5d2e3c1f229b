"""Modelled energy and area: counted activity times a technology table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass

from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.schedule.plan import Plan
from streamgrid.sim.backend import Tally
from streamgrid.sim.cost.logic import AREA, ENERGY, priced, stage_events, stage_logic
from streamgrid.sim.cost.technology import Technology
from streamgrid.sim.dram.device import Accesses

_BITS_IN_MIB = 8 * 2**20


@dataclass(frozen=True)
class Energy:
    """Energy by part, in pJ. `compute` includes `registers`."""

    compute: float = 0.0
    sram: float = 0.0
    dram: float = 0.0
    leakage: float = 0.0
    registers: float = 0.0

    @property
    def total(self) -> float:
        return self.compute + self.sram + self.dram + self.leakage

    def __add__(self, other: Energy) -> Energy:
        return Energy(**{part: pj + getattr(other, part) for part, pj in asdict(self).items()})

    def figures(self) -> dict[str, float]:
        parts = {part: pj for part, pj in asdict(self).items() if part != "registers"}
        return {**parts, "total": self.total}


def logic_energy(activity: Mapping[str, float], technology: Technology) -> Energy:
    registers, adds, multiplies = priced(activity, ENERGY)
    registers *= technology.register_bit_pj
    logic = adds * technology.add_bit_pj + multiplies * technology.multiply_bit_pair_pj
    return Energy(compute=logic + registers, registers=registers)


def leakage_energy(area_um2: float, cycles: float, technology: Technology) -> Energy:
    mebibytes = area_um2 / technology.sram_bit_um2 / _BITS_IN_MIB
    milliwatts = mebibytes * technology.sram_leakage_mw_per_mib
    return Energy(leakage=milliwatts * cycles / technology.clock_mhz * 1000)


def stage_area(plan: Plan, stage: Stage, technology: Technology) -> float:
    """The µm² of a stage and the buffers that it writes."""
    registers, adders, multipliers = priced(vars(stage_logic(plan, stage)), AREA)
    return (
        registers * technology.register_bit_um2
        + adders * technology.add_bit_um2
        + multipliers * technology.multiply_bit_pair_um2
        + plan.stage_bits(stage) * technology.sram_bit_um2
    )


def _memory_traffic(tally: Tally, stage: Stage) -> Iterator[tuple[int, float, float]]:
    """Each memory's size, and the bits read from it and written to it."""
    memories, counted = tally.plan.memories_of(stage), tally.counted[stage.name]
    sharing = Counter(memory.name for memory in memories)
    for memory in memories:
        reads, writes = (
            counted[event] / sharing[memory.name] if event in counted else declared * tally.periods
            for event, declared in (
                (f"{memory.name}_reads", memory.reads),
                (f"{memory.name}_writes", memory.writes),
            )
        )
        yield memory.bits * memory.banks, reads * memory.width, writes * memory.width
    for buffer in (each for each in tally.plan.buffers if each.writer == stage.name):
        edge, name = buffer.edges[0], buffer.name
        read = edge.read.accesses
        tokens_read, written = tally.reads[name] * read.lanes, tally.writes[name] * edge.write.lanes
        if name not in tally.peaks:
            tokens_read, written = read.tokens * tally.periods, edge.write.tokens * tally.periods
        yield tally.plan.buffer_bits(buffer), buffer.width * tokens_read, buffer.width * written


def stage_energy(tally: Tally, stage: Stage, cycles: int, technology: Technology) -> Energy:
    """The energy of a stage and the buffers that it writes, which leak for all `cycles`."""
    activity = stage_events(tally, stage)
    memories = Energy(
        sram=sum(technology.sram_pj(*traffic) for traffic in _memory_traffic(tally, stage)),
        dram=technology.dram_pj(Accesses.of(activity)),
    )
    leakage = leakage_energy(stage_area(tally.plan, stage, technology), cycles, technology)
    return logic_energy(activity, technology) + memories + leakage


def total_energy(tallies: Iterable[Tally], technology: Technology) -> Energy:
    """The energy of all graphs, each of which leaks for as long as any runs."""
    tallies = list(tallies)
    cycles = sum(tally.cycles for tally in tallies)
    stages = ((tally, stage) for tally in tallies for stage in tally.plan.graph.stages.values())
    return sum((stage_energy(*each, cycles, technology) for each in stages), Energy())
