"""Rows of a report as tables, in which each number has a bar."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from streamgrid.report.summary import RESOURCES
from streamgrid.units import joules, kib

_HEADINGS = {**RESOURCES, "dram_bits": "DRAM", "area_um2": "area, µm²", "quantized": "in 8 bits"}
# By the end of a column's key.
_UNITS: dict[str, Callable[[float], str]] = {
    "_bits": kib,
    "_pj": joules,
    "utilisation": "{:.0%}".format,
}


@dataclass(frozen=True)
class Cell:
    """A cell's text. A number also has a bar, as its `share` of the column's largest."""

    text: str
    share: float | None = None


@dataclass(frozen=True)
class HtmlTable:
    """Rows of cells. Each heading is a title, and whether its column holds numbers."""

    headings: Sequence[tuple[str, bool]]
    rows: Sequence[Sequence[Cell]]


def table_of(rows: Sequence[Mapping[str, object]]) -> HtmlTable:
    """A column for each key, but for those that hold a breakdown, which stays in `report.json`."""
    plain = (k for row in rows for k, v in row.items() if not isinstance(v, Mapping | list | None))
    keys = list(dict.fromkeys(plain))
    columns = [_column(key, [row.get(key) for row in rows]) for key in keys]
    numeric = [any(cell.share is not None for cell in column) for column in columns]
    return HtmlTable(
        list(zip(map(_heading, keys), numeric, strict=True)), list(zip(*columns, strict=True))
    )


def _heading(key: str) -> str:
    return _HEADINGS.get(key) or key.removesuffix("_bits").removesuffix("_pj").replace("_", " ")


def _column(key: str, values: Sequence[object]) -> list[Cell]:
    numbers = [value for value in values if _is_number(value)]
    most = 1 if key == "utilisation" else max(numbers, default=0)
    plain = "{:,.0f}" if most >= 1000 or all(n % 1 == 0 for n in numbers) else "{:#.4g}"
    show = next((unit for end, unit in _UNITS.items() if key.endswith(end)), plain.format)
    has_bars = most > 0 and len(numbers) > 1
    return [
        Cell(show(value), value / most if has_bars else 0) if _is_number(value) else _words(value)
        for value in values
    ]


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _words(value: object) -> Cell:
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    return Cell("" if value is None else str(value))
