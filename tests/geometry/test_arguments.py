import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from streamgrid import InputError, PointCloud
from streamgrid import geometry as g

POINTS = np.random.default_rng(0).random((5, 3))
SINGLE = POINTS.astype(np.float32)
WITH_EMPTY = PointCloud(POINTS, [0, 2, 2, 5])
FILLED = PointCloud(POINTS, [0, 1, 2, 5])
CELL = np.eye(3)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("points", lambda x: g.knn(x, 2)),
        ("queries", lambda x: g.radius_search(POINTS, 1, queries=x)),
        ("points", lambda x: g.voxelize(x, 1)),
        ("points", lambda x: g.transform(x, np.eye(4))),
        ("points", g.estimate_normals),
        ("points", lambda x: g.farthest_point_sample(x, 2)),
        ("target", lambda x: g.chamfer(POINTS, x)),
        ("source", lambda x: g.procrustes(x, POINTS)),
        ("target", lambda x: g.icp(POINTS, x, 1)),
        ("positions", lambda x: g.neighbor_list(x, 1)),
        ("positions", lambda x: g.VerletList(1, 1).update(x)),
    ],
)
def test_unusable_coordinates_are_refused_by_name_and_row(name, call, bad):
    points = POINTS.copy()
    points[3, 1] = bad
    with pytest.raises(InputError, match=f"^{name} must be finite.* row 3"):
        call(points)


@pytest.mark.parametrize("operation", [g.chamfer, g.procrustes, lambda a, b: g.icp(a, b, 1)])
@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (WITH_EMPTY, FILLED, "Frame 1 of source is empty"),
        (FILLED, WITH_EMPTY, "Frame 1 of target is empty"),
        (FILLED, POINTS, "source has 3 frames and target has 1"),
        (np.zeros((0, 4, 3)), np.zeros((0, 4, 3)), "source has no frames"),
        (POINTS, SINGLE, "target has dtype float32"),
        (POINTS, torch.tensor(POINTS), "target is a torch tensor"),
    ],
)
def test_metrics_and_registration_refuse_bad_pairs(operation, source, target, message):
    with pytest.raises(InputError, match=message):
        operation(source, target)


