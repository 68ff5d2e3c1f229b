import numpy as np
import pytest
import torch
import vesin
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from streamgrid import InputError, PointCloud
from streamgrid.geometry import VerletList, neighbor_list, neighbor_list_costs, pair_forces

every_method = pytest.mark.parametrize("method", ["naive", "cell_list", "cluster_tiles"])
flags = st.tuples(st.booleans(), st.booleans(), st.booleans())
FCC = np.array([[0.0, 2, 2], [2, 0, 2], [2, 2, 0]])


def triclinic(rng, size=4.0):
    """A skewed cell, of either handedness."""
    return size * rng.permutation(np.eye(3) + rng.uniform(-0.35, 0.35, (3, 3)))


def table(i, j, shifts):
    return sorted(map(tuple, np.column_stack([i, j, shifts]).astype(int).tolist()))


def pairs_of(found):
    rows, neighbors = np.asarray(found.coo())
    return table(np.asarray(found.targets)[rows], neighbors, np.asarray(found.shifts))


def by_vesin(positions, cutoff, cell, pbc=True, first_atom=0):
    if len(positions) == 0:
        return []
    search = vesin.NeighborList(cutoff=cutoff, full_list=True, n_threads=1)
    i, j, shifts = search.compute(positions, cell, pbc, "ijS")
    return table(i + first_atom, j + first_atom, shifts)


def mirrored(pairs):
    return [(j, i, -a, -b, -c) for i, j, a, b, c in pairs]


@every_method
@given(seed=st.integers(0, 9999), count=st.integers(1, 40), cutoff=st.floats(0.3, 6), pbc=flags)
def test_unwrapped_atoms_in_triclinic_cells_equal_vesin(method, seed, count, cutoff, pbc):
    rng = np.random.default_rng(seed)
    cell = triclinic(rng)
    positions = rng.uniform(-2, 3, (count, 3)) @ cell
    found = neighbor_list(positions, cutoff, cell, pbc, method=method)
    assert pairs_of(found) == by_vesin(positions, cutoff, cell, pbc)
    i, j = found.coo()
    vectors = positions[j] - positions[i] + found.shifts @ cell
    np.testing.assert_allclose(found.vectors(), vectors, atol=1e-12)
    np.testing.assert_allclose(found.distances(), np.linalg.norm(vectors, axis=1))


@every_method
@pytest.mark.parametrize(("count", "cutoff"), [(3000, 2.5), (20, 60.0)])
def test_many_cells_and_rows_that_outgrow_the_buffer_equal_vesin(method, count, cutoff):
    rng = np.random.default_rng(0)
    cell = triclinic(rng, 25)
    positions = rng.random((count, 3)) @ cell
    found = neighbor_list(positions, cutoff, cell, method=method)
    assert pairs_of(found) == by_vesin(positions, cutoff, cell)


@every_method
@pytest.mark.parametrize("outlier", [1e3, 1e15])
def test_open_systems_with_duplicates_and_an_outlier_equal_scipy(method, outlier):
    positions = np.random.default_rng(0).random((500, 3))
    positions[1], positions[2] = positions[0], -outlier
    found = neighbor_list(positions, 0.15, half=True, method=method)
    assert pairs_of(found) == sorted((*p, 0, 0, 0) for p in KDTree(positions).query_pairs(0.15))


@every_method
def test_a_one_atom_fcc_cell_gives_the_crystals_shells(method):
    shells = neighbor_list(np.zeros((1, 3)), [3.0, 4.0, 4.1, 5.0], FCC, method=method)
    assert [shell.counts.tolist() for shell in shells] == [[12], [12], [18], [42]]
    np.testing.assert_allclose(shells[0].distances(), np.sqrt(8))
    assert neighbor_list(np.zeros((1, 3)), 3.0, FCC, half=True, method=method).counts == [6]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pairs_right_at_the_cutoff_are_symmetric_and_the_same_in_every_method(dtype):
    positions = (np.indices((4, 4, 4)).reshape(3, -1).T * 0.1 + 7.3).astype(dtype)
    cell = np.eye(3, dtype=dtype) * 0.4
    lists = [
        pairs_of(neighbor_list(positions, 0.1, cell, method=method))
        for method in ("naive", "cell_list", "cluster_tiles")
    ]
    assert 0 < len(lists[0]) < 6 * 64
    assert lists[0] == lists[1] == lists[2] == sorted(mirrored(lists[0]))
    assert lists[0] == pairs_of(neighbor_list(positions, 0.15, cell).within(0.1))


@every_method
@given(seed=st.integers(0, 999), systems=st.lists(st.tuples(st.integers(0, 9), flags), min_size=1))
def test_a_batch_equals_vesin_on_each_system(method, seed, systems):
    rng = np.random.default_rng(seed)
    lengths, pbc = zip(*systems, strict=True)
    batch = PointCloud(rng.uniform(-3, 3, (sum(lengths), 3)), np.cumsum([0, *lengths]))
    cells = np.array([triclinic(rng) for _ in systems])
    expected = []
    for frame, cell, periodic, first in zip(
        batch.frames(), cells, pbc, batch.offsets, strict=False
    ):
        expected += by_vesin(frame.points, 3.0, cell, periodic, first)
    assert pairs_of(neighbor_list(batch, 3.0, cells, pbc, method=method)) == expected


