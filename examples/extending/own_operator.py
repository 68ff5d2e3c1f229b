"""A new operator, with its timing, its kernel and its hardware: each height less the one before.

streamgrid run examples/extending/own_operator.py -o out
"""

from dataclasses import replace

import numpy as np
from amaranth import Module, Mux, Signal

import streamgrid as sg
from streamgrid import extend


class Rise(extend.Operator):
    """A chunk's first token rises from 0, and so does one that follows an invalid token."""

    def __init__(self, points):
        super().__init__("rise", points=points.z)
        self.bits = points.type.fields["z"].width + 1
        self.type = replace(points.type, fields={"rise": sg.fixed(self.bits, signed=True)}, lanes=1)

    def schedule(self, period, arriving):
        reads = extend.paced(arriving["points"], lanes=1)
        # A cycle for the read, and one for the subtraction.
        return extend.Schedule({"points": extend.Read.in_order("points", reads)}, reads.delayed(2))

    def activity(self, live):
        return {"add_bits": self.type.tokens * self.bits}


@extend.kernel(Rise)
def rise_kernel(op, inputs, live):
    points = inputs["points"]
    heights = np.where(points.valid, points["z"], 0).reshape(-1, op.type.chunk)
    return extend.Tokens(points.valid, {"rise": np.diff(heights, prepend=0).ravel()})


@extend.hardware(Rise)
def rise_hardware(op, site):
    m, port, result = Module(), site.ports["points"], site.output.token
    before = Signal(op.bits - 1)
    place = Signal(range(op.type.chunk))
    m.d.sync += site.output.strobe.eq(port.strobe)
    with m.If(port.strobe):
        last = place == op.type.chunk - 1
        m.d.sync += [result.valid.eq(port.token.valid), result.rise.eq(port.token.z - before)]
        m.d.sync += before.eq(Mux(port.token.valid & ~last, port.token.z, 0))
        m.d.sync += place.eq(Mux(last, 0, place + 1))
    return m


def own_operator() -> sg.Graph:
    return sg.Graph(rise=Rise(sg.source(chunk=64, split="serial")).output)


if __name__ == "__main__":
    result = sg.run(own_operator, backend="cycle")
    print(f"the steepest rise is {result.outputs['rise'].max():,} steps")
