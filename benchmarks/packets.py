"""Designs behind a sensor: python benchmarks/packets.py CHECK [CAPTURE...] [--backend cycle]

points   the chip's points beside those of ouster-sdk or velodyne-decoder
denoise  agreement with exact search, and memory
timed    the front end with packets at their recorded times, at the slowest clock that it accepts
damaged  denoise with 5% of one turn's packets lost or shuffled, and then a clean turn
knn      the image engine's recall, and its flags against brute force on the chip's coordinates
long     peak memory for 100 and 1,000 generated turns; it takes no capture
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dpkt
import numpy as np
from scipy.spatial import KDTree

import streamgrid as sg
from streamgrid.cloud.lidar.generated import street_recording
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.operators.packets import MOST_LOAD
from streamgrid.units import BITS_IN_KIB

TURNS = 2


def makers_points(capture):
    if not capture.with_suffix(".json").exists():
        import velodyne_decoder

        config = velodyne_decoder.Config(min_range=0, max_range=1000)
        scans = velodyne_decoder.read_pcap(str(capture), config)
        return np.concatenate([points[:, :3] for _, points in scans])
    from ouster.sdk import core, open_source

    source = open_source(str(capture))
    to_xyz = core.XYZLut(source.sensor_info[0])
    images = [s.field(n) for (s,) in source for n in ("RANGE", "RANGE2") if n in s.fields]
    return np.concatenate([to_xyz(ranges)[ranges > 0] for ranges in images])


def front_end(approximation):
    return sg.Graph(points=sg.source("points", approximation).compact())


def points(capture, backend):
    ours = sg.run(front_end, capture, backend=backend).outputs["points"]
    theirs = makers_points(capture)
    apart = np.maximum(*(KDTree(a).query(b)[0].max() for a, b in [(ours, theirs), (theirs, ours)]))
    over = (KDTree(theirs).query(ours)[0] > 0.03).sum()
    return f"{len(ours):,} of {len(theirs):,}, within {1000 * apart:.1f} mm; {over} past 3 cm"


def summary(report):
    pixels = sum(frame["points"] for frame in report["frames"])
    counts = {name: count for name, count in report["packets"].items() if count}
    return (
        f"{ {name: round(value, 4) for name, value in report['quality'].items()} }, "
        f"{report['memory_bits']['total'] / BITS_IN_KIB:.1f} KiB, "
        f"{report['cycles']['simulated'] / pixels:.2f} cycles a pixel, {counts}, "
        f"{len(report['host_steps'])} host steps, {report.get('mismatches')} mismatches"
    )


def denoise(capture, backend):
    return summary(sg.run("denoise", capture, backend=backend, limit=TURNS).report)


def timed(capture, backend):
    turns_a_second = 1 / sg.read_frames(capture)[0].lidar.turn_seconds
    clock = (sg.plan(front_end, capture).report["period"] + 1) * turns_a_second / MOST_LOAD
    report = sg.run(front_end, capture, backend=backend, target=sg.Target(clock=clock)).report
    return f"at {clock / 1e6:.2f} MHz: {report['packets']}"


def damaged(capture, backend):
    """A capture of one turn is sent twice, the second time with the next turn's number."""
    recording, rng = sg.read_frames(capture)[0].recording.first(TURNS + 1), np.random.default_rng(0)
    lidar, layout = recording.lidar, recording.lidar.layout
    clean = recording.datagrams[: len(recording.arrivals.times)]
    if len(recording) == 1:
        packets = np.stack([np.frombuffer(payload, np.uint8) for _, payload in clean])
        numbers = layout.read(packets, layout.turn)
        packets[:, layout.starts(layout.turn.part)[:, None] + layout.turn.bytes] = 0
        layout.write(packets, layout.turn, numbers + 1)
        clean = clean + [
            (time, row.tobytes()) for (time, _), row in zip(clean, packets, strict=True)
        ]
    recording = Recording(lidar, clean)
    early = recording.on_chip.first_places < (len(recording) - 1) * lidar.columns
    count, order = recording.on_chip.numbers[early].max() - 1, np.arange(len(clean), dtype=float)
    harmed = rng.choice(count, max(round(0.05 * count), 2), replace=False)
    order[harmed[::2]] += rng.uniform(1.1, 6, len(harmed[::2]))
    sent = [clean[n] for n in np.argsort(order) if n not in harmed[1::2]]

    settings = sg.plan("denoise", capture, limit=TURNS).report["settings"]
    fixed = {name: settings[name] for name in ("slack", "near")}
    expected = sg.run("denoise", recording[:], backend="cycle", settings=fixed)
    result = sg.run("denoise", Recording(lidar, sent)[:], backend=backend, settings=fixed)
    last = [
        each.outputs["points"][each.outputs["points_offsets"][-2] :] for each in (expected, result)
    ]
    return f"the next turn is the same: {np.array_equal(*last)}; {summary(result.report)}"