def test_the_vectors_of_open_axes_may_be_zero():
    slab = neighbor_list(np.zeros((1, 3)), 1.1, np.diag([1.0, 0, 1]), [True, False, True])
    assert slab.counts.tolist() == [4]


@every_method
def test_half_lists_and_target_rows_are_parts_of_the_full_list(method):
    rng = np.random.default_rng(0)
    positions, cell = rng.uniform(-5, 5, (3, 10, 3)), triclinic(rng)

    def pairs(**options):
        return pairs_of(neighbor_list(positions, 4.5, cell, method=method, **options))

    full, half, targets = pairs(), pairs(half=True), [27, 3, 3, 9]
    assert sorted(half + mirrored(half)) == full
    assert all(i <= j for i, j, *_ in half)
    for whole, options in (full, {}), (half, {"half": True}):
        rows = sorted(pair for atom in targets for pair in whole if pair[0] == atom)
        assert pairs(targets=targets, **options) == rows
    assert neighbor_list(positions, 4.5, targets=targets).targets.tolist() == targets
    assert pairs(targets=[]) == []


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_matrix_coo_and_csr_hold_the_same_pairs(convert):
    positions = convert(np.outer([0, 1, 3, 9], [1, 0, 0]).astype(np.float32))
    found = neighbor_list(positions, 2.5, method="naive")
    assert found.counts.tolist() == [1, 2, 1, 0]
    assert (found.offsets.tolist(), found.indices.tolist()) == ([0, 1, 3, 4, 4], [1, 0, 2, 1])
    assert found.coo().tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert found.matrix().tolist() == [[1, -1], [0, 2], [1, -1], [-1, -1]]
    assert found.matrix(found.distances(), width=3, fill=0)[1].tolist() == [1, 2, 0]
    assert found.matrix(found.vectors(), fill=0)[1].tolist() == [[-1, 0, 0], [2, 0, 0]]
    assert found.distances().dtype == found.vectors().dtype == positions.dtype
    with pytest.raises(InputError, match="atom 1 has 2 neighbours"):
        found.matrix(width=1)


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_list_does_not_follow_later_changes_to_its_input(convert):
    positions, cell = convert(np.eye(3)[:2]), convert(np.eye(3) * 2.2)
    found = neighbor_list(positions, 1.6, cell)
    before = found.distances().tolist()
    positions *= 2
    cell *= 3
    assert found.distances().tolist() == before


@pytest.mark.parametrize("cell_shape", [(3, 3), (2, 3, 3)])
@pytest.mark.parametrize("systems", [1, 2])
def test_gradients_reach_positions_and_cells(systems, cell_shape):
    def measures(positions, cell):
        found = neighbor_list(positions, 3.5, cell, [True, True, False], method="naive")
        return found.vectors(), found.matrix(found.distances(), fill=0)

    rng = np.random.default_rng(0)
    cell = np.eye(3) * 3 + rng.random(cell_shape) / 2
    inputs = rng.uniform(-2, 2, (systems, 2, 3)), cell[:systems] if cell.ndim == 3 else cell
    tensors = [torch.tensor(values, requires_grad=True) for values in inputs]
    np.testing.assert_allclose(measures(*tensors)[0].detach(), measures(*inputs)[0])
    assert torch.autograd.gradcheck(measures, tensors)
    assert torch.autograd.gradgradcheck(measures, tensors, fast_mode=True)


@pytest.mark.parametrize(
    ("count", "cutoff", "targets", "expected"),
    [
        (20, 0.2, None, "naive"),
        (5000, 0.1, None, "cell_list"),
        (5000, 0.1, [7], "naive"),
        (4000, 0.7, range(1000), "cluster_tiles"),
    ],
)
def test_auto_takes_the_cheapest_estimate(count, cutoff, targets, expected):
    arguments = np.random.default_rng(0).random((count, 3)), cutoff, np.eye(3)
    costs = neighbor_list_costs(*arguments, targets=targets)
    assert list(costs.values()) == sorted(costs.values())
    assert neighbor_list(*arguments, targets=targets).method == next(iter(costs)) == expected


@pytest.mark.parametrize("half", [False, True])
def test_a_verlet_list_equals_a_fresh_search_along_a_wrapped_walk(half):
    rng = np.random.default_rng(0)
    cells = np.array([triclinic(rng) for _ in range(3)])
    places = rng.random((3, 15, 3))
    speeds = np.array([0.03, 0, 0.008])[:, None, None]
    verlet, rebuilds = VerletList(3.0, 0.8, half=half), np.zeros(3)
    for _ in range(40):
        places = (places + speeds * rng.uniform(-0.5, 1, places.shape)) % 1
        positions = places @ cells
        foreseen = verlet.needs_rebuild(positions, cells)
        found = verlet.update(positions, cells)
        assert pairs_of(found) == pairs_of(neighbor_list(positions, 3.0, cells, half=half))
        assert verlet.rebuilt.tolist() == foreseen.tolist()
        rebuilds += verlet.rebuilt
    assert 1 == rebuilds[1] < rebuilds[2] < rebuilds[0] < 20


