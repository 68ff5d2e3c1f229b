"""The parts of a report that belong to one command, as tables whose columns can be bars."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamgrid.report.terminal import joules, kib, setting_text

_TITLES = {
    "designs": "Designs compared",
    "best": "Best setting",
    "front": "Pareto front",
    "synthesis": "Synthesis",
    "host_steps": "On the host (modelled)",
}
_UNITS: dict[str, Callable[[float], str]] = {"_bits": kib, "_pj": joules}


@dataclass(frozen=True)
class Cell:
    """`share` of its column's largest number, if it is a number."""

    text: str
    share: float | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def tables_of(report: Mapping[str, Any]) -> list[Table]:
    tables = []
    for key, title in _TITLES.items():
        rows = report.get(key)
        if key == "designs" and rows:
            rows = [{"design": name, **figures} for name, figures in rows.items()]
        if rows:
            tables.append(_table(title, [rows] if isinstance(rows, Mapping) else rows))
    if by_stage := report.get("synthesis", {}).get("stages"):
        tables.append(_table("Synthesis by stage", by_stage))
    return tables


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _table(title: str, rows: Sequence[Mapping[str, Any]]) -> Table:
    """Breakdowns stay in `report.json`; of settings, only those that differ between rows show."""
    flat: list[dict[str, Any]] = [{} for _ in rows]
    for row, cells in zip(rows, flat, strict=True):
        for key, value in row.items():
            if key == "settings":
                same = {n for n in value if all(r[key].get(n) == value[n] for r in rows)}
                cells |= {n: setting_text(v) for n, v in value.items() if n not in same}
            elif key == "quality" and isinstance(value, Mapping):
                cells |= value
            elif value is not None and not isinstance(value, Mapping | list):
                cells[key] = value
    columns = list(dict.fromkeys(key for cells in flat for key in cells))
    most = {c: max((r[c] for r in flat if _is_number(r.get(c))), default=0) for c in columns}

    def cell(column: str, value: Any) -> Cell:
        if not _is_number(value):
            return Cell(str(value))
        unit = next((show for end, show in _UNITS.items() if end in column), None)
        text = (
            unit(value)
            if unit
            else f"{value:,.0f}"
            if value % 1 == 0 or value > 1000
            else f"{value:.4g}"
        )
        return Cell(text, value / most[column] if most[column] > 0 and len(rows) > 1 else 0)

    heads = [c.replace("_bits", "").replace("_pj", "").replace("_", " ") for c in columns]
    return Table(title, heads, [[cell(c, cells.get(c, "")) for c in columns] for cells in flat])
