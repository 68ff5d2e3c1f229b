"""A damaged packet is counted, costs only its own pixels, and leaves later turns alone."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgrid.cloud.lidar.turns import Recording
from tests.cloud.lidar import toys

LIDARS = {
    "ouster": toys.toy_ouster(),
    "legacy": toys.toy_ouster("LEGACY"),
    "velodyne": toys.toy_velodyne("VLP-32C"),
}
CLEAN = {
    name: toys.noisy_datagrams(lidar, np.random.default_rng(0), 4) for name, lidar in LIDARS.items()
}


def on_chip(name, datagrams):
    """The raw ranges that a design sees, a row for each column, and its counts."""
    recording = Recording(LIDARS[name], datagrams)
    turns = [recording.raw(n, recording.on_chip).ranges for n in range(len(recording))]
    return np.concatenate(turns), {str(k): n for k, n in recording.counts.items() if n}


def moved(datagrams, start, end):
    others = datagrams[:start] + datagrams[start + 1 :]
    return [*others[:end], datagrams[start], *others[end:]]


def with_payload(datagrams, place, payload):
    return [*datagrams[:place], (datagrams[place][0], payload), *datagrams[place + 1 :]]


HARMS = {
    "lost": (lambda d, i: d[:i] + d[i + 1 :], {"lost": 1}),
    "repeated": (lambda d, i: d[: i + 1] + d[i:], {"repeated": 1}),
    "late": (lambda d, i: moved(d, i, i + 3), {"lost": 1, "reordered": 1}),
    "early": (lambda d, i: moved(d, i, i - 3), {"reordered": 1, "lost": 1}),
    "short": (lambda d, i: with_payload(d, i, d[i][1][:-1]), {"lost": 1, "short": 1}),
    "foreign": (lambda d, i: with_payload(d, i, d[i][1] + b"x"), {"lost": 1, "foreign": 1}),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", LIDARS)
@given(place=st.integers(6, 30))
def test_one_damaged_packet_costs_at_most_its_own_columns(name, harm, place):
    damage, counted = HARMS[harm]
    clean, _ = on_chip(name, CLEAN[name])
    ranges, counts = on_chip(name, damage(CLEAN[name], place))
    lost = counted.get("lost", 0)
    assert counts == {"accepted": len(CLEAN[name]) - lost, **counted}
    changed = (ranges != clean).any(axis=1)
    assert changed.sum() == lost * LIDARS[name].layout.columns
    assert not ranges[changed].any()


@pytest.mark.parametrize("name", LIDARS)
@given(seed=st.integers(0, 2**16))
def test_a_clean_turn_after_a_damaged_one_is_as_if_nothing_had_happened(name, seed):
    datagrams, columns = CLEAN[name], LIDARS[name].columns
    quarter = len(datagrams) // 4
    harmed = toys.damaged(datagrams[quarter : 2 * quarter], np.random.default_rng(seed), 0.3)
    ranges, _ = on_chip(name, datagrams[:quarter] + harmed + datagrams[2 * quarter :])
    clean, _ = on_chip(name, datagrams)
    # A Velodyne's packets straddle its turns.
    start = 2 * columns + (name == "velodyne") * LIDARS[name].layout.columns
    np.testing.assert_array_equal(ranges[start:], clean[start:])
    assert ((ranges == clean) | (ranges == 0)).all()


@pytest.mark.parametrize("name", LIDARS)
def test_the_host_waits_for_a_packet_that_is_out_of_order(name):
    clean, shuffled = (Recording(LIDARS[name], d) for d in (CLEAN[name], moved(CLEAN[name], 9, 14)))
    for expected, turn in zip(clean, shuffled, strict=True):
        np.testing.assert_array_equal(turn.points, expected.points)