def test_what_makes_a_system_stale():
    positions, cells = torch.zeros(2, 1, 3), 5 * torch.eye(3).repeat(2, 1, 1)
    verlet = VerletList(2.0, skin=1.0)
    verlet.update(positions, cells)
    assert verlet.rebuilt.tolist() == [True, True]

    def stale(step=0.0, scale=1.0, pbc=True):
        moved, strained = positions.clone(), cells.clone()
        moved[1, 0, 0] += step
        strained[1] *= scale
        return verlet.needs_rebuild(moved, strained, pbc).tolist()

    assert stale(step=0.49) == stale(step=-10.2) == [False, False]
    assert stale(step=0.51) == stale(scale=1.01) == [False, True]
    assert stale(pbc=[True, False, True]) == [True, True]
    assert verlet.update(torch.zeros(3, 3), cells[0]).counts.tolist() == [2, 2, 2]


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_batch_idx_names_the_systems_and_cells_may_follow_the_last(kind):
    rng = np.random.default_rng(0)
    positions, cells = rng.uniform(0, 4, (12, 3)), np.array([triclinic(rng) for _ in range(4)])
    found = neighbor_list(kind(positions), 2.5, kind(cells), batch_idx=kind([0] * 5 + [2] * 7))
    first, second = (
        by_vesin(positions[:5], 2.5, cells[0]),
        by_vesin(positions[5:], 2.5, cells[2], True, 5),
    )
    assert pairs_of(found) == first + second


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_a_list_and_its_matrix_fill_the_users_arrays(kind):
    positions, cell = np.random.default_rng(0).uniform(0, 4, (9, 3)), 4 * np.eye(3)
    out, matrix = (
        (kind(np.full(200, 7)), kind(np.full((200, 3), 7, np.int32))),
        kind(np.full((9, 20), 7)),
    )
    found = neighbor_list(kind(positions), 2.5, kind(cell), out=out)
    count = len(found.indices)
    assert table(found.coo()[0], out[0][:count], out[1][:count]) == by_vesin(positions, 2.5, cell)
    assert np.shares_memory(found.indices, out[0]) and np.shares_memory(found.shifts, out[1])
    assert found.matrix(out=matrix) is matrix
    np.testing.assert_array_equal(matrix, found.matrix(width=20))
    with pytest.raises(InputError, match=f"room for 5 pairs, but there are {count}"):
        neighbor_list(kind(positions), 2.5, kind(cell), out=(out[0][:5], out[1][:5]))
    for wrong in (out[0], out[::-1], (out[0][::2], out[1][::2]), (out[0][:9], out[1])):
        with pytest.raises(InputError, match="out must be two contiguous arrays"):
            neighbor_list(kind(positions), 2.5, kind(cell), out=wrong)
    with pytest.raises(InputError, match=r"out has shape \(8, 20\)"):
        found.matrix(out=matrix[:8])


@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_pair_forces_in_small_blocks_are_the_gradient_of_the_whole_lists_energy(monkeypatch, kind):
    monkeypatch.setattr("streamgrid.geometry.neighbor_lists.forces._FIRST_BLOCK_ATOMS", 2)
    monkeypatch.setattr("streamgrid.geometry.neighbor_lists.forces._BLOCK_PAIRS", 1)
    rng, systems, sizes = np.random.default_rng(0), np.repeat([0, 2], [30, 10]), []
    positions, charges, cell = rng.uniform(0, 4, (40, 3)), rng.normal(size=40), triclinic(rng)

    def coulomb(distances, i, j):
        sizes.append(len(distances))
        energies = kind(charges)[i] * kind(charges)[j] / distances
        return energies, -energies / distances

    found = pair_forces(kind(positions), 4.5, coulomb, kind(cell), batch_idx=systems)
    moving = torch.tensor(positions, requires_grad=True)
    whole = neighbor_list(moving, 4.5, torch.tensor(cell), batch_idx=systems)
    i, j = whole.coo().numpy()
    halves = torch.tensor(charges[i] * charges[j]) / whole.distances() / 2
    np.testing.assert_allclose(found.energies, np.bincount(systems[i], halves.detach()))
    np.testing.assert_allclose(found.forces, -torch.autograd.grad(halves.sum(), moving)[0])
    assert 2 * sum(sizes) == len(i) > 10 * max(sizes)


def test_pair_forces_take_no_atoms_and_refuse_a_wrong_function():
    assert pair_forces(np.zeros((0, 3)), 1.0, np.divmod).energies.tolist() == [0]
    assert not pair_forces(np.zeros((2, 3)), 1.0, lambda r, i, j: (r, r + 1)).forces.any()
    for wrong in (None, lambda r, i, j: r, lambda r, i, j: (r, r.sum())):
        with pytest.raises(InputError, match="pair_fn"):
            pair_forces(np.eye(3), 2.0, wrong)
