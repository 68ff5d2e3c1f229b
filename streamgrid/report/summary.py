"""A report as labelled lines, for the terminal and for the page."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from streamgrid.report.types import Report, Synthesis, Training
from streamgrid.settings import Settings, settings_text
from streamgrid.units import joules, kib

LabelledLines = Iterator[tuple[str, str]]
RESOURCES = {
    "luts": "LUTs",
    "flip_flops": "flip-flops",
    "block_rams": "block RAMs",
    "dsps": "DSPs",
    "cells": "cells",
    "area": "area",
}
_MOST_NAMES = 8


def scores_text(scores: Mapping[str, float], format: str = ".4f") -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value > 1 and value % 1 == 0 else f"{value:{format}}"

    return ", ".join(
        f"{n.replace('_', ' ')} {shown(v)}" for n, v in scores.items() if v is not None
    )


def numbers_in(row: Mapping[str, object]) -> dict[str, float]:
    """The entries of `row` that are single numbers, for those whose keys depend on the run."""
    return {key: value for key, value in row.items() if isinstance(value, int | float)}


def summary(report: Report) -> LabelledLines:
    """The lines that every command prints: its settings, its design and its results."""
    yield from subject_lines(report)
    if "training" in report:
        yield from _training(report["training"])
        return
    if "exploration" in report:
        yield from _exploration(report)
    yield from _design(report)
    if used := numbers_in(report.get("estimate", {})):
        amounts = ", ".join(f"{amount:,} {RESOURCES[name]}" for name, amount in used.items())
        yield "estimate", f"{amounts} on {report['design']['options']['device']}"
    yield from _run(report)


def subject_lines(report: Report) -> LabelledLines:
    """The lines that give the settings and the size of the input."""
    if settings := _given(report["settings"]):
        yield "settings", settings_text(settings)
    frames, points = report.get("frames", []), _points(report)
    if points or (frames and not any(stage.get("declared") for stage in report["stages"])):
        skipped = sum(frame["skipped"] for frame in frames)
        yield "input", f"{_counted(len(frames), 'frame')}, {points:,} points, {skipped:,} skipped"


def comparison_lines(report: Report) -> LabelledLines:
    """What the designs of `compare` share, and how each differs."""
    units = {n: report["activity"].get(n) for n in ("distance_units", "multipliers")}
    shared = [f"{count:,} {name.replace('_', ' ')}" for name, count in units.items() if count]
    shared += [
        f"{report['technology']} energy model",
        f"DRAM at {report['bandwidth']:.3g} bytes a cycle",
    ]
    yield "all designs", ", ".join(shared)
    for name, row in report["designs"].items():
        if row["notes"]:
            yield name, "; ".join(row["notes"])
    if left_out := report["designs_left_out"]:
        yield "left out", "; ".join(f"{name} {reason}" for name, reason in left_out.items())


def synthesis_lines(figures: Synthesis) -> LabelledLines:
    """How much of the device `synth` takes, and at what clock."""
    shares = [
        f"{numbers_in(figures)[name] / most:.0%} of its {RESOURCES[name]}"
        for name, most in figures.get("capacity", {}).items()
    ]
    used = ", ".join(shares) or "the logic alone, without memories"
    yield "mapped", f"by {figures['tool']} to {figures['device']}: {used}"
    if path := figures.get("critical_path"):
        grade = f", at speed grade {figures['speed_grade']}" if "speed_grade" in figures else ""
        yield "clock", f"{figures['fmax_mhz']:.1f} MHz{grade}"
        delays = f"{path['logic_ns']:.1f} ns of logic and {path['routing_ns']:.1f} ns of routing"
        yield "critical path", f"{delays}, through {', '.join(path['stages'])}"


def _given(values: Settings) -> Settings:
    return {name: value for name, value in values.items() if value is not None}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _points(report: Report) -> int:
    return sum(frame["points"] for frame in report.get("frames", []))


def _training(run: Training) -> LabelledLines:
    yield "deadlines", settings_text(_given(run["deadlines"])) or "none"
    shapes = run["shapes"]
    yield "trained", f"for {_counted(len(run['history']), 'epoch')} on {shapes['trained']:,} shapes"
    for kind, scores in run["quality"].items():
        yield kind, f"{scores_text(scores)}; on {shapes['scored']:,} {run['scored_on']} shapes"


def _exploration(report: Report) -> LabelledLines:
    study, best = report["exploration"], report["best"]
    effort = f"{_counted(study['evaluations'], 'evaluation')} in a space of {study['points']:,}"
    yield "explored", f"{effort}, with {len(report['front'])} on the Pareto front"
    chosen = settings_text({name: best["settings"][name] for name in study["space"]})
    cost = f"{kib(best['memory_bits'])}, {best['cycles']:,} cycles"
    cost += f", {joules(best['energy_with_host_pj'])} with the host"
    yield "best", f"{chosen}: {cost}; modelled, on {_counted(study['searched_frames'], 'frame')}"
    if "quality" in (checked := study.get("held_out", {})):
        yield "other frames", scores_text(checked["quality"])


def _design(report: Report) -> LabelledLines:
    slowest = max(report["stages"], key=lambda stage: stage["busy_cycles"])["name"]
    timing = f"period {report['period']:,} cycles (set by {slowest})"
    timing += f", latency {report['latency_cycles']:,}"
    yield "schedule", f"{len(report['stages'])} stages, {timing}"
    if declared := [stage["name"] for stage in report["stages"] if stage.get("declared")]:
        shown = ", ".join(declared[:_MOST_NAMES]) + ", ..." * (len(declared) > _MOST_NAMES)
        yield "only declared", f"{_counted(len(declared), 'stage')}: {shown}"
    if "planned" in report.get("target", {}):
        yield "target", f"met, with {scores_text(report['target']['planned'], '.6g')}"
    if report["buffers"]:
        yield from _memory(report)


def _memory(report: Report) -> LabelledLines:
    memory = report["memory_bits"]
    parts = ", ".join(
        f"{part} {kib(bits)}" for part, bits in memory.items() if bits and part != "total"
    )
    yield "memory", f"{kib(memory['total'])}: {parts}"
    proof = "proved minimal" if report["optimal"] else f"within {report['gap']:.1%} of minimal"
    saving = 1 - memory["buffers"] / (report["earliest_start_buffer_bits"] or 1)
    if saving >= 0.0005 and memory["buffers"]:
        proof += f", {saving:.1%} below starting every stage early"
    if report["design"]["options"].get("depths"):
        proof = "some forced"
    largest = max(report["buffers"], key=lambda buffer: buffer["depth"] * buffer["width_bits"])
    shape = f"{largest['depth']:,} x {largest['width_bits']} bits"
    yield "buffers", f"{len(report['buffers'])}, {proof}; the largest is {largest['name']}, {shape}"


def _run(report: Report) -> LabelledLines:
    if "cycles" in report:
        yield from _cycles(report)
    if packets := report.get("packets"):
        counts = ", ".join(f"{n:,} {name}" for name, n in packets.items() if n or name == "overrun")
        yield "packets", f"{counts}; {report['basis']['packets']}"
    if report.get("quality"):
        yield "quality", scores_text(report["quality"])
    if energy := report.get("energy_pj"):
        total = report["energy_with_host_pj"]
        shares = {**energy, "host": total - energy["total"]}
        parts = ", ".join(f"{part} {joules(pj)}" for part, pj in shares.items() if part != "total")
        area = f"area {report['area_um2'] / 1e6:.3g} mm2; modelled at {report['technology']}"
        yield "energy", f"{joules(total)}: {parts}; {area}"
    if steps := report.get("host_steps"):
        costs = (f"{s['name']} ({kib(8 * s['bytes'])}, {joules(s['energy_pj'])})" for s in steps)
        yield "on the host", f"{', '.join(costs)}; modelled"
    elif "host_steps" in report:
        yield "on the host", "nothing"
    yield "seconds", ", ".join(f"{task} {spent:.1f}" for task, spent in report["seconds"].items())


def _cycles(report: Report) -> LabelledLines:
    cycles, points = report["cycles"], _points(report)
    if "simulated" not in cycles:
        yield "cycles", f"{cycles['predicted']:,} predicted"
        return
    basis = report["basis"]["cycles"]
    rate = f", {cycles['simulated'] / points:.2f} a point" if points else ""
    if "worst_case" in cycles:
        rate += f"; at worst {cycles['worst_case']:,}"
    yield "cycles", f"{cycles['simulated']:,} {basis}, {cycles['predicted']:,} predicted{rate}"
    if stalls := {s["name"]: s["stall_cycles"] for s in report["stages"] if s.get("stall_cycles")}:
        worst = sorted(stalls, key=stalls.__getitem__, reverse=True)[:_MOST_NAMES]
        yield "held up by", ", ".join(f"{name} for {stalls[name]:,} cycles" for name in worst)
    full = sum(buffer.get("peak") == buffer["depth"] for buffer in report["buffers"])
    checks = f"{full} of {len(report['buffers'])} buffers peaked at their depth"
    if "mismatches" in report:
        checks = f"{report['mismatches']} mismatches with the kernels; {checks}"
    yield "checks", checks
