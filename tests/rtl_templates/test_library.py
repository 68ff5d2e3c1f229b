from amaranth import Module, Signal, signed
from amaranth.lib.memory import Memory
from amaranth.sim import Simulator

from streamgrid.rtl_templates.library import Gated, Library
from streamgrid.rtl_templates.parts.basics import sram
from streamgrid.rtl_templates.verilog import convert


def test_a_plain_amaranth_memory_stops_with_the_enable():
    m, enable = Module(), Signal()
    m.submodules.cells = cells = Memory(shape=8, depth=1, init=[3])
    write, read = cells.write_port(), cells.read_port()
    m.d.comb += [write.en.eq(1), write.data.eq(7)]
    shown = []

    async def bench(context):
        for enabled in (0, 0, 1, 0, 1):
            context.set(enable, enabled)
            await context.tick()
            shown.append(context.get(read.data))

    simulator = Simulator(Gated(m, enable, Library("top")))
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    assert shown == [0, 0, 3, 3, 7]


def test_memories_of_one_size_share_a_module():
    m, enable, library = Module(), Signal(name="enable"), Library("top")
    sram(m, 5, 8)
    sram(m, 5, signed(8), transparent=True)
    sram(m, 1, 8)
    text = convert(Gated(m, enable, library), "top", [enable])
    assert {name: text.count(name) for name in library.srams} == {
        "top_sram_5x8": 2,
        "top_sram_1x8": 1,
    }
