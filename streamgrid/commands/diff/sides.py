"""One side of a `diff`: the parts of a result that are compared, each by name."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from streamgrid.commands.diff.arrays import Array, held_arrays, stored_arrays
from streamgrid.dataflow.multiplier import COMMON_MULTIPLIER
from streamgrid.errors import InputError
from streamgrid.report.staging import file_hash, was_cut_short
from streamgrid.report.stored import REPORT, parsed_report
from streamgrid.report.summary import numbers_in
from streamgrid.report.types import Report

if TYPE_CHECKING:
    from streamgrid.commands.result import Result

Values = dict[str, object]
Rows = dict[str, Values]

_OUTPUTS = "outputs.npz"
_SOURCES = ("pipeline.py", "pipeline.toml", "network.npz", "lidar.toml")
_OLDER_OPTIONS = {"as_written": True, "multiplier": list(COMMON_MULTIPLIER)}
# The keys of a report that hold a figure, or figures by name. People read them in this order.
_FIGURES = (
    *("energy_with_host_pj", "energy_pj", "host_steps", "cycles", "period", "latency_cycles"),
    *("memory_bits", "activity", "area_um2", "quality", "mismatches", "packets", "overflow"),
    *("target", "estimate", "synthesis", "exploration", "training"),
)
_OF_A_STAGE = (
    "kind",
    "folding",
    "port_buffer",
    "start",
    "busy_cycles",
    "stall_cycles",
    "energy",
    "area",
)
_OF_A_BUFFER = ("depth", "width_bits", "peak")
_OF_A_DESIGN = ("energy_with_host_pj", "energy_pj", "cycles", "memory_bits", "dram_bits")
_OF_A_STUDY = ("space", "min_quality", "minimise", "searched_frames")
_RESULTS_OF_TRAINING = ("history", "quality")


@dataclass(frozen=True)
class Side:
    """`sources` has the hashes of a folder's copies of the pipeline; it is None with no folder."""

    setup: Values
    inputs: list[tuple[str, str]]
    figures: dict[str, float]
    designs: Rows
    stages: Rows
    buffers: Rows
    sources: dict[str, str] | None = None
    arrays: Mapping[str, Array] = field(default_factory=dict)


def side_of(given: str | PathLike[str] | Result) -> Side:
    if isinstance(given, str | PathLike):
        return _stored(Path(given))
    from streamgrid.commands.result import Result

    if not isinstance(given, Result):
        raise InputError(f"diff takes folders or Results, not a {type(given).__name__}.")
    # As a folder would hold it, where a tuple is a list.
    text = json.dumps(
        given.report, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)
    )
    return replace(_side(json.loads(text)), arrays=held_arrays(given.outputs))


