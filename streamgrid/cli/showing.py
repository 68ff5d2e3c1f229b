"""What commands print."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from streamgrid.report.summary import summary
from streamgrid.report.types import Report

_LABEL_WIDTH = 16


def show_lines(lines: Iterable[tuple[str, str]]) -> None:
    width = max(shutil.get_terminal_size((100, 0)).columns, 60)
    for label, text in lines:
        first, rest = f"  {label}".ljust(_LABEL_WIDTH - 1) + " ", " " * _LABEL_WIDTH
        print(
            textwrap.fill(
                text or "-",
                width,
                initial_indent=first,
                subsequent_indent=rest,
                break_on_hyphens=False,
                break_long_words=False,
            )
        )


def show_report(report: Report, folder: str) -> int:
    print(report["pipeline"])
    show_lines([*summary(report), ("written to", folder)])
    show_warnings(report)
    return 0


def show_warnings(report: Report) -> None:
    for warning in report.get("warnings", []):
        print(f"warning: {warning}", file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float | None], None]]:
    """A bar on a terminal; elsewhere, one line as each task begins."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    announced: set[str] = set()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("planning", total=None)

        def show(doing: str, done: float, total: float | None) -> None:
            bar.update(task, description=doing, completed=done, total=total)
            if not console.is_terminal and doing not in announced:
                announced.add(doing)
                print(f"{doing}...", file=sys.stderr)

        yield show


def show_table(rows: Sequence[Sequence[str]], numbers: Container[int] | None = None) -> None:
    """The columns in `numbers`, by default all but the first, are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    right = range(1, len(widths)) if numbers is None else numbers
    print()
    for row in rows:
        cells = (
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print(f"  {'  '.join(cells)}".rstrip())
