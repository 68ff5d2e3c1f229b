"""A cocotb test of the registers and the narrow ports, through cocotbext-axi, with random pauses.

It follows job.json, and leaves what came back in received.json.
"""

import json
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
    AxiStreamBus,
    AxiStreamSink,
    AxiStreamSource,
)


def pauses(seed, gap=40, odds=0.01):
    rng = random.Random(seed)
    while True:
        yield from [True] * gap if rng.random() < odds else [rng.random() < 0.3]


class Host:
    def __init__(self, dut, ports):
        self.dut, clocking = dut, (dut.bus_clk, dut.bus_rst)
        self.offsets = {each["name"]: each["offset"] for each in ports["control"]["registers"]}
        self.master = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), *clocking)
        self.streams = {}
        for port in (*ports["inputs"], *ports["outputs"], ports["weights"]):
            kind = AxiStreamSource if port["prefix"].startswith("s_") else AxiStreamSink
            bus = AxiStreamBus.from_prefix(dut, port["prefix"])
            self.streams[port["prefix"]] = kind(bus, *clocking)
        writing, reading = self.master.write_if, self.master.read_if
        channels = [writing.aw_channel, writing.w_channel, writing.b_channel]
        channels += [reading.ar_channel, reading.r_channel, *self.streams.values()]
        for seed, channel in enumerate(channels):
            channel.set_pause_generator(pauses(seed))
        # The design takes points so slowly that only a long gap starves it.
        self.streams["s_axis_points"].set_pause_generator(pauses(99, gap=250, odds=0.05))
        for each in (writing, reading, *self.streams.values()):
            each.log.setLevel("ERROR")

    async def read(self, name):
        return await self.master.read_dword(self.offsets[name])

    async def write(self, name, word):
        return (await self.master.write(self.offsets[name], word.to_bytes(4, "little"))).resp

    async def reset(self):
        dut = self.dut
        dut.rst.value = dut.bus_rst.value = 1
        handshakes = [
            s.bus.tready if n[0] == "s" else s.bus.tvalid for n, s in self.streams.items()
        ]
        handshakes += [getattr(dut, f"s_axil_{pin}") for pin in ("awready", "arready", "bvalid")]
        for _ in range(8):
            await FallingEdge(dut.bus_clk)
            assert not any(pin.value for pin in handshakes)
        await RisingEdge(dut.bus_clk)
        dut.rst.value = dut.bus_rst.value = 0


async def check_registers(host, job):
    assert await host.read("identity") == job["identity"]
    assert await host.write("identity", 1) == AxiResp.SLVERR
    assert (await host.master.read(0xFFC, 4)).resp == AxiResp.SLVERR
    assert (await host.master.read(host.offsets["table_data"], 4)).resp == AxiResp.SLVERR
    word = "param_reach_word0"
    assert await host.write(word, 0x11223344) == AxiResp.OKAY
    await host.master.write(host.offsets[word] + 2, b"\xaa")
    # A read and a write that wait together are both served.
    reading = cocotb.start_soon(host.read(word))
    await host.write("irq_enable", 0b1010)
    assert (await reading, await host.read("irq_enable")) == (0x11AA3344, 0b1010)


@cocotb.test(timeout_time=2, timeout_unit="ms")
@cocotb.parametrize(bus_period=[6, 22])
async def frames_and_registers(dut, bus_period):
    job = json.loads(Path("job.json").read_text())
    Clock(dut.clk, 14, "ns").start()
    Clock(dut.bus_clk, bus_period, "ns").start()
    host = Host(dut, job["ports"])
    await host.reset()
    await check_registers(host, job)

    assert await host.read("status") == 0
    host.streams["s_axis_weights"].send_nowait(bytes.fromhex(job["tables"]))
    while await host.read("status") != 1:
        pass
    assert await host.write("table_data", 0) == AxiResp.SLVERR
    assert not dut.irq.value

    for number, frame in enumerate(job["frames"], 1):
        await host.write("hold", 1)
        for offset, word in frame["words"]:
            await host.master.write_dword(offset, word)
        await host.write("hold", int(frame["is_held"]))
        host.streams["s_axis_points"].send_nowait(bytes.fromhex(frame["points"]))
        while await host.read("frames_started") != number:
            pass
    sinks = {name: sink for name, sink in host.streams.items() if name.startswith("m_")}
    received = [
        {name: bytes((await sink.recv()).tdata).hex() for name, sink in sinks.items()}
        for _ in job["frames"]
    ]
    await ClockCycles(dut.clk, 300)
    assert all(sink.empty() and not sink.active for sink in sinks.values())
    names = ("frames_done", "overflows", "input_stalls", "output_stalls", "irq_status", "status")
    counters = {name: await host.read(name) for name in names}
    assert dut.irq.value
    await host.write("irq_status", 0b1010)
    assert await host.read("irq_status") == 0b0001
    assert not dut.irq.value
    Path(f"received{bus_period}.json").write_text(json.dumps([received, counters]))
