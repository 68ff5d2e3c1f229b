"""`examples/colorlight`, from a capture's Ethernet frames to Ethernet frames."""

import importlib
from pathlib import Path

import dpkt
import pytest

from tests.cloud.lidar.captures import VLP16, sent

SYSTEM = Path(__file__).parents[1] / "examples/colorlight"
# The capture reads as 1% faster than the design's sensor, whose angles the receiver must keep.
pytestmark = pytest.mark.filterwarnings("ignore:the packets fit")


def broadcast(payload):
    udp = dpkt.udp.UDP(sport=2368, dport=2368, ulen=8 + len(payload), data=payload)
    ip = dpkt.ip.IP(src=bytes([192, 168, 1, 201]), dst=b"\xff" * 4, p=17, data=udp)
    return bytes(dpkt.ethernet.Ethernet(dst=b"\xff" * 6, data=ip))


def test_it_sends_the_points_that_run_gives_and_drops_a_damaged_frame(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SYSTEM)
    gateware, simulate, build = map(importlib.import_module, ("gateware", "simulate", "build"))
    # A turn of 128 columns has its points far apart, and a small search is quicker to compile.
    monkeypatch.setattr(
        gateware,
        "SETTINGS",
        gateware.SETTINGS | {"k": 3, "deadline": 17, "units": 1, "slack": 0.06},
    )
    capture = tmp_path / "capture.pcap"
    with capture.open("wb") as file:
        dpkt.pcap.Writer(file).writepkts((ns / 1e9, broadcast(p)) for ns, p in sent(VLP16, 2))
    design = gateware.Design(tmp_path / "design", VLP16, capture)
    simulate.compile_bench(design, tmp_path, "-O0")
    frames = simulate.timed_frames(capture, design)
    turns = simulate.turns_in(simulate.play(frames, design, tmp_path), design.ports)
    assert simulate.agree(turns, capture, tmp_path / "design")
    assert not simulate.agree([turns[0], turns[1] + 0.004], capture, tmp_path / "design")

    time, frame = frames[3]
    frames[3] = time, frame[:200] + bytes([frame[200] ^ 1]) + frame[201:]
    first, second = simulate.turns_in(simulate.play(frames, design, tmp_path), design.ports)
    assert 0 < len(first) < len(turns[0]) - 100 and (second == turns[1]).all()

    sources = build.write_sources(design, tmp_path, "8.0")
    assert "denoiser denoiser(" in (tmp_path / sources[0]).read_text()
