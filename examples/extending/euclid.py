"""A block whose time depends on its data, and which holds the design until it has finished.

streamgrid run examples/extending/euclid.py -o out
"""

import numpy as np
from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

import streamgrid as sg
from streamgrid.extend import block

BITS = 8


class Euclid(wiring.Component):
    """The greatest common divisor of x and y, by a subtraction a cycle.

    The result is due two cycles after the token. It holds the design once for each subtraction.
    """

    in_strobe: In(1)
    in_x: In(BITS)
    in_y: In(BITS)
    out_hold: Out(1)
    out_divisor: Out(BITS)

    def elaborate(self, platform):
        m = Module()
        x, y = Signal(BITS), Signal(BITS)
        m.d.comb += self.out_hold.eq((x != 0) & (y != 0))
        m.d.sync += self.out_divisor.eq(x | y)
        with m.If(self.in_strobe):
            m.d.sync += [x.eq(self.in_x), y.eq(self.in_y)]
        with m.Elif(self.out_hold):
            m.d.sync += [x.eq(Mux(x >= y, x - y, x)), y.eq(Mux(x >= y, y, y - x))]
        return m


def model(point):
    x, y, subtractions = point["x"], point["y"], 0
    while y.any():
        subtractions = subtractions + np.where(y > 0, x // np.maximum(y, 1), 0)
        x, y = np.where(y > 0, y, x), x % np.maximum(y, 1)
    return {"divisor": x, "hold": subtractions + 0 * x}


def divisors(points, **changes):
    declared = {"latency": 2, "interval": 2, "hold": 2**BITS - 1, "model": model, "name": "euclid"}
    return block(Euclid(), points, outputs={"divisor": sg.fixed(BITS)}, **declared | changes)


def euclid() -> sg.Graph:
    return sg.Graph(divisor=divisors(sg.source(chunk=64, bits=BITS)))


if __name__ == "__main__":
    print(sg.run(euclid, backend="cycle").report["cycles"])
