"""Simulates the system from the Ethernet frames of a capture file to Ethernet frames.

    python examples/colorlight/simulate.py capture.pcap -o out

It writes out/points.pcap, and exits with 1 unless those hold the points that `sg.run` gives.
It reads and writes files only, and uses no network.
"""

import argparse
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import dpkt
import numpy as np
from gateware import CLOCK, LIDAR, POINTS_PORT, SENSOR_PORT, Design, System
from liteeth.common import eth_phy_description
from litex.gen import LiteXModule
from litex.gen.fhdl import verilog
from litex.soc.interconnect import stream
from litex_boards.platforms.colorlight_5a_75b import Platform
from migen import ClockDomain, Signal

import streamgrid as sg

PREAMBLE = bytes([0x55] * 7 + [0xD5])
START_NS = 20_000


class Simulated(LiteXModule):
    """The system behind a PHY whose bytes are pins."""

    dw = 8

    def __init__(self, design: Design) -> None:
        self.cd_sys, self.cd_eth_rx, self.cd_eth_tx = map(ClockDomain, ("sys", "eth_rx", "eth_tx"))
        self.sink, self.source = (stream.Endpoint(eth_phy_description(8)) for _ in range(2))
        self.system = System(self, design)
        domains = (self.cd_sys, self.cd_eth_rx, self.cd_eth_tx)
        self.pins = {pin for domain in domains for pin in (domain.clk, domain.rst)}
        self.comb += self.sink.ready.eq(1)
        for field in ("valid", "last", "data"):
            given, taken = getattr(self.source, field), getattr(self.sink, field)
            rx, tx = (Signal(len(given), name=f"{way}_{field}") for way in ("rx", "tx"))
            self.comb += given.eq(rx), tx.eq(taken)
            self.pins |= {rx, tx}


def on_the_wire(frame: bytes) -> bytes:
    padded = frame.ljust(60, b"\0")
    return PREAMBLE + padded + zlib.crc32(padded).to_bytes(4, "little")


def datagram_in(frame: bytes, port: int) -> bytes | None:
    udp = getattr(dpkt.ethernet.Ethernet(frame).data, "data", None)
    return bytes(udp.data) if isinstance(udp, dpkt.udp.UDP) and udp.dport == port else None


def timed_frames(capture: Path, design: Design) -> list[tuple[int, bytes]]:
    """Each frame as the wire has it, at its recorded time in nanoseconds.

    A capture starts in mid-turn, and the design first passes the columns that it missed. A real
    sensor would overrun it meanwhile. Here, as in `sg.run`, it waits once, after two packets.
    """
    with capture.open("rb") as file:
        records = [(float(time), frame) for time, frame in dpkt.pcap.UniversalReader(file)]
    timed, packets = [], 0
    for time, frame in records:
        seconds = time - records[0][0] + design.period / CLOCK * (packets >= 2)
        timed.append((START_NS + round(seconds * 1e9), on_the_wire(frame)))
        packets += datagram_in(frame, SENSOR_PORT) is not None
    return timed


def compile_bench(design: Design, folder: Path, optimisation: str = "-O2") -> None:
    top = Simulated(design)
    text = verilog.convert(top, ios=top.pins, name="system", platform=Platform())
    (folder / "system.v").write_text(text.main_source)
    for name, content in text.data_files.items():
        (folder / name).write_text(content)
    sources = [Path(__file__).resolve().with_name("bench.v"), "system.v", *design.sources]
    command = ["verilator", "--binary", "-O3", "-Wno-fatal", "-Wno-lint", "-Wno-style"]
    command += ["-Wno-COMBDLY", "-Wno-UNOPTFLAT", "-Wno-ZERODLY"]
    command += ["--top-module", "bench", "-o", "bench", *sources]
    settings = f"CXX=g++ LINK=g++ AR=ar VM_PARALLEL_BUILDS=0 OPT_FAST={optimisation}"
    settings += " OBJCACHE=ccache" * bool(shutil.which("ccache"))
    subprocess.run(
        [*command, "-MAKEFLAGS", settings], cwd=folder, check=True, stdout=subprocess.DEVNULL
    )


