"""Writes captures byte by byte, as their specifications have them, and sensors' descriptions."""

import json
import struct

import numpy as np

from streamgrid.cloud.lidar.described import BUNDLED
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.ouster import from_metadata
from tests.cloud.lidar.toys import noisy_datagrams

ETHERNET, RAW, COOKED, COOKED2 = 1, 101, 113, 276
EPOCH = 1_700_000_000 * 10**9
VLP16 = "VLP-16:9000rpm"
# A sensor of 8 beams that numbers its 64 columns.
OWN = """
format = 1
rpm = 1200

[packet]
header = 4
blocks = 4
block_header = 8
record_bytes = 4
ranges = [{ record = 0, bits = 16 }]
range_unit = 0.004
intensities = [{ record = 2, bits = 8 }]
angle = { block = 0, bits = 16 }
angle_steps = 64
time = { block = 4, bits = 32 }
time_unit = 1e-6
turn = { packet = 2, bits = 16 }
signature = [{ packet = 0, bits = 16, values = [0xCAFE] }]

[beams]
elevation = [-14, -10, -6, -2, 2, 6, 10, 14]
"""


def velodyne_toml():
    return BUNDLED["VLP-16"].read_text()


def sent(name=VLP16, turns=2, seed=0):
    """The datagrams of a sensor in a room. `name` may be an Ouster's metadata."""
    lidar = from_metadata(json.dumps(name)) if isinstance(name, dict) else lidar_named(str(name))
    return noisy_datagrams(lidar, np.random.default_rng(seed), turns)


def metadata(seed=0, profile="RNG15_RFL8_NIR8", mode="512x10", **changes):
    """The flat JSON of one unit of an OS-1-16."""
    noise = np.random.default_rng(seed).uniform(-0.1, 0.1, (2, 16))
    return {
        "prod_line": "OS-1-16",
        "prod_sn": "992100000001",
        "lidar_mode": mode,
        "beam_altitude_angles": (np.linspace(21, -21, 16) + noise[0]).tolist(),
        "beam_azimuth_angles": (np.resize([4.1, 1.4, -1.4, -4.1], 16) + noise[1]).tolist(),
        "lidar_origin_to_beam_origin_mm": 15.806,
        "data_format": {"columns_per_packet": 16, "udp_profile_lidar": profile},
        **changes,
    }


def ip_packets(datagrams, host=1, port=2368, mtu=65_535):
    """Each datagram's fragments in order, as pairs of a time and an IPv4 packet."""
    packets = []
    for number, (time, payload) in enumerate(datagrams):
        udp = struct.pack("!HHHH", port, port, 8 + len(payload), 0) + payload
        step = (mtu - 20) // 8 * 8
        for at in range(0, len(udp), step):
            piece, place = udp[at : at + step], at // 8 | 0x2000 * (at + step < len(udp))
            head = struct.pack("!BxHHHBB2x", 0x45, 20 + len(piece), number, place, 64, 17)
            packets.append((time, head + bytes([10, 0, 0, host, 10, 0, 0, 99]) + piece))
    return packets


def framed(packet, link=ETHERNET, vlans=0):
    first, *later = [b"\x81\x00"] * vlans + [b"\x08\x00"]
    tags = b"".join(b"\x00\x07" + kind for kind in later)
    heads = {ETHERNET: bytes(12) + first, COOKED: bytes(14) + first, COOKED2: first + bytes(18)}
    return heads.get(link, b"") + tags + packet


def pcap(packets, order="<", nano=False, link=ETHERNET, vlans=0, snap=262_144):
    parts = [struct.pack(f"{order}IHH8xII", 0xA1B23C4D if nano else 0xA1B2C3D4, 2, 4, snap, link)]
    for time, packet in packets:
        frame, (seconds, rest) = framed(packet, link, vlans), divmod(EPOCH + time, 10**9)
        sizes = min(len(frame), snap), len(frame)
        parts += [struct.pack(f"{order}IIII", seconds, rest // (1 if nano else 1000), *sizes)]
        parts += [frame[:snap]]
    return b"".join(parts)


def _padded(data):
    return data + bytes(-len(data) % 4)


def block(kind, body, order="<", options=()):
    ended = [*options, (0, b"")] if options else []
    body = _padded(body) + b"".join(
        struct.pack(f"{order}HH", code, len(value)) + _padded(value) for code, value in ended
    )
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + length + body + length


def pcapng(packets, order="<", interfaces=((ETHERNET, 6),)):
    """One section. The packets take turns on the `interfaces`: a link type, and digits of time."""
    parts = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)]
    for link, digits in interfaces:
        options = [(2, b"eth0"), (9, bytes([digits]))]
        parts.append(block(1, struct.pack(f"{order}HHI", link, 0, 0), order, options))
    for number, (time, packet) in enumerate(packets):
        link, digits = interfaces[number % len(interfaces)]
        frame, ticks = framed(packet, link), (EPOCH + time) // 10 ** (9 - digits)
        head = number % len(interfaces), ticks >> 32, ticks % 2**32, len(frame), len(frame)
        parts.append(block(6, struct.pack(f"{order}5I", *head) + frame, order, [(1, b"a note")]))
    return b"".join([*parts, block(5, bytes(12), order)])


def capture(path, name=VLP16, turns=2, seed=0):
    """Writes `path`, and an Ouster's metadata beside it."""
    if isinstance(name, dict):
        path.with_suffix(".json").write_text(json.dumps(name))
    path.write_bytes(pcap(ip_packets(sent(name, turns, seed), mtu=1500)))
    return path
