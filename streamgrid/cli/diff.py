"""`streamgrid diff`."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import streamgrid
from streamgrid.cli.showing import show_table
from streamgrid.cli.types import Commands
from streamgrid.report.summary import RESOURCES
from streamgrid.settings import setting_text
from streamgrid.units import joules, kib

if TYPE_CHECKING:
    from streamgrid.commands.diff.arrays import ArrayChange
    from streamgrid.commands.diff.command import Change, Changes

Row = Sequence[str]

_MOST_ROWS = 12
_LABELS = {
    "energy_with_host_pj": "energy with the host",
    "energy_pj": "without the host",
    "energy_pj.total": "  the design",
    "energy_pj.host": "  the host",
    "memory_bits": "memory",
    "memory_bits.total": "memory",
    "dram_bits": "DRAM traffic",
    "activity.dram_bits": "DRAM traffic",
    "latency_cycles": "latency",
    "area_um2": "area",
    "width_bits": "width",
    "synthesis.memory_bits": "synthesis memory",
    "synthesis.fmax_mhz": "clock, MHz",
    "provenance.technology": "technology table",
}
# What stands for the first word of a path. The parts of a total are indented below it.
_GROUPS = {
    **dict.fromkeys(("settings", "options", "provenance", "quality"), ""),
    **dict.fromkeys(("energy_pj", "host_steps"), "    "),
    "memory_bits": "  ",
    "inputs": "input ",
}
_UNITS: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(("energy_with_host_pj", "energy_pj", "host_steps", "energy"), joules),
    **dict.fromkeys(("memory_bits", "dram_bits", "activity", "synthesis.memory_bits"), kib),
    **dict.fromkeys(("area_um2", "area"), "{:,.0f} um2".format),
}


def add_diff_command(commands: Commands) -> None:
    summary = "set two results side by side"
    parser = commands.add_parser("diff", help=summary, description=summary)
    parser.add_argument("before", metavar="DIR", help="a folder that any command wrote")
    parser.add_argument("after", metavar="DIR", help="another; changes are from the first to this")
    parser.add_argument("--all", action="store_true", help="leave no row out of a long table")
    parser.set_defaults(handler=_diff)


def _diff(args: argparse.Namespace) -> int:
    found = streamgrid.diff(args.before, args.after)
    most = None if args.all else _MOST_ROWS
    print(_printable(f"A is {args.before}"), _printable(f"B is {args.after}"), sep="\n")

    inputs = [name for name in found.setup if name.startswith("inputs.")]
    hidden = set(inputs[most:] if most else ())
    setup = [_setup_row(name, c) for name, c in found.setup.items() if name not in hidden]
    _show(("set-up", "A", "B"), setup, numbers=(), left_out=len(hidden))
    if not setup:
        print("\n  The settings, inputs and technology are the same.")

    figures = (_figure_row(n, c) for n, c in found.figures.items() if c.before or c.after)
    _show(("figure", "A", "B", "change"), list(figures), numbers=(1, 2, 3))
    _show_rows("design", found.designs, most)
    _show_rows("stage", found.stages, most)
    _show_rows("buffer", found.buffers, most)
    arrays = [(name, _array_text(change)) for name, change in found.arrays.items()]
    _show(("array", "from A to B"), arrays, numbers=())
    return 0


def _show(headings: Row, rows: Sequence[Row], numbers: Sequence[int], left_out: int = 0) -> None:
    if rows:
        show_table([headings, *([*map(_printable, row)] for row in rows)], numbers)
    if left_out:
        print(f"  and {left_out:,} more, which --all shows")


def _show_rows(kind: str, rows: Mapping[str, Changes], most: int | None) -> None:
    """Those that change most come first."""
    names = sorted(rows, key=lambda name: _weight(rows[name]), reverse=True)
    lines = [line for name in names[:most] for line in _lines(name, rows[name])]
    _show((kind, "", "A", "B", "change"), lines, (2, 3, 4), len(names) - len(names[:most]))


def _weight(changes: Changes) -> tuple[float, ...]:
    def moved(name: str) -> float:
        pair = (changes[name].before, changes[name].after) if name in changes else (0, 0)
        old, new = (value if isinstance(value, int | float) else 0 for value in pair)
        return abs(new - old)

    return tuple(map(moved, ("energy_with_host_pj", "energy", "area", "depth")))


def _lines(name: str, changes: Changes) -> Iterator[Row]:
    if all(change.before is None for change in changes.values()):
        yield name, "", "-", _brief({n: c.after for n, c in changes.items()}), "only in B"
    elif all(change.after is None for change in changes.values()):
        yield name, "", _brief({n: c.before for n, c in changes.items()}), "-", "only in A"
    else:
        for number, (figure, change) in enumerate(changes.items()):
            yield "" if number else name, *_figure_row(figure, change)


def _brief(row: Mapping[str, object]) -> str:
    """A row that only one result has, as its shape or its cost."""
    if "depth" in row:
        return f"{_value('depth', row['depth'])} x {row.get('width_bits')} bits"
    costs = ("energy_with_host_pj", "energy", "area")
    return next((_value(name, row[name]) for name in costs if name in row), "")


def _setup_row(name: str, change: Change) -> Row:
    texts = map(setting_text, (change.before, change.after))
    # Eight digits tell two hashes apart.
    return _label(name), *(
        text[:8] if re.fullmatch("[0-9a-f]{64}", text) else text for text in texts
    )


def _figure_row(name: str, change: Change) -> Row:
    old, new = change.before, change.after
    if change.equal:
        moved = "same"
    elif not (isinstance(old, int | float) and isinstance(new, int | float)):
        moved = ""
    elif name.startswith("quality.") or change.ratio is None:
        moved = f"{'+' if new > old else '-'}{_value(name, abs(new - old), '.3g')}"
    elif change.ratio >= 2:
        moved = f"{change.ratio:,.2f}x"
    else:
        percent = 100 * (change.ratio - 1)
        moved = f"{percent:+.1f}%" if abs(percent) >= 0.1 else f"{percent:+.1g}%"
    return _label(name), _value(name, old), _value(name, new), moved


def _label(name: str) -> str:
    if name in _LABELS:
        return _LABELS[name]
    group, _, rest = name.partition(".")
    if group in _GROUPS and rest:
        return _GROUPS[group] + rest
    # A source's name, such as pipeline.py, is no path.
    if rest in ("py", "toml", "npz"):
        return name
    return f"{group} {RESOURCES.get(rest, rest)}".replace("_", " ").replace(".", " ").strip()


def _value(name: str, value: object, fraction: str = ".4g") -> str:
    if not isinstance(value, int | float):
        return "-" if value is None else str(value)
    if unit := _UNITS.get(name, _UNITS.get(name.partition(".")[0])):
        return unit(value)
    return f"{value:,.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:{fraction}}"


def _array_text(change: ArrayChange) -> str:
    (old, new), types = change.shapes, [str(dtype) for dtype in change.dtypes]
    if old is None or new is None:
        return f"only in {'B' if old is None else 'A'}"
    retyped = f"; {types[0]} became {types[1]}" * (types[0] != types[1])
    if change.differing is None:
        return f"the shape {old} became {new}{retyped}" if old != new else f"differs{retyped}"
    if change.equal:
        return f"equal{retyped}"
    size = math.prod(old)
    text = f"{change.differing:,} of {size:,} values differ ({100 * change.differing / size:.3g}%)"
    if change.largest is not None:
        text += f", by {change.mean:.4g} on average and {change.largest:.4g} at most"
    return text + retyped


def _printable(text: str) -> str:
    """A name from a report may hold characters that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
