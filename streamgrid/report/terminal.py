"""A report as a few lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

_MOST_NAMES = 8


def kib(bits: float) -> str:
    return f"{bits / 8192:,.1f} KiB" if bits >= 8192 else f"{bits:,.0f} bits"


def joules(picojoules: float) -> str:
    for prefix, size in (("m", 1e9), ("u", 1e6), ("n", 1e3)):
        if picojoules >= size:
            return f"{picojoules / size:,.1f} {prefix}J"
    return f"{picojoules:.1f} pJ"


def setting_text(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def summary(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Labelled lines."""
    settings = {name: value for name, value in report["settings"].items() if value is not None}
    if settings:
        yield (
            "settings",
            " ".join(f"{name}={setting_text(value)}" for name, value in settings.items()),
        )
    frames = report.get("frames", [])
    points = sum(frame["points"] for frame in frames)
    if points or (frames and not any(s.get("declared") for s in report.get("stages", []))):
        skipped = sum(frame["skipped"] for frame in frames)
        count = f"{len(frames):,} frame{'s' * (len(frames) != 1)}"
        yield "input", f"{count}, {points:,} points, {skipped:,} skipped"
    if "exploration" in report:
        yield from _exploration(report)
    if "stages" in report:
        yield from _design(report)
    yield from _run(report, points)


def _exploration(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    study, best = report["exploration"], report["best"]
    effort = f"{study['evaluations']:,} evaluations in a space of {study['points']:,}"
    yield "explored", f"{effort}; {len(report['front'])} settings are on the Pareto front"
    cost = f"{kib(best['memory_bits'])}, {best['cycles']:,} cycles, {joules(best['energy_pj'])}"
    yield "best", f"{cost}; modelled, on {study['searched_frames']:,} of the frames"
    if "quality" in (checked := study.get("held_out", {})):
        yield "other frames", _named_numbers(checked["quality"], ".4f")


def _design(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    slowest = max(report["stages"], key=lambda stage: stage["utilisation"])["name"]
    timing = f"period {report['period']:,} cycles (set by {slowest})"
    timing += f", latency {report['latency_cycles']:,}"
    yield "schedule", f"{len(report['stages'])} stages, {timing}"
    if declared := [stage["name"] for stage in report["stages"] if stage.get("declared")]:
        shown = ", ".join(declared[:_MOST_NAMES]) + ", ..." * (len(declared) > _MOST_NAMES)
        yield "only declared", f"{len(declared)} stages: {shown}"
    if "planned" in report.get("target", {}):
        yield "target", f"met, with {_named_numbers(report['target']['planned'], '.6g')}"
    if report["buffers"]:
        yield from _memory(report)


def _named_numbers(numbers: Mapping[str, Any], format: str) -> str:
    def shown(value: float) -> str:
        return f"{value:,.0f}" if value > 1 and value % 1 == 0 else f"{value:{format}}"

    return ", ".join(
        f"{n.replace('_', ' ')} {shown(v)}" for n, v in numbers.items() if v is not None
    )


def _memory(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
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


def _run(report: Mapping[str, Any], points: int) -> Iterator[tuple[str, str]]:
    cycles = report.get("cycles", {})
    if "simulated" in cycles:
        basis = report["basis"]["cycles"]
        rate = f", {cycles['simulated'] / points:.2f} a point" if points else ""
        yield "cycles", f"{cycles['simulated']:,} {basis}, {cycles['predicted']:,} predicted{rate}"
        full = sum(buffer.get("peak") == buffer["depth"] for buffer in report["buffers"])
        compared = (
            f"{report['mismatches']} mismatches with the kernels; "
            if "mismatches" in report
            else ""
        )
        yield (
            "checks",
            f"{compared}{full} of {len(report['buffers'])} buffers peaked at their depth",
        )
    elif cycles:
        yield "cycles", f"{cycles['predicted']:,} predicted"
    if report.get("quality"):
        yield "quality", _named_numbers(report["quality"], ".4f")
    if energy := report.get("energy_pj"):
        parts = ", ".join(f"{part} {joules(pj)}" for part, pj in energy.items() if part != "total")
        area = f"area {report['area_um2'] / 1e6:.3g} mm2; modelled at {report['technology']}"
        yield "energy", f"{joules(energy['total'])}: {parts}; {area}"
    if steps := report.get("host_steps"):
        costs = (f"{s['name']} ({kib(8 * s['bytes'])}, {joules(s['energy_pj'])})" for s in steps)
        yield "on the host", f"{', '.join(costs)}; modelled"
    if isinstance(report.get("seconds"), Mapping):
        yield (
            "seconds",
            ", ".join(f"{task} {spent:.1f}" for task, spent in report["seconds"].items()),
        )