def knn(capture, backend):
    result = sg.run("knn", capture, backend=backend, limit=1, settings={"engine": "image"})
    turn, step = sg.read_frames(capture)[0], result.report["settings"]["resolution"]
    (chip,) = sg.Backend().run(sg.Graph(points=sg.source(lidar=turn.lidar)), [turn])
    returned = np.isfinite(chip["points"][:, 0])
    steps = np.rint(chip["points"] / step - 0.5)
    lists, exact = result.outputs["neighbors"][returned], result.outputs["exact"][returned]
    listed = ((steps[lists] - steps[returned][:, None]) ** 2).sum(axis=2)
    wrong = sum(
        (row < 0).any() or not np.array_equal(found, np.sort(np.partition(each, 16)[:16]))
        for queries, rows, distances in zip(
            *(np.array_split(a[exact], 512) for a in (steps[returned], lists, listed)), strict=True
        )
        for each, row, found in zip(squared(queries, steps[returned]), rows, distances, strict=True)
    )
    return f"{exact.mean():.1%} flagged, {wrong} wrongly; {summary(result.report)}"


def squared(queries, points):
    """Exact, since the numbers are whole and far below 2^53."""
    return (queries**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * queries @ points.T


def write_capture(path, turns):
    """A VLP-16 at 1,200 rpm, which repeats one turn's ranges."""
    lidar = lidar_named("VLP-16:1200rpm")
    layout, street = lidar.layout, street_recording(lidar).datagrams
    with path.open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for number in range(int(turns * lidar.turn_seconds / lidar.packet_seconds)):
            packet = np.frombuffer(street[number % len(street)][1], np.uint8)[None].copy()
            firsts = number * layout.columns + np.arange(0, layout.columns, layout.firings)
            seconds = firsts * lidar.column_seconds
            angles = np.rint(seconds / lidar.turn_seconds * layout.angle_steps) % layout.angle_steps
            for field, values in [(layout.angle, angles), (layout.time, round(seconds[0] * 1e6))]:
                packet[:, layout.starts(field.part)[:, None] + field.bytes] = 0
                layout.write(packet, field, values)
            udp = dpkt.udp.UDP(dport=2368, data=packet.tobytes(), ulen=8 + layout.size)
            frame = dpkt.ethernet.Ethernet(data=dpkt.ip.IP(p=dpkt.ip.IP_PROTO_UDP, data=udp))
            writer.writepkt(frame, seconds[0])


def long():
    for turns in (100, 1000):
        with tempfile.TemporaryDirectory() as name:
            capture = Path(name, "long.pcap")
            write_capture(capture, turns)
            words = ["run", "denoise", capture, "--backend", "cycle", "-o", Path(name, "out")]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            child = subprocess.Popen([sys.executable, "-m", "streamgrid", *words], **quiet)
            _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            print(f"{turns:,} turns: {usage.ru_utime:.0f} s, peak {usage.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (points, denoise, timed, damaged, knn, long)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("captures", nargs="*", type=Path)
    parser.add_argument("--backend", default="rtl")
    args = parser.parse_args()
    if args.check == "long":
        long()
    for each in args.captures:
        print(f"{each.name}: {checks[args.check](each, args.backend)}", flush=True)