def _stored(folder: Path) -> Side:
    if not folder.is_dir():
        state = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Give a folder that a command wrote.")
    # Other commands put such a folder right, but this one writes nothing.
    if was_cut_short(folder):
        raise InputError(
            f"a command is moving its files into {folder}, or was killed while it did. Let it "
            "finish, or run it again."
        )
    report = parsed_report(folder / REPORT)
    try:
        side = _side(report)
        # A file that the report does not list is the user's, or an earlier command's.
        has_arrays = _OUTPUTS in report.get("files", [_OUTPUTS]) and (folder / _OUTPUTS).exists()
    except KeyError as error:
        raise InputError(f"{folder / REPORT} is damaged: it lacks {error}.") from error
    except (TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{folder / REPORT} is damaged: {error}.") from error
    sources = {name: file_hash(folder / name) for name in _SOURCES if (folder / name).is_file()}
    arrays = stored_arrays(folder / _OUTPUTS) if has_arrays else {}
    return replace(side, sources=sources, arrays=arrays)


def _side(report: Report) -> Side:
    inputs = report.get("provenance", {}).get("inputs", [])
    designs = {
        name: _row(_picked(row, _OF_A_DESIGN) | dict(_flat("quality", row["quality"])))
        for name, row in report.get("designs", {}).items()
    }
    stages = _by_name(({"port_buffer": 0, **row} for row in report.get("stages", [])), _OF_A_STAGE)
    for row in report.get("synthesis", {}).get("stages", []):
        mapped = {f"synthesis.{n}": v for n, v in numbers_in(row).items() if "memory" not in n}
        stages.setdefault(str(row["name"]), {}).update(_row(mapped))
    return Side(
        setup=dict(_setup(report)),
        inputs=[(str(each["name"]), str(each["sha256"])) for each in inputs],
        figures=_figures(report),
        designs=designs,
        stages=stages,
        buffers=_by_name(report.get("buffers", []), _OF_A_BUFFER),
    )


def _setup(report: Report) -> Iterator[tuple[str, object]]:
    """What was asked for, as against what came of it."""
    yield "pipeline", report["pipeline"]
    yield from ((f"settings.{name}", value) for name, value in report["settings"].items())
    if options := report["design"].get("options"):
        yield from _flat("options", {**_OLDER_OPTIONS, **options})
    if "bandwidth" in report:
        # It is that of `compare`, whose older reports have no such option.
        yield "options.bandwidth", report["bandwidth"]
    yield from _picked(report, ("backend", "technology")).items()
    for name, value in report.get("provenance", {}).items():
        yield from () if name == "inputs" else _flat(f"provenance.{name}", value)
    if frames := report.get("frames"):
        yield "frames", len(frames)
        yield from ((name, sum(frame[name] for frame in frames)) for name in ("points", "skipped"))
    yield from _flat("exploration", _picked(report.get("exploration", {}), _OF_A_STUDY))
    synthesis = _picked(report.get("synthesis", {}), ("device", "tool", "speed_grade"))
    yield from _flat("synthesis", synthesis)
    recipe = report.get("training", {}).items()
    yield from _flat("training", {n: v for n, v in recipe if n not in _RESULTS_OF_TRAINING})


def _figures(report: Report) -> dict[str, float]:
    found = _picked(report, _FIGURES) | _run_figures(report)
    found["activity"] = _picked(report.get("best") or report.get("activity", {}), ["dram_bits"])
    found["target"] = {"planned": report.get("target", {}).get("planned")}
    found["synthesis"] = {
        n: v for n, v in numbers_in(report.get("synthesis", {})).items() if n != "speed_grade"
    }
    study, training = report.get("exploration", {}), report.get("training", {})
    held_out = study.get("held_out", {}).get("quality")
    found["exploration"] = {"evaluations": study.get("evaluations"), "held_out": held_out}
    last_epoch = _picked((training.get("history") or [{}])[-1], ["loss"])
    found["training"] = {**last_epoch, **training.get("quality", {})}
    flat = (each for key in _FIGURES for each in _flat(key, found.get(key)))
    return {name: _number(name, value) for name, value in flat if value is not None}


def _run_figures(report: Report) -> Values:
    if best := report.get("best"):
        # A study's folder holds only the plan of its best setting, which the study did run.
        total, with_host = best["energy_pj"], best.get("energy_with_host_pj")
        parts = {
            name.removesuffix("_pj"): value
            for name, value in best.items()
            if name.endswith("_pj") and not name.startswith("energy_")
        }
        return {
            "energy_with_host_pj": with_host,
            "energy_pj": {"total": total, **parts, "host": with_host and with_host - total},
            "cycles": {"simulated": best["cycles"]},
        }
    if "energy_pj" not in report:
        return {}
    energy, steps = report["energy_pj"], report.get("host_steps", [])
    host = sum(step["energy_pj"] for step in steps)
    return {
        # Version 0.1.0 stored only the parts.
        "energy_with_host_pj": report.get("energy_with_host_pj", energy["total"] + host),
        "energy_pj": {**energy, "host": host},
        "host_steps": {step["name"]: step["energy_pj"] for step in steps},
    }


def _by_name(rows: Iterable[Mapping[str, object]], names: Iterable[str]) -> Rows:
    return {str(row["name"]): _row(_picked(row, names)) for row in rows}


def _row(values: Mapping[str, object]) -> Values:
    return {n: str(v) if n == "kind" else _number(n, v) for n, v in values.items() if v is not None}


def _picked(row: Mapping[str, object], names: Iterable[str]) -> Values:
    return {name: row[name] for name in names if name in row}


def _flat(name: str, value: object) -> Iterator[tuple[str, object]]:
    """Each value below `name`, under its path. A `total` comes before its parts."""
    if not isinstance(value, Mapping):
        yield name, value
        return
    for key in sorted(value, key=lambda key: key != "total"):
        yield from _flat(f"{name}.{key}", value[key])


def _number(name: str, value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"{name!r} is {value!r}, and no number")
    float(value)  # Refuses an integer beyond every float.
    return value