def play(frames: list[tuple[int, bytes]], design: Design, folder: Path) -> list[bytes]:
    """Gives the frames that the system sends, having checked their preambles and checksums."""
    lines = (f"{time} {len(frame)} {frame.hex(' ')}\n" for time, frame in frames)
    (folder / "sent.txt").write_text("".join(lines))
    # The sensor's silence, the rest of its last turn, and the latency.
    afterwards = round((design.silence + 2.2 * design.period) / CLOCK * 1e9)
    command = [folder / "obj_dir/bench", f"+afterwards={afterwards}"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    wire = [bytes.fromhex(line) for line in (folder / "received.txt").read_text().split()]
    received = [each[len(PREAMBLE) : -4] for each in wire]
    if [on_the_wire(frame) for frame in received] != wire:
        sys.exit("The system sent a frame with a wrong preamble or checksum.")
    return received


def turns_in(frames: list[bytes], ports: dict) -> list[np.ndarray]:
    """Each turn's points in metres, as a host would read them by `ports.json`."""
    (port,) = ports["outputs"]
    datagrams = list(filter(None, (datagram_in(frame, POINTS_PORT) for frame in frames)))
    if [int.from_bytes(each[:4], "little") for each in datagrams] != list(range(len(datagrams))):
        sys.exit("A datagram is missing.")
    payloads = b"".join(each[4:] for each in datagrams)
    fields = {field["name"]: field for field in port["fields"]}
    layout = {
        "names": [*fields, "valid"],
        "formats": [*(f"<u{field['stride'] // 8}" for field in fields.values()), "u1"],
        "offsets": [*(field["position"] // 8 for field in fields.values()), port["valid_bit"] // 8],
        "itemsize": port["beat_bytes"],
    }
    tokens, turns = np.frombuffer(payloads, np.dtype(layout)), []
    # A turn ends with an invalid token, whose pixel is the number of its points.
    for turn in np.split(tokens, np.flatnonzero(tokens["valid"] == 0) + 1)[:-1]:
        if turn["pixel"][-1] != len(turn) - 1:
            sys.exit(f"A turn has {len(turn) - 1} points, and counts {turn['pixel'][-1]}.")
        steps = np.stack([turn[axis][:-1] for axis in "xyz"], 1) + np.array(ports["origin_steps"])
        turns.append((steps + 0.5) * ports["step"])
    return turns


def agree(turns: list[np.ndarray], capture: Path, folder: Path) -> bool:
    """Whether `turns` are those of the design in `folder`, to a micrometre."""
    outputs = sg.run(folder, capture, backend="cycle").outputs
    expected = np.split(np.asarray(outputs["points"]), outputs["points_offsets"][1:-1])
    print(f"The system sent {[len(turn) for turn in turns]} points.")
    print(f"sg.run gives    {[len(turn) for turn in expected]}.")
    return len(turns) == len(expected) and all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=1e-6)
        for ours, theirs in zip(turns, expected, strict=True)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("capture", type=Path, help="of Ethernet frames, as .pcap or .pcapng")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--lidar", default=LIDAR)
    args = parser.parse_args()
    folder = args.output.resolve()
    design = Design(folder / "design", args.lidar, args.capture)
    compile_bench(design, folder)
    received = play(timed_frames(args.capture, design), design, folder)
    with (folder / "points.pcap").open("wb") as file:
        dpkt.pcap.Writer(file).writepkts((0, frame) for frame in received)
    is_same = agree(turns_in(received, design.ports), args.capture, folder / "design")
    print(f"The points in its {len(received):,} frames {'are the same' if is_same else 'DIFFER'}.")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
