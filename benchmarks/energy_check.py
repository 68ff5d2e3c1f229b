"""Modelled compute energy and logic area, against netlists of standard cells and their toggles.

python benchmarks/energy_check.py CELLS.lib SCAN [OTHER_SCAN] [-o DIR] [--plot FILE]

The designs that the formulas were corrected on run on SCAN, and give the two scale factors. The
held-out ones run on OTHER_SCAN: leave it out while you change a formula. DIR keeps netlists and
counts for as long as they would be the same.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from energy_designs import CORRECTED, HELD_OUT
from toggles import Simulator, read_blif, read_liberty, with_clock_gate

import streamgrid as sg
from streamgrid.commands.job import prepare
from streamgrid.commands.synth.devices import standard_cells
from streamgrid.commands.synth.yosys import Owners, map_to
from streamgrid.dataflow.types import Counted, Tokens
from streamgrid.driver.beats import port_of, sent
from streamgrid.driver.encoding import Encoded
from streamgrid.rtl_templates.verilog import Rtl, emit
from streamgrid.sim.backend import Tally
from streamgrid.sim.cost.energy import logic_energy, stage_area, total_energy
from streamgrid.sim.cost.logic import stage_events
from streamgrid.sim.cost.technology import load_technology
from streamgrid.sim.cycle.backend import CycleBackend

MOST_ERROR = {"energy": 0.3, "area": 0.2}
CLOCKED = ("register_bits", "gated_bits", "idle_register_bits", "control_bits")
POINTS = 2048
# The patch of a scan is around the point with this share of the others nearer the sensor.
PATCH_RANK = 0.7
Beats = Mapping[str, np.ndarray]


class Recorder(CycleBackend):
    """Keeps each port's beats, as rows of bits with `tlast` at the end."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.beats: dict[str, list[np.ndarray]] = defaultdict(list)

    def evaluate(
        self, tally: Tally, frame: Encoded
    ) -> tuple[dict[str, Tokens], dict[str, Counted]]:
        outputs, counted = super().evaluate(tally, frame)
        graph = tally.plan.graph
        packets = [(port_of(stage), frame.packed(stage)) for stage in graph.sources]
        packets += [(port_of(s), port_of(s).pack(sent(s, outputs[s.name]))) for s in graph.outputs]
        for port, packet in packets:
            octets = np.frombuffer(packet, np.uint8).reshape(-1, port.beat_bytes)
            last = np.arange(len(octets)) == len(octets) - 1
            self.beats[port.name].append(np.c_[np.unpackbits(octets, 1, bitorder="little"), last])
        return outputs, counted


@dataclass(frozen=True)
class Checked:
    """`stages` has what was measured of each stage's cells."""

    tally: Tally
    stages: Mapping[str, Mapping[str, float]]

    def total(self, figure: str) -> float:
        return sum(stage.get(figure, 0) for stage in self.stages.values())

    def measured(self, figure: str) -> float:
        """`figure` is area, energy, or data: the energy without the clock's."""
        return (
            self.total("data") + self.total("clock") if figure == "energy" else self.total(figure)
        )

    def modelled(self, figure: str) -> float:
        technology, plan = load_technology(), self.tally.plan
        stages = plan.graph.stages.values()
        if figure == "area":
            area = sum(stage_area(plan, stage, technology) for stage in stages)
            return area - plan.memory_bits()["total"] * technology.sram_bit_um2
        events = sum((stage_events(self.tally, stage) for stage in stages), Counter[str]())
        pulses = {"idle_register_bits": sum(events[name] for name in CLOCKED)}
        clock = logic_energy(pulses | {"clock_gates": events["clock_gates"]}, technology).compute
        return total_energy([self.tally], technology).compute - clock * (figure == "data")


def patch_of(scan: Path) -> np.ndarray:
    """Points that lie together, in the scan's order, so that neighbours stay as near."""
    cloud = np.asarray(sg.read(scan).points)
    centre = cloud[np.argsort(np.linalg.norm(cloud, axis=1))[int(PATCH_RANK * len(cloud))]]
    return cloud[np.sort(np.argsort(np.linalg.norm(cloud - centre, axis=1))[:POINTS])]


def memories_of(rtl: Rtl) -> dict[str, np.ndarray]:
    library, contents = rtl.top.library, {}
    for module, text in (library.srams | library.tables).items():
        depth, width = map(int, re.findall(r"(\d+) words of (\d+) bits", text)[0])
        contents[module] = np.zeros((depth, width), np.uint8)
        for row, word in enumerate(library.images.get(f"{module}.hex", "").split()):
            contents[module][row] = [int(word, 16) >> bit & 1 for bit in range(width)]
    return contents


def measure(rtl: Rtl, blif: str, liberty: Path, beats: Beats, cycles: int) -> dict[str, Counter]:
    netlist, types, owners = read_blif(blif), read_liberty(liberty), Owners(rtl)
    simulator = Simulator(netlist, types, memories_of(rtl))
    simulator.reset()
    inputs = {port: rows for port, rows in beats.items() if port.startswith("s_")}
    simulator.stream(inputs, {p: rows for p, rows in beats.items() if p not in inputs}, 2 * cycles)
    if simulator.cycles != cycles:
        raise RuntimeError(f"the netlist took {simulator.cycles:,} cycles, not {cycles:,}")
    stages: dict[str, Counter] = defaultdict(Counter)
    for cell in netlist.cells:
        if kind := types.get(cell.kind):
            data, clock = simulator.switched(cell, kind)
            stage = stages[owners.stage(cell.name)]
            stage.update(cells=1, area=kind.area, data=data, clock=clock)
            if kind.clock:
                is_free = cell.pins[kind.clock] == netlist.nets["clk"]
                stage["clock_gates" if kind.enable else "flip_flops"] += 1
                stage["ungated"] += is_free and not kind.enable
    return stages