@pytest.mark.parametrize("cutoff", [0, -1.0, np.nan, np.inf, 1e-200, 1e200, None, "1", [], [1, 0]])
def test_a_cutoff_must_be_positive(cutoff):
    with pytest.raises(InputError, match=r"^cutoff(=| must be)"):
        g.neighbor_list(POINTS, cutoff)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: g.knn(POINTS, 0), "k=.* is impossible"),
        (lambda: g.knn(POINTS, 2.5), "k=.* is impossible"),
        (lambda: g.knn(POINTS[None, None], 1), "points has shape"),
        (lambda: g.knn(POINTS.astype(np.float16), 1), "points has dtype float16"),
        (lambda: g.knn(POINTS, 1, queries=SINGLE), "queries has dtype float32"),
        (lambda: g.radius_search(POINTS, -1), "radius=.* is impossible"),
        (lambda: g.voxelize(POINTS, 0), "voxel=.* is impossible"),
        (lambda: g.voxelize(POINTS, 1e-30), "voxel is 1e-30, too fine"),
        (lambda: g.farthest_point_sample(POINTS, 0), "count=.* is impossible"),
        (lambda: g.estimate_normals(POINTS, 2), "k=2 is impossible.* at least 3"),
        (lambda: g.transform(SINGLE, np.eye(4)), "pose has dtype float64"),
        (lambda: g.transform(POINTS, np.eye(3)), "pose has shape"),
        (lambda: g.transform(POINTS, np.tri(4)), "The last row of pose"),
        (lambda: g.chamfer(POINTS, POINTS, reduction="max"), "reduction must be one of"),
        (lambda: g.procrustes(POINTS, POINTS[:4]), "Frame 0 has 5 points in source and 4"),
        (lambda: g.procrustes(POINTS, POINTS, weights=[1, 1, 1, 1, -1]), "weights must not"),
        (lambda: g.procrustes(POINTS, POINTS, weights=[0] * 5), "weights must not"),
        (lambda: g.procrustes(POINTS, POINTS, weights=[1]), "weights has shape"),
        (
            lambda: g.procrustes(POINTS[[1] * 5], POINTS, scale=True),
            "A frame of source is a single",
        ),
        (lambda: g.icp(POINTS, POINTS, 0), "max_distance=.* is impossible"),
        (lambda: g.icp(POINTS, POINTS, 1, method="plane"), "method must be one of"),
        (lambda: g.icp(POINTS, POINTS, 1, normals=POINTS * np.nan), "normals must be finite"),
        (lambda: g.icp(POINTS, POINTS, 1, method="point_to_point", normals=POINTS), "point_to_p"),
        (lambda: g.neighbor_list(POINTS, 1, np.zeros((3, 3))), "cell is singular"),
        (lambda: g.neighbor_list(POINTS, 1, np.arange(9.0).reshape(3, 3)), "cell is singular"),
        (lambda: g.neighbor_list(FILLED, 1, [CELL, CELL, CELL * [1, 1, 0]]), "cell .* system 2"),
        (lambda: g.neighbor_list(POINTS, 1, CELL * np.nan), "cell must be finite"),
        (lambda: g.neighbor_list(POINTS, 1, [1, 1, 1]), "cell has shape"),
        (lambda: g.neighbor_list(SINGLE, 1, CELL), "cell has dtype float64"),
        (lambda: g.neighbor_list(POINTS, 1, pbc=True), "pbc has a periodic axis"),
        (lambda: g.neighbor_list(POINTS, 1, CELL, [True, False]), "pbc must be"),
        (lambda: g.neighbor_list(POINTS, 1e4, CELL), "cutoff 10000 reaches"),
        (lambda: g.neighbor_list(POINTS * 1e10, 1, CELL), "positions lie too many cells"),
        (lambda: g.neighbor_list(POINTS, 1, targets=[5]), "targets holds 5"),
        (lambda: g.neighbor_list(POINTS, 1, targets=[True] * 5), "targets must be"),
        (lambda: g.neighbor_list(POINTS, 1, method="tree"), "method must be one of"),
        (lambda: g.neighbor_list(POINTS, 1).within(2), "cutoff is 2"),
        (lambda: g.neighbor_list(POINTS, 9).matrix(POINTS), "values has shape"),
        (lambda: g.VerletList(1, -1), "skin=.* is impossible"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=f"^{message}"):
        call()


def test_numpy_arrays_need_no_torch():
    script = """
import sys
import numpy as np
from streamgrid import geometry as g
x = np.random.default_rng(0).random((30, 3))
g.knn(x, 3), g.voxelize(x, 0.5), g.chamfer(x, x), g.icp(x, x, 1), g.farthest_point_sample(x, 3)
g.transform(x, g.procrustes(x, x)), g.VerletList(0.3, 0.1).update(x, np.eye(3)).vectors()
print("torch" in sys.modules)
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "False\n"


def test_as_point_cloud_packs_every_form_without_a_copy():
    points = np.arange(18.0).reshape(2, 3, 3)
    dense = g.as_point_cloud(points)
    assert dense.offsets.tolist() == [0, 3, 6] and np.shares_memory(dense.points, points)
    assert g.as_point_cloud(dense) is dense
    assert g.as_point_cloud(points[0]).offsets.tolist() == [0, 3]
    assert g.as_point_cloud(points[0], [0, 2, 2]).offsets.tolist() == [0, 1, 1, 3]
    for wrong in ([0, 1], [1, 0, 0], [-1, 0, 0], [0.0, 0, 1], [0, 0, 2**40]):
        with pytest.raises(InputError, match="batch_idx"):
            g.as_point_cloud(points[0], wrong)
    with pytest.raises(InputError, match="batch_idx goes with"):
        g.as_point_cloud(dense, [0] * 6)
