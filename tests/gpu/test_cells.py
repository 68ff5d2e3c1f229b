import numpy as np
import pytest
import torch

from streamgrid import PointCloud, geometry
from tests.gpu.clouds import ragged


def table(found):
    rows, neighbors = found.coo()
    return sorted(torch.column_stack([found.targets[rows], neighbors, found.shifts]).tolist())


def crystals():
    """Unwrapped atoms in skewed cells, one thinner than the cutoff, with every kind of boundary."""
    rng = np.random.default_rng(0)
    cloud = ragged((9, 0, 2, 4, 5, 10), extent=12, dtype=torch.float64)
    sizes = np.array([2.5, 1, 0.7, 1.5, 2, 1])[:, None, None]
    cells = torch.tensor(sizes * (np.eye(3) + rng.uniform(-0.2, 0.2, (6, 3, 3))))
    return cloud, cells, [[1, 1, 1], [1, 1, 1], [1, 0, 0], [0, 1, 1], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("voxel", [0.25, 1e-7])
def test_voxels_equal_the_cpus_also_beyond_one_morton_key(both, voxel):
    points = ragged()
    cloud = PointCloud(points.points, points.offsets, {"label": torch.arange(114)})
    found, expected = (vars(each) for each in both(geometry.voxelize, cloud, voxel))
    clouds = [each.pop("cloud") for each in (found, expected)]
    for each, merged in zip((found, expected), clouds, strict=True):
        each.update(points=merged.points, offsets=merged.offsets, label=merged["label"])
    torch.testing.assert_close(found, expected, check_device=False)
    assert expected["counts"].max() > 1


@pytest.mark.parametrize("options", [{}, {"half": True, "targets": [10, 3, 9, 3, 29, 13, 16]}])
def test_neighbour_lists_equal_numbas(both, options):
    cloud, cells, pbc = crystals()
    lists = both(geometry.neighbor_list, cloud, (0.9, 0.6), cells, pbc, **options)
    for found, expected in zip(*lists, strict=True):
        assert table(found) == table(expected) != []
        assert torch.equal(found.counts.cpu(), expected.counts)
        rows = [each.matrix(each.distances()).sort().values.cpu() for each in (found, expected)]
        torch.testing.assert_close(*rows)


def test_pairs_right_at_the_cutoff_equal_numbas_in_the_users_arrays(both):
    def search(points, cell, out):
        found = geometry.neighbor_list(points, 0.5, cell, [True, True, False], out=out)
        assert found.indices.data_ptr() == out[0].data_ptr()
        return table(found)

    out = torch.empty(999, dtype=torch.int64), torch.empty(999, 3, dtype=torch.int32)
    points = ragged((34,), extent=14, dtype=torch.float64).points
    points[1] = points[0] + points.new_tensor([0.3, 0.4, 0])
    found, expected = both(search, points, 2.2 * torch.eye(3, dtype=torch.float64), out)
    assert found == expected != []


def test_forces_equal_numbas(both):
    cloud = ragged((8, 0, 6), dtype=torch.float64)
    sums = both(geometry.pair_forces, cloud, 0.6, lambda r, i, j: (r**2, 2 * r))
    torch.testing.assert_close(*sums, check_device=False)
