"""The Verilog modules that a design instantiates, and how those stop with the design."""

from __future__ import annotations

from dataclasses import dataclass, field

from amaranth import Elaboratable, EnableInserter, Fragment, Value
from amaranth.lib import wiring


@dataclass
class Library:
    """Holds the modules that are emitted once, however often they are instantiated.

    `srams` and `tables` have the text of each memory by module, `verilog` users' own by file,
    and `images` the words of each preset table by file.
    """

    prefix: str
    components: dict[str, wiring.Component] = field(default_factory=dict)
    srams: dict[str, str] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    verilog: dict[str, str] = field(default_factory=dict)
    images: dict[str, str] = field(default_factory=dict)


class Gated(Elaboratable):
    """Runs `logic` only in the cycles in which `enable` is set.

    `EnableInserter` does not reach into instances. So this is also the platform for which `logic`
    is elaborated, where each `sram` finds its enable and its library.
    """

    def __init__(self, logic: Elaboratable, enable: Value, library: Library) -> None:
        self._logic, self.enable, self.library = logic, enable, library

    def elaborate(self, platform: object) -> Fragment:
        return Fragment.get(EnableInserter(self.enable)(self._logic), self)
