"""`denoise` between LiteEth's UDP ports: a Velodyne's packets come in, and clean points go out.

It has no CPU. The board's PHY and the simulation's differ, and all else is the same in both.
"""

import json
import math
from pathlib import Path

from liteeth.common import convert_ip
from liteeth.core import LiteEthUDPIPCore
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import C, Cat, ClockSignal, If, Instance, Memory, Mux, ResetSignal, Signal

import streamgrid as sg

TOP = "denoiser"
CLOCK = 40e6
LIDAR = "VLP-16:600rpm"
# Two distance units take 48 cycles for a pixel, of the 135 that a VLP-16 leaves at this clock.
SETTINGS = {"k": 8, "deadline": 97, "units": 2, "slack": 0.035, "near": 0.025}
MAC_ADDRESS, IP_ADDRESS = 0x025347000001, "192.168.1.50"
# A Velodyne broadcasts to the first port. The points are broadcast to the second.
SENSOR_PORT, POINTS_PORT, POINTS_ADDRESS = 2368, 2370, "192.168.1.255"
WORD_BYTES, DATAGRAM_WORDS = 4, 256


class Design:
    """Builds the pipeline into `folder`, and reads what the system needs from its `rtl/`.

    The tables are calibrated for the unit behind `capture`, or else for the model.
    """

    def __init__(self, folder: Path, lidar: str, capture: Path | None) -> None:
        settings, target = SETTINGS | {"lidar": lidar}, sg.Target(clock=CLOCK)
        result = sg.build(
            "denoise", capture, folder, settings=settings, target=target, top=TOP, bus_bits=32
        )
        self.period = result.report["period"]
        # The cycles after which a sensor has stopped: two periods, and some packets' time at least.
        self.silence = max(2 * self.period, round(0.005 * CLOCK))
        self.tables = sg.weight_image(result.plans[0].graph)
        self.ports = json.loads((folder / "rtl/ports.json").read_text())
        self.sources = [folder / "rtl" / n for n in (folder / "rtl/files.f").read_text().split()]

    def parameters(self) -> bytes:
        """The beat for `s_axis_params`, laid out as `ports.json` says."""
        (port,) = (each for each in self.ports["inputs"] if each["prefix"] == "s_axis_params")
        values = {"slack": SETTINGS["slack"], "near2": SETTINGS["near"] ** 2}
        values |= {f"sensor_{axis}": 0 for axis in range(3)}
        beat = 1 << port["valid_bit"]
        for field in port["fields"]:
            origin = 0 if field["axis"] is None else self.ports["origin_steps"][field["axis"]]
            raw = math.floor(values[field["name"]] / field["scale"]) - origin
            beat |= raw % 2 ** field["width"] << field["position"]
        return beat.to_bytes(port["beat_bytes"], "little")


class Preset(LiteXModule):
    """Sends `image` once after each reset."""

    def __init__(self, image: bytes) -> None:
        self.source = stream.Endpoint([("data", 32)])
        starts = range(0, len(image), WORD_BYTES)
        words = [int.from_bytes(image[at : at + WORD_BYTES], "little") for at in starts]
        rom, sent = Memory(32, len(words), init=words), Signal(max=len(words) + 1)
        read = rom.get_port(async_read=True)
        self.specials += rom, read
        self.comb += [
            read.adr.eq(sent),
            self.source.data.eq(read.dat_r),
            self.source.valid.eq(sent != len(words)),
            self.source.last.eq(sent == len(words) - 1),
        ]
        self.sync += If(self.source.valid & self.source.ready, sent.eq(sent + 1))


class Payloads(LiteXModule):
    """Takes datagrams from `port` at the wire's speed, and gives their bytes one a cycle.

    The last byte of one that is damaged is not kept, so that the design drops it as short.
    """

    def __init__(self, port, mac) -> None:
        self.source = source = stream.Endpoint([("data", 8), ("keep", 1)])
        layout = [("data", 32), ("last_be", WORD_BYTES), ("damaged", 1)]
        self.fifo = fifo = stream.SyncFIFO(layout, 512, buffered=True)
        # The MAC tells of a bad checksum with a frame's last word, which is still on its way here.
        damaged, frame = Signal(), mac.core.source
        ends_damaged = frame.valid & frame.last & (frame.error != 0)
        self.sync += If(ends_damaged, damaged.eq(1)).Elif(~frame.last & frame.valid, damaged.eq(0))
        self.comb += [
            port.source.connect(fifo.sink, keep={"valid", "ready", "last", "data", "last_be"}),
            fifo.sink.damaged.eq(damaged | ends_damaged),
        ]
        lane, word = Signal(max=WORD_BYTES), fifo.source
        self.comb += [
            source.valid.eq(word.valid),
            source.data.eq(word.data >> Cat(C(0, 3), lane)),
            source.last.eq(word.last & (word.last_be >> lane)),
            source.keep.eq(~(source.last & word.damaged)),
            word.ready.eq(source.ready & (source.last | (lane == WORD_BYTES - 1))),
        ]
        self.sync += If(word.valid & source.ready, lane.eq(lane + 1), If(word.ready, lane.eq(0)))


