import json

import numpy as np

import streamgrid as sg
from streamgrid.dataflow.schedule.plan import schedule
from streamgrid.rtl_templates.verilog import emit
from streamgrid.sim.backend import Backend
from streamgrid.sim.rtl import verilator


def test_pauses_a_reset_and_neighbouring_frames_change_no_output(tmp_path):
    points = sg.source(chunk=512, deadline=16, split="axis", resolution=0.001)
    found = sg.knn(points, k=4, window=(1, 0), units=4)
    limit = sg.parameter("limit", unit="area")
    graph = sg.Graph(neighbors=found.index, close=found.distance2.map(lambda d: d[1] < limit))
    rng = np.random.default_rng(0)
    frames = [rng.normal(size=(count, 3)) for count in (3, 0, 1, 513, 0)]
    values = [{"limit": 0.05 * (i + 1)} for i in range(len(frames))]
    encoded = [sg.encode(graph, frame, own) for frame, own in zip(frames, values, strict=True)]

    def as_text(frame):
        return {port: packet.hex() for port, packet in frame.packets.items()}

    plan = schedule(graph)
    rtl = emit(plan)
    job = {
        "interrupted": as_text(sg.encode(graph, rng.normal(size=(9000, 3)), values[0])),
        "reset_after": 2 * plan.latency,
        "frames": [as_text(frame) for frame in encoded],
        "outputs": [port["prefix"] for port in json.loads(rtl.files["ports.json"])["outputs"]],
    }
    (tmp_path / "sent.json").write_text(json.dumps(job))
    built = verilator.build(rtl.sources, rtl.name, public=True, fast=False)
    verilator.run_test(built, rtl.name, "tests.sim.rtl.axi_bench", tmp_path)

    received = json.loads((tmp_path / "received.json").read_text())
    for frame, own, sent, packets in zip(frames, values, encoded, received, strict=True):
        got = sg.decode(sent, {port: bytes.fromhex(text) for port, text in packets.items()})
        (alone,) = Backend().run(graph, [frame], own)
        np.testing.assert_equal(dict(got), dict(alone))
        assert ((got["neighbors"] >= 0).sum(1) <= len(frame)).all()


def test_an_automatic_step_covers_all_sources_together():
    graph = sg.Graph(a=sg.source("a", chunk=4).x, b=sg.source("b", chunk=4).x)
    frame = {"a": np.eye(3), "b": np.eye(3) + 500}
    step = Backend().plan(graph, [frame]).graph.approximations["a"].resolution
    assert sg.encode(graph, frame).quantiser.step == step > 500 / 2**16


def test_ports_json_is_enough_to_write_a_driver():
    points = sg.source(chunk=4, bits=12, resolution=0.5, split="serial")
    graph = sg.Graph(out=points.map(lambda p: p.x.steps() - p.y.steps()))
    ports = json.loads(emit(schedule(graph)).files["ports.json"])
    (port,) = ports["inputs"]
    packet = sg.encode(graph, np.array([[0, 0, 0], [1.5, 7, 300.0]])).packets[port["prefix"]]
    beat = int.from_bytes(packet[port["tdata_bytes"] :], "little")
    numbers = [(beat >> f["position"]) % 2 ** f["width"] * f["scale"] for f in port["fields"]]
    assert (numbers, beat >> port["valid_bit"] & 1) == ([1.5, 7, 300], 1)
    assert [(f["signed"], f["width"]) for f in ports["outputs"][0]["fields"]] == [(True, 13)]
    assert sg.encode(graph, np.empty((0, 3))).packets == {
        port["prefix"]: bytes(port["tdata_bytes"])
    }
