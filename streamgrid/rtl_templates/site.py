"""What an operator's hardware is given: its ports, its schedule and the frame's borders."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from amaranth import C, Cat, ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import data, wiring

from streamgrid.cloud.windows import Window
from streamgrid.dataflow.dispatch import Registry
from streamgrid.dataflow.graph import Stage
from streamgrid.dataflow.operator import Schedule
from streamgrid.dataflow.timing import Timing
from streamgrid.dataflow.types import Field
from streamgrid.rtl_templates.holding import Hold
from streamgrid.rtl_templates.library import Library
from streamgrid.rtl_templates.parts.basics import counter, token_layout
from streamgrid.rtl_templates.parts.marks import FrameMarks
from streamgrid.rtl_templates.parts.sequencer import strobe_at
from streamgrid.rtl_templates.ports.weights import WeightPort

# `@hardware(Op)` registers `f(operator, site: Site) -> Elaboratable`.
hardware = Registry("streamgrid.rtl_templates.operators", "RTL; it can run with --backend cycle")


class Link:
    """The wires of a stream: a `word` of `lanes` tokens, which arrives when `strobe` is set."""

    def __init__(self, fields: Mapping[str, Field], lanes: int, name: str) -> None:
        self.fields, self.name = fields, name
        self.word = Signal(data.ArrayLayout(token_layout(fields), lanes), name=f"{name}_data")
        self.strobe = Signal(name=f"{name}_strobe")
        self.lanes = [self.word[lane] for lane in range(lanes)]
        self.token = self.lanes[0]


class ReadPort(Link):
    """A link from a buffer, which is read while `asking`, at `address` if access is random.

    The word follows one cycle later, and stays until the next does.
    """

    def __init__(self, fields: Mapping[str, Field], lanes: int, addresses: int, name: str) -> None:
        super().__init__(fields, lanes, name)
        self.asking = Signal(name=f"{name}_asking")
        self.address = Signal(range(addresses), name=f"{name}_address")


@dataclass
class Site:
    """One stage's place in the design. It drives `output`, and the addresses of its `ports`.

    All its registers and memories stop with the design. Only an `Instance` must be given `enable`.
    A `Holding` operator also has a `hold`, whose logic goes on while it holds the design.
    """

    stage: Stage
    schedule: Schedule
    start: int
    ports: Mapping[str, ReadPort]
    output: Link
    enable: Signal
    marks: FrameMarks
    library: Library
    weights: WeightPort = field(init=False)
    hold: Hold = field(init=False)

    @property
    def period(self) -> int:
        return self.schedule.write.period

    def strobe(self, m: Module, timing: Timing) -> Signal:
        """Gives a bit that is set in the cycles of `timing`, which count from the stage's start."""
        return strobe_at(m, timing.delayed(self.start))

    def window_members(self, m: Module, window: Window, firings: Timing) -> Signal:
        """Says which chunks of `window` a firing uses, a bit each, a cycle after it begins."""
        members = Signal(window.span)
        begins, stream = self.strobe(m, firings), self.stage.operator.type
        if stream.open_frames:
            offsets = range(-window.before, window.after)
            ends = self.marks.is_last(m, self.start + firings.at(0), offsets) if offsets else []
            own = window.before
            between = [ends[min(i, own) : max(i, own)] for i in range(window.span)]
            used = window.select([~Cat(*borders, C(0, 1)).any() for borders in between])
        else:
            chunk = counter(m, begins, stream.chunks)
            columns = window.members(stream.chunks).T
            used = [Cat(*map(int, column)).bit_select(chunk, 1) for column in columns]
        with m.If(begins):
            m.d.sync += members.eq(Cat(used))
        return members

    def module_name(self, part: str) -> str:
        return f"{self.library.prefix}_{part}_{self.output.name}"

    def shared(
        self, m: Module, name: str, build: Callable[[], wiring.Component]
    ) -> wiring.PureInterface:
        """Adds a copy of the component that `build` makes, and gives that copy's ports.

        Copies share one Verilog module, which is much faster to emit and to simulate.
        """
        module = self.module_name(name)
        if module not in self.library.components:
            self.library.components[module] = build()
        signature = self.library.components[module].signature
        ports = signature.create(path=(name,))
        pins = [
            ("i" if member.flow == wiring.In else "o", port, getattr(ports, port))
            for port, member in signature.members.items()
        ]
        clocking = [("i", "clk", ClockSignal()), ("i", "rst", ResetSignal())]
        m.submodules += Instance(module, *clocking, ("i", "enable", self.enable), *pins)
        return ports
