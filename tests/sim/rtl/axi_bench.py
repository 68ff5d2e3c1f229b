"""A cocotb test that drives a design through cocotbext-axi, with pauses and a reset in mid-frame.

It sends the packets in sent.json, and leaves those that came back in received.json.
"""

import json
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


def pauses(seed):
    """Mostly single cycles, and now and then a long gap."""
    rng = random.Random(seed)
    while True:
        yield from [True] * 300 if rng.random() < 0.001 else [rng.random() < 0.3]


async def reset(dut):
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0


@cocotb.test(timeout_time=200, timeout_unit="us")
async def stream_packets(dut):
    job = json.loads(Path("sent.json").read_text())
    Clock(dut.clk, 2, "ns").start()
    ports = {}
    for seed, name in enumerate([*job["frames"][0], *job["outputs"]]):
        kind = AxiStreamSource if name.startswith("s_") else AxiStreamSink
        ports[name] = kind(AxiStreamBus.from_prefix(dut, name), dut.clk, dut.rst, byte_size=8)
        ports[name].set_pause_generator(pauses(seed))
        ports[name].log.setLevel("ERROR")

    def send(frame):
        for name, packet in frame.items():
            ports[name].send_nowait(bytes.fromhex(packet))

    await reset(dut)
    send(job["interrupted"])
    await ClockCycles(dut.clk, job["reset_after"])
    assert not all(ports[name].idle() for name in job["interrupted"])
    assert any(ports[name].active for name in job["outputs"])
    await reset(dut)

    for frame in job["frames"]:
        send(frame)
    received = [
        {name: bytes((await ports[name].recv()).tdata).hex() for name in job["outputs"]}
        for _ in job["frames"]
    ]
    await ClockCycles(dut.clk, job["reset_after"])
    assert all(ports[name].empty() and not ports[name].active for name in job["outputs"])
    Path("received.json").write_text(json.dumps(received))