def check(name: str, cloud: np.ndarray, liberty: Path, cache: Path) -> Checked:
    pipeline, settings, pace = (CORRECTED | HELD_OUT)[name]
    job = prepare(pipeline, cloud, settings=settings, target=sg.Target(cycles_per_point=pace))
    backend = job.backend(Recorder)
    assert isinstance(backend, Recorder)
    job.pipeline.host(backend, job.frames, *backend.tallies)
    (tally,) = backend.tallies.values()
    beats = {port: np.concatenate(rows) for port, rows in backend.beats.items()}
    rtl, device = emit(tally.plan), standard_cells(liberty)
    # The headers give lines of Python, which change nothing.
    verilog = [re.sub(r"//.*", "", text) for text in rtl.sources.values()]
    digest = hashlib.sha256(liberty.read_bytes() + json.dumps([device.script, verilog]).encode())
    blif = cache / f"{name}-{digest.hexdigest()[:16]}.blif"
    digest.update(b"".join(rows.tobytes() for rows in beats.values()))
    counts = cache / f"{name}-{digest.hexdigest()[:16]}.json"
    if not blif.exists():
        with tempfile.TemporaryDirectory() as folder:
            map_to(device, rtl, Path(folder))
            blif.write_bytes((Path(folder) / "cells.blif").read_bytes())
    if not counts.exists():
        stages = measure(rtl, blif.read_text("utf-8"), liberty, beats, tally.cycles)
        counts.write_text(json.dumps(stages), "utf-8")
    return Checked(tally, json.loads(counts.read_text("utf-8")))


def scale_of(designs: Iterable[Checked], figure: str) -> float:
    """The model's units for one that is measured: the geometric mean of their ratios."""
    return geometric_mean(each.modelled(figure) / each.measured(figure) for each in designs)


def error_of(design: Checked, figure: str, scales: Mapping[str, float]) -> float:
    return (
        design.modelled(figure)
        / scales["area" if figure == "area" else "energy"]
        / design.measured(figure)
        - 1
    )


def print_table(designs: Mapping[str, Checked], scales: Mapping[str, float]) -> None:
    print("| design | cells | cycles | pF a cycle | of it clock | energy | area | without clock |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, each in designs.items():
        cycles, switched = each.tally.cycles, each.measured("energy")
        cells = [f"{each.total('cells'):,}", f"{cycles:,}", f"{switched / cycles:.0f}"]
        cells.append(f"{each.total('clock') / switched:.0%}")
        cells += [f"{error_of(each, figure, scales):+.0%}" for figure in (*MOST_ERROR, "data")]
        print(f"| {name} | {' | '.join(cells)} |")


def plot(sets: Mapping[str, Iterable[Checked]], scales: Mapping[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.3), layout="constrained")
    labels = {"energy": "capacitance switched in a run, nF", "area": "cell area, 1000 µm²"}
    styles = [{"facecolors": "none", "edgecolors": "0.45"}, {"color": "tab:blue"}]
    for axes, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        for (group, designs), style in zip(sets.items(), styles, strict=False):
            pairs = [(each.measured(name), each.modelled(name) / scales[name]) for each in designs]
            axes.scatter(*np.transpose(pairs) / 1000, s=24, label=group, zorder=2, **style)
        ends, most = np.array(axes.dataLim.intervalx) * (0.7, 1.4), MOST_ERROR[name]
        axes.plot(ends, ends, color="0.3", linewidth=0.8, zorder=1)
        band = ends * (1 - most), ends * (1 + most)
        axes.fill_between(ends, *band, color="0.9", label=f"±{most:.0%}", zorder=0)
        axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=f"Logic {name}")
        axes.set(xlabel=f"measured: {label}", ylabel="modelled, after one scale factor")
        axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def main(args: argparse.Namespace, cache: Path) -> None:
    liberty = cache / "gated.lib"
    liberty.write_text(with_clock_gate(args.liberty.read_text("utf-8")), "utf-8")

    def checked(names: Iterable[str], scan: Path) -> dict[str, Checked]:
        cloud = patch_of(scan)
        return {name: check(name, cloud, liberty, cache) for name in names}

    corrected = checked(CORRECTED, args.scan)
    scales = {figure: scale_of(corrected.values(), figure) for figure in MOST_ERROR}
    print("The model's errors on the designs that it was corrected on:\n")
    print_table(corrected, scales)
    print(f"\nScale factors: {scales['energy']:.3g} pJ a pF, and {scales['area']:.3g} for area.")
    if args.other_scan is None:
        return
    held_out = checked(HELD_OUT, args.other_scan)
    print("\nOn the designs that were held out:\n")
    print_table(held_out, scales)
    if args.plot:
        plot({"corrected on": corrected.values(), "held out": held_out.values()}, scales, args.plot)
    missed = [
        f"{name}'s {figure} is more than {most:.0%} off"
        for name, design in held_out.items()
        for figure, most in MOST_ERROR.items()
        if abs(error_of(design, figure, scales)) > most
    ]
    if missed:
        raise SystemExit("; ".join(missed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("liberty", type=Path, metavar="CELLS.lib")
    parser.add_argument("scan", type=Path, metavar="SCAN")
    parser.add_argument("other_scan", type=Path, nargs="?", metavar="OTHER_SCAN")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kept = arguments.output or Path(scratch)
        kept.mkdir(parents=True, exist_ok=True)
        main(arguments, kept)
