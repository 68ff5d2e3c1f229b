"""Two blocks of your own in one pipeline: a Verilog module and an Amaranth component.

streamgrid run examples/extending/own_blocks.py -o out
"""

from pathlib import Path

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

import streamgrid as sg
from streamgrid.extend import Verilog, block


class Greatest(wiring.Component):
    """The greatest of every eight lengths, one cycle after the last."""

    in_strobe: In(1)
    in_length: In(18)
    out_strobe: Out(1)
    out_greatest: Out(18)

    def elaborate(self, platform):
        m = Module()
        count = Signal(3)
        m.d.sync += self.out_strobe.eq(self.in_strobe & (count == 7))
        with m.If(self.in_strobe):
            takes = (count == 0) | (self.in_length > self.out_greatest)
            m.d.sync += self.out_greatest.eq(Mux(takes, self.in_length, self.out_greatest))
            m.d.sync += count.eq(count + 1)
        return m


def own_blocks(latency: int = 2) -> sg.Graph:
    """`--set latency=3` declares the Verilog wrongly, and the RTL run then names it."""
    lengths = block(
        Verilog(Path(__file__).with_name("manhattan.v"), "manhattan", {"BITS": 16}),
        sg.source(chunk=64),
        outputs={"length": sg.fixed(18)},
        latency=latency,
        model=lambda point: point["x"] + point["y"] + point["z"],
        activity={"add_bits": 35, "register_bits": 51},
        name="lengths",
    )
    greatest = block(
        Greatest(),
        lengths,
        outputs={"greatest": sg.fixed(18)},
        latency=1,
        group=8,
        model=lambda eight: eight["length"].max(axis=1),
        name="peaks",
    )
    return sg.Graph(length=lengths, greatest=greatest)


if __name__ == "__main__":
    result = sg.run(own_blocks, backend="cycle")
    print(f"{len(result.outputs['greatest']):,} groups, {result.report['cycles']}")