class Datagrams(LiteXModule):
    """Cuts a stream into datagrams for `port`. Each waits until it is whole, as a PHY cannot.

    Its first word is its number. That also keeps every frame above Ethernet's least size, up to
    which LiteEth 2024.12 does not always pad.
    """

    def __init__(self, port) -> None:
        self.sink = sink = stream.Endpoint([("data", 32)])
        self.words = words = stream.SyncFIFO([("data", 32)], 2 * DATAGRAM_WORDS, buffered=True)
        self.sizes = sizes = stream.SyncFIFO([("words", 16)], 4, buffered=True)
        count, out = Signal(max=DATAGRAM_WORDS), port.sink
        takes = sink.valid & sink.ready
        self.comb += [
            sink.ready.eq(words.sink.ready & sizes.sink.ready),
            words.sink.valid.eq(takes),
            words.sink.data.eq(sink.data),
            words.sink.last.eq(sink.last | (count == DATAGRAM_WORDS - 1)),
            sizes.sink.valid.eq(takes & words.sink.last),
            sizes.sink.words.eq(count + 1),
        ]
        self.sync += If(takes, count.eq(count + 1), If(words.sink.last, count.eq(0)))
        number, has_begun, sends = Signal(32), Signal(), out.valid & out.ready
        self.comb += [
            out.valid.eq(words.source.valid & sizes.source.valid),
            out.data.eq(Mux(has_begun, words.source.data, number)),
            out.last.eq(has_begun & words.source.last),
            If(out.last, out.last_be.eq(1 << WORD_BYTES - 1)),
            out.length.eq((sizes.source.words + 1) * WORD_BYTES),
            out.ip_address.eq(convert_ip(POINTS_ADDRESS)),
            out.src_port.eq(POINTS_PORT),
            out.dst_port.eq(POINTS_PORT),
            words.source.ready.eq(sends & has_begun),
            sizes.source.ready.eq(sends & out.last),
        ]
        self.sync += If(sends, has_begun.eq(~out.last), number.eq(number + out.last))


class System(LiteXModule):
    """`turns` counts the turns that have left. When the sensor falls silent, its last one ends."""

    def __init__(self, phy, design: Design) -> None:
        self.ethernet = ethernet = LiteEthUDPIPCore(
            phy, MAC_ADDRESS, IP_ADDRESS, int(CLOCK), dw=32, with_icmp=False, with_sys_datapath=True
        )
        port = ethernet.udp.crossbar.get_port(SENSOR_PORT, dw=32)
        self.payloads, self.datagrams = Payloads(port, ethernet.mac), Datagrams(port)
        self.tables, self.parameters = Preset(design.tables), Preset(design.parameters())
        packets, points = self.payloads.source, self.datagrams.sink

        silence = design.silence
        quiet, self.turns = Signal(max=silence + 1), Signal(8)
        self.sync += [
            If(packets.valid, quiet.eq(0)).Elif(quiet != silence, quiet.eq(quiet + 1)),
            If(points.valid & points.ready & points.last, self.turns.eq(self.turns + 1)),
        ]
        pins = {"i_clk": ClockSignal(), "i_rst": ResetSignal()}
        pins["i_packets_flush"] = quiet == silence
        pins |= _pins("s_axis_packets", packets, packets.keep)
        pins |= _pins("s_axis_weights", self.tables.source, C(15, WORD_BYTES))
        pins |= _pins("s_axis_params", self.parameters.source, C(15, WORD_BYTES))
        pins |= _pins("m_axis_points", points, Signal(WORD_BYTES))
        self.specials += Instance(TOP, **pins)


def _pins(prefix: str, endpoint: stream.Endpoint, keep) -> dict:
    along, against = "io" if prefix.startswith("s_") else "oi"
    sent = {"tdata": endpoint.data, "tvalid": endpoint.valid, "tlast": endpoint.last, "tkeep": keep}
    pins = {f"{along}_{prefix}_{name}": signal for name, signal in sent.items()}
    return pins | {f"{against}_{prefix}_tready": endpoint.ready}
