"""The image engine against brute force on the design's own coordinates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

import streamgrid as sg
from streamgrid.cloud.lidar.generated import datagrams_of, street_recording
from streamgrid.cloud.lidar.names import lidar_named
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.dataflow.operators.selection import selection_network
from tests.cloud.lidar import toys

STEP = 0.004


def searched(turn, k, radius=None, **keywords):
    """The lists, and for each return whether its distances are those of an exact search."""
    points = sg.source(lidar=turn.lidar)
    keywords |= {"k": k, "engine": "image", "with_points": True, "with_exact": True}
    if radius is None:
        found = sg.knn(points, **keywords)
    else:
        found = sg.range_search(points, radius=radius, **keywords)
    (out,) = sg.Backend().run(sg.Graph(n=found), [turn])
    returned = np.isfinite(out["n"][:, 0])
    steps = np.rint(out["n"][returned] / STEP - 0.5)
    true = np.rint(KDTree(steps).query(steps, k)[0] ** 2)
    if radius is not None:
        true[true > (radius / STEP) ** 2 + 1e-6] = np.inf
    is_right = (np.rint(out["n_distance2"][returned] / STEP**2) == true).all(axis=1)
    return out, returned, is_right


@settings(max_examples=12)
@given(
    name=st.sampled_from(["OS-0-16:512x10", "OS-2-32:512x10:RNG19_DUAL", "VLP-32C:3000rpm"]),
    size=st.sampled_from([0.2, 1.0, 4.0, 30.0]),
    k=st.integers(2, 8),
    deadline=st.sampled_from([9, 33, 65]),
    radius=st.sampled_from([None, 0.02, 0.2]),
    seed=st.integers(0, 99),
)
def test_no_list_is_wrongly_flagged_exact(name, size, k, deadline, radius, seed):
    turn = toys.recording(lidar_named(name), np.random.default_rng(seed), 1, size)[0]
    out, returned, is_right = searched(turn, k, radius, deadline=deadline)
    assert is_right[out["n_exact"][returned]].all()
    assert not out["n_exact"][~returned].any()


def test_a_street_has_lists_that_are_proved_and_lists_that_are_wrong():
    turn = street_recording(lidar_named("OS-1-64:512x10"))[0]
    out, returned, is_right = searched(turn, 8, deadline=65)
    exact = out["n_exact"][returned]
    assert is_right[exact].all()
    assert 0.5 < exact.mean() < is_right.mean() < 1


def test_an_index_is_the_row_of_the_point_at_that_distance():
    turn = toys.recording(lidar_named("OS-0-16:512x10"), np.random.default_rng(0), 1)[0]
    out, returned, _ = searched(turn, 5, deadline=33)
    listed = out["n_index"] >= 0
    apart = ((out["n"][out["n_index"]] - out["n"][:, None]) ** 2).sum(axis=2)
    np.testing.assert_allclose(apart[listed], out["n_distance2"][listed], atol=1e-6)
    np.testing.assert_array_equal(out["n_index"][returned, 0], np.flatnonzero(returned))


def test_only_lists_at_the_seam_miss_a_neighbour_on_a_sphere():
    lidar = lidar_named("OS-1-16:512x10")
    turn = Recording(lidar, datagrams_of(lidar, lambda _, rays: np.full(len(rays), 10.0)))[0]
    out, _, is_right = searched(turn, 5, deadline=33)
    assert 0 < (~is_right).sum() <= 4 * lidar.rows
    assert out["n_exact"].mean() > 0.9


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda points: sg.knn(sg.source("plain"), engine="image"), "spinning sensor"),
        (lambda points: sg.knn(points, engine="image", deadline=None), "needs a deadline"),
        (lambda points: sg.knn(points, engine="image", deadline=5000), "deadline=5000"),
        (
            lambda points: sg.knn(
                points.map(lambda p: {"x": p.y, "y": p.x, "z": p.z}).filter(lambda p: p.z > 0),
                engine="image",
                with_exact=True,
            ),
            "were changed|axis|position",
        ),
    ],
)
def test_what_it_cannot_do_is_refused(build, cause):
    with pytest.raises(sg.GraphError, match=cause):
        build(sg.source(lidar="OS-1-16"))


@given(keys=st.lists(st.integers(0, 20), min_size=1, max_size=40), outputs=st.integers(1, 16))
def test_the_selection_network_gives_the_least_keys_in_order(keys, outputs):
    wires = dict(enumerate(keys))
    for level in selection_network(len(keys), outputs):
        for low, high in level.pairs:
            wires[low], wires[high] = sorted((wires[low], wires[high]))
        wires = {wire: wires[wire] for wire in level.kept}
    assert [wires[wire] for wire in range(min(outputs, len(keys)))] == sorted(keys)[:outputs]
