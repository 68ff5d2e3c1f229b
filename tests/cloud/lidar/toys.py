"""Sensors with tiny turns, scenes for them, and damage to their packets."""

from dataclasses import replace

import numpy as np

from streamgrid.cloud.lidar.generated import datagrams_of
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.ouster import layout_of
from streamgrid.cloud.lidar.turns import Recording


def toy_ouster(profile="RNG15", columns=64, blocks=4):
    """Sixteen beams in four columns of stagger, as an OS-0 has them."""
    return replace(
        lidar_named("OS-0-16"),
        model=f"toy:{profile}",
        layout=layout_of(profile, 16, columns, blocks),
        columns=columns,
        turn_seconds=0.002,
        column_seconds=0.002 / columns,
        stagger=round(22.5 / 360 * columns),
    )


def toy_velodyne(name="VLP-16"):
    """A real model at fifteen times its speed."""
    return lidar_named(f"{name}:9000rpm")


def room(rng, size=4.0):
    """A box around the sensor, with noise, early returns and holes."""

    def ranges(origins, directions):
        metres = size / np.abs(directions * [1, 0.7, 2]).max(1)
        metres *= np.where(rng.random(len(metres)) < 0.03, rng.uniform(0.2, 8, len(metres)), 1)
        metres[rng.random(len(metres)) < 0.1] = np.inf
        return metres + rng.normal(0, 0.01, len(metres))

    return ranges


def noisy_datagrams(lidar, rng, turns=2, size=4.0):
    """A room, in which some pixels of a sensor with two returns have a second."""
    layout, datagrams = lidar.layout, datagrams_of(lidar, room(rng, size), turns)
    if layout.returns == 1:
        return datagrams
    packets = np.stack([np.frombuffer(payload, np.uint8) for _, payload in datagrams])
    seconds = rng.integers(0, 1024, (len(packets), layout.blocks, layout.records))
    seconds *= rng.random(seconds.shape) < 0.3
    seconds[:, ::2] *= not layout.paired
    layout.write(packets, layout.ranges[-1], seconds.reshape(len(packets), -1))
    return [(time, packet.tobytes()) for (time, _), packet in zip(datagrams, packets, strict=True)]


def recording(lidar, rng, turns=2, size=4.0):
    return Recording(lidar, noisy_datagrams(lidar, rng, turns, size))


def damaged(datagrams, rng, share):
    """With that share of packets lost, repeated, moved, cut short, lengthened or foreign."""
    times, payloads = zip(*datagrams, strict=True)
    sent = []
    for place, payload in enumerate(payloads):
        harm = rng.integers(6) if rng.random() < share else None
        sent += {
            None: [(place, payload)],
            0: [],
            1: [(place, payload), (place + rng.uniform(0, 3), payload)],
            2: [(place + rng.uniform(-20, 20), payload)],
            3: [(place, payload[: rng.choice([1, 5, len(payload) // 2, len(payload) - 1])])],
            4: [(place, payload + b"more")],
            5: [(place, payload), (place, b"\0" * len(payload))],
        }[harm]
    sent.sort(key=lambda each: each[0])
    return [(times[int(np.clip(place, 0, len(times) - 1))], payload) for place, payload in sent]
