"""Named vectors of nets, and how a value is spelled in terms of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from streamgrid.rtl_templates.names import KEYWORDS
from streamgrid.rtl_templates.writer.netlist import Nets

# Verilator and Yosys both limit the length of a literal.
_LITERAL_BITS = 2**13


@dataclass(eq=False)
class Wire:
    """A vector whose bits, from `low` up, are `nets`."""

    name: str
    nets: Nets
    low: int = 0

    @property
    def range(self) -> str:
        """Its range in a declaration, with the space that follows."""
        return f"[{self.low + len(self.nets) - 1}:{self.low}] " if len(self.nets) > 1 else ""

    def select(self, start: int, count: int) -> str:
        if count == len(self.nets):
            return ""
        low = self.low + start
        return f"[{low + count - 1}:{low}]" if count > 1 else f"[{low}]"


class Names:
    """Hands out legal names that differ from each other and from those `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*KEYWORDS, *taken}
        self._last: dict[str, int] = {}

    def new(self, wish: str) -> str:
        stem = re.sub(r"\W+", "_", wish, flags=re.ASCII).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"n{stem}"
        while name in self.taken:
            self._last[stem] = self._last.get(stem, 1) + 1
            name = f"{stem}_{self._last[stem]}"
        self.taken.add(name)
        return name


def escaped(name: str) -> str:
    """A name that is not ours to choose, such as a pin's."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in KEYWORDS
    return name if is_plain else f"\\{name} "


def literal(number: int, width: int) -> str:
    if width == 1:
        return f"1'b{number}"
    return f"{width}'d{number}" if number < 2**16 else f"{width}'h{number:x}"


def spelled(value: Nets, places: Mapping[int, tuple[Wire, int]], marks: Mapping[Wire, str]) -> str:
    """`value` as a Verilog expression of exactly its width. `marks` stand for the wires."""
    pieces, at, value = [], 0, tuple(value)
    while at < len(value):
        net, end = value[at], at + 1
        if net <= 1:
            while end < len(value) and value[end] <= 1 and end - at < _LITERAL_BITS:
                end += 1
            number = sum(bit << place for place, bit in enumerate(value[at:end]))
            pieces.append(literal(number, end - at))
        else:
            wire, start = places[net]
            nets, stop = wire.nets, min(len(value), at + len(wire.nets) - start)
            while end < stop and value[end] == nets[start + end - at]:
                end += 1
            piece = marks[wire] + wire.select(start, end - at)
            if end == at + 1:
                while end < len(value) and value[end] == net and end - at < _LITERAL_BITS:
                    end += 1
                piece = f"{{{end - at}{{{piece}}}}}" if end > at + 1 else piece
            pieces.append(piece)
        at = end
    return pieces[0] if len(pieces) == 1 else f"{{{', '.join(reversed(pieces))}}}"
