"""The hardware's sampling, searches and sort, as functions that drop into a torch model.

Points are dense (B, N, 3), a `PointCloud`, or (P, 3) with an optional `batch` vector. Indices
count within the frame for dense points, and among all rows otherwise. They are int64, in the
caller's order and on its device. With no `approximation` the work is exact.

With `pad="first"` an empty slot repeats its list's first entry, as pointnet2_ops does; with
`pad="empty"` it is -1, which `group` turns into zeros. A frame with no points gives -1 either way.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import Approximation
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import Points
from streamgrid.training import operators
from streamgrid.training.clouds import CloudTensors
from streamgrid.training.operators import approximation_text


def farthest_point_sample(
    points: Points,
    count: int,
    *,
    batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> Tensor:
    """(frames, count) indices. Under an approximation each chunk gives an equal share, in turn."""
    given, settings = CloudTensors.of(points, batch, "points"), approximation_text(approximation)
    return operators.farthest_point_sample(*given, _size("count", count), settings, pad)


def knn(
    points: Points,
    k: int,
    *,
    queries: Points | None = None,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> Tensor:
    """Each query's `k` nearest points, nearest first. The queries default to the points.

    Dense points may be features of any width, (B, N, C).
    """
    # (B, 3, N) is far likelier to be points with their channels first than three features.
    if isinstance(points, Tensor) and points.ndim == 3 and 3 not in points.shape[1:]:
        return _feature_knn(points, queries, _size("k", k), batch is None and approximation is None)
    clouds = _clouds(points, batch, queries, query_batch)
    return operators.knn(*clouds, _size("k", k), approximation_text(approximation), pad)


def ball_query(
    radius: float,
    k: int,
    points: Points,
    queries: Points | None = None,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    select: str = "nearest",
    pad: str = "first",
) -> Tensor:
    """`k` points within `radius` of each query.

    `select="nearest"` is the hardware's choice, and includes the bound. `select="first"` is
    pointnet2_ops's: the lowest indices strictly inside the ball, of those that the search reaches.
    """
    clouds = _clouds(points, batch, queries, query_batch)
    radius = guard_scalar(radius) if isinstance(radius, float) else radius
    ball = _size("k", k), positive("radius", radius), select
    return operators.ball_query(*clouds, *ball, approximation_text(approximation), pad)


def three_nn(
    queries: Points,
    points: Points,
    *,
    batch: Tensor | None = None,
    query_batch: Tensor | None = None,
    approximation: Approximation | None = None,
    pad: str = "first",
) -> tuple[Tensor, Tensor]:
    """Distances and indices of each query's three nearest points. An empty slot is at inf."""
    given = CloudTensors.of(points, batch, "points").detached()
    asking = CloudTensors.of(queries, query_batch, "queries").detached()
    return operators.three_nn(*given, *asking, approximation_text(approximation), pad)


def sort(
    points: Points,
    keys: Tensor,
    *,
    batch: Tensor | None = None,
    approximation: Approximation | None = None,
    descending: bool = False,
) -> Tensor:
    """The indices that put each frame's points in order of their `keys`; ties keep their order.

    Under an approximation a point moves no farther than its window. Skipped points come last.
    """
    given, settings = CloudTensors.of(points, batch, "points"), approximation_text(approximation)
    return operators.sort(*given, torch.as_tensor(keys), bool(descending), settings)


def group(values: Tensor, indices: Tensor) -> Tensor:
    """`values` at `indices`: from (B, N, C) within each frame, or from packed (P, C).

    An index of -1 gives zeros, and no gradient.
    """
    if values.ndim not in (2, 3) or (values.ndim == 3 and values.shape[0] != indices.shape[0]):
        raise InputError(
            f"values has shape {tuple(values.shape)}, but needs (P, C), or (B, N, C) with the B "
            f"of indices, {len(indices)}."
        )
    return torch.ops.streamgrid.group(values, indices)


def _feature_knn(points: Tensor, queries: Points | None, k: int, is_plain: bool) -> Tensor:
    if not is_plain:
        raise InputError(
            "features take no batch vector, and have no place to be split by. Leave both out; "
            "training.convert splits them by their points."
        )
    asking = None if queries is None else torch.as_tensor(queries).detach()
    if k > points.shape[1] or (asking is not None and asking.shape[::2] != points.shape[::2]):
        raise InputError(
            f"points has shape {tuple(points.shape)}, but needs (B, N, C) with at least k={k} "
            "points, and the B and C of any queries."
        )
    return operators.feature_knn(points.detach(), asking, k)


def _size(name: str, value: int) -> int:
    """A size that torch is tracing, such as `N // 4`, is checked when the operator runs."""
    return value if isinstance(value, torch.SymInt) else whole(name, value)


def _clouds(
    points: Points, batch: Tensor | None, queries: Points | None, query_batch: Tensor | None
) -> tuple[Tensor | None, ...]:
    if queries is None and query_batch is not None:
        raise InputError("query_batch goes with queries. For the points' own frames, use batch.")
    asking = (None,) * 3 if queries is None else CloudTensors.of(queries, query_batch, "queries")
    return *CloudTensors.of(points, batch, "points"), *asking
