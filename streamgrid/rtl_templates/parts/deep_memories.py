"""Emits a large `parts.sram` without spelling out its zeros.

Amaranth 0.5 has no uninitialised memory. It takes microseconds for each bit of the content, and
writes a line for each word. The design needs no initial content, so a large memory gets a loop
instead, only so that unknown bits do not spread through a simulation.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from amaranth.back import rtlil

LARGE_BITS = 2**20
_WRAPPING = threading.RLock()
_UNFILLED = re.compile(
    r"\(\* nomem2reg = .*\n\s*reg (?:\[\d+:0\] )?(?P<name>\S+)\s+\[(?P<last>\d+):0\];\n"
    r"(?!\s*initial begin)"
)
_LOOP = """\
`ifndef SYNTHESIS
  initial begin : {name}$clear
    integer i;
    for (i = 0; i <= {last}; i = i + 1) {name} [i] = 0;
  end
`endif
"""


@contextmanager
def large_contents_left_out() -> Iterator[None]:
    """Amaranth has no option for this, so the one method that writes a content is wrapped."""

    def unless_large(emitter: Any, number: int, cell: Any) -> None:
        is_sram = "nomem2reg" in cell.attributes and not any(cell.init)
        if not is_sram or cell.width * cell.depth < LARGE_BITS:
            emit_content(emitter, number, cell)

    with _WRAPPING:
        emit_content = rtlil.ModuleEmitter.emit_memory
        rtlil.ModuleEmitter.emit_memory = unless_large
        try:
            yield
        finally:
            rtlil.ModuleEmitter.emit_memory = emit_content


def cleared_by_loops(text: str) -> str:
    """The Verilog `text`, with a loop after each memory whose content was left out."""
    return _UNFILLED.sub(lambda found: found[0] + _LOOP.format(**found.groupdict()), text)
