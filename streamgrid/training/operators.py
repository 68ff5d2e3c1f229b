"""The index work as `torch.ops.streamgrid`, which a traced graph holds as single nodes.

Each cloud is three arguments, the fields of `CloudTensors`. Settings are the text that `literal`
writes, since a schema has no type for them. The fakes give shapes and dtypes without the work.
"""

import ast
from dataclasses import fields, is_dataclass
from functools import lru_cache
from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.library import custom_op

from streamgrid.cloud.approximation import Approximation
from streamgrid.cloud.arrays import Array, beside, library, to_numpy
from streamgrid.errors import InputError
from streamgrid.geometry.arguments import one_of
from streamgrid.geometry.segments import widen
from streamgrid.gpu import has_kernels, on_gpu
from streamgrid.training import neighbors
from streamgrid.training.clouds import Batch, CloudTensors
from streamgrid.training.features import distances_between
from streamgrid.training.gathering import taken
from streamgrid.training.network.description import BLENDED


def literal(value: object) -> str:
    """Settings as a Python literal, with a dict for each dataclass.

    `torch.compile` follows this field by field, and so compiles again when one changes.
    """
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, dict):
        return "{" + ", ".join([f"{key!r}: {literal(each)}" for key, each in value.items()]) + "}"
    if isinstance(value, tuple):
        return "(" + "".join([f"{literal(each)}," for each in value]) + ")"
    if isinstance(value, int | float):
        return f"{guard_scalar(value)}"
    return f"{value!r}" if isinstance(value, str) else f"{value}"


def approximation_text(approximation: Approximation | None) -> str | None:
    if approximation is not None and not isinstance(approximation, Approximation):
        raise InputError(f"{approximation!r} is not a streamgrid.Approximation, or None.")
    return None if approximation is None else literal(approximation)


@lru_cache(64)
def approximation_from(text: str | None) -> Approximation | None:
    return None if text is None else Approximation(**ast.literal_eval(text))


@custom_op("streamgrid::farthest_point_sample", mutates_args=())
def farthest_point_sample(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    count: int,
    approximation: str | None,
    pad: str,
) -> Tensor:
    chosen = approximation_from(approximation)
    work = _index_work(chosen, points, searches=False)
    given = work.Batch.of(CloudTensors(points, batch, offsets), "points")
    return given.tensor(given.indices(_padded(work.sampled(given, count, chosen), pad, given)))


@custom_op("streamgrid::knn", mutates_args=())
def knn(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor | None,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
    k: int,
    approximation: str | None,
    pad: str,
) -> Tensor:
    chosen = approximation_from(approximation)
    work, given, asking = _pair(chosen, points, batch, offsets, queries, query_batch, query_offsets)
    rows = work.searched(given, asking, k, chosen).rows
    return _lists(rows, pad, given, asking)


@custom_op("streamgrid::feature_knn", mutates_args=())
def feature_knn(points: Tensor, queries: Tensor | None, k: int) -> Tensor:
    middle = points.mean(1, keepdim=True)
    asking = points if queries is None else queries
    return distances_between(asking - middle, points - middle).topk(k, largest=False).indices


@custom_op("streamgrid::ball_query", mutates_args=())
def ball_query(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor | None,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
    k: int,
    radius: float,
    select: str,
    approximation: str | None,
    pad: str,
) -> Tensor:
    one_of(select, "select", ("nearest", "first"))
    chosen = approximation_from(approximation)
    work, given, asking = _pair(chosen, points, batch, offsets, queries, query_batch, query_offsets)
    search = given, asking, k, chosen, radius
    first = select == "first"
    rows = work.first_in_ball(*search) if first else work.searched(*search).rows
    return _lists(rows, pad, given, asking)


@custom_op("streamgrid::three_nn", mutates_args=())
def three_nn(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
    approximation: str | None,
    pad: str,
) -> tuple[Tensor, Tensor]:
    chosen = approximation_from(approximation)
    work, given, asking = _pair(chosen, points, batch, offsets, queries, query_batch, query_offsets)
    rows, squares, area = work.searched(given, asking, BLENDED, chosen)
    squares = library(rows).where(rows < 0, np.inf, widen(squares) * area)
    # numpy and CUDA round a root correctly, but torch on a CPU may be a bit off.
    on_device = isinstance(squares, Tensor) and not squares.is_cpu
    distances = squares.sqrt() if on_device else beside(np.sqrt(to_numpy(squares)), rows)
    return asking.as_given(distances).to(queries.dtype), _lists(rows, pad, given, asking)


@custom_op("streamgrid::three_nn_weights", mutates_args=())
def three_nn_weights(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
    approximation: str | None,
) -> tuple[Tensor, Tensor]:
    """As `three_nn` with no padding, but with the hardware's integer weights for distances."""
    chosen = approximation_from(approximation)
    work, given, asking = _pair(chosen, points, batch, offsets, queries, query_batch, query_offsets)
    rows, weights = work.blended(given, asking, chosen)
    return asking.as_given(weights), _lists(rows, "empty", given, asking)


@custom_op("streamgrid::sort", mutates_args=())
def sort(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    keys: Tensor,
    descending: bool,
    approximation: str | None,
) -> Tensor:
    given = Batch.of(CloudTensors(points, batch, offsets), "points")
    values = to_numpy(given.given.per_point(keys[..., None], "keys")[:, 0].double())
    if np.isnan(values).any():
        raise InputError("keys holds NaN, which has no place in an order.")
    values = values if given.order is None else values[given.order]
    ranks = np.unique(-values if descending else values, return_inverse=True)[1]
    if chosen := approximation_from(approximation):
        ranks = neighbors.places_after_sort(given, ranks, chosen)
    order = given.indices(np.lexsort((ranks, given.frame_of_rows())))
    return given.given.shaped(given.tensor(order))


@custom_op("streamgrid::checked_rows", mutates_args=())
def checked_rows(indices: Tensor, count: int) -> Tensor:
    """`indices` with 0 for -1, once all are known to lie among `count` rows."""
    message = f"indices must be from -1 to {count - 1}, the last row of values."
    if on_gpu(indices):
        from streamgrid.gpu.launch import require

        require((indices >= -1) & (indices < count), message)
    elif indices.numel() and not -1 <= indices.min() <= indices.max() < count:
        raise InputError(message)
    return indices.long().clamp(min=0).contiguous()


torch.library.define("streamgrid::group", "(Tensor values, Tensor indices) -> Tensor")


# Made of torch's own operators, so that every kind of derivative works and a compiler can fuse it.
@torch.library.impl("streamgrid::group", "CompositeImplicitAutograd")
def _group(values: Tensor, indices: Tensor) -> Tensor:
    count = values.shape[-2]
    rows = checked_rows(indices, count)
    if values.ndim == 3:
        firsts = torch.arange(values.shape[0], device=values.device) * count
        rows = rows + firsts.view(-1, *[1] * (rows.ndim - 1))
    # With no values, every index is -1 and reads a row that is added for it.
    table = torch.nn.functional.pad(values.flatten(0, -2), (0, 0, 0, 1))
    return taken(table, rows).masked_fill((indices < 0)[..., None], 0)


def _index_work(
    approximation: Approximation | None, *clouds: Tensor, searches: bool = True
) -> ModuleType:
    """`neighbors`, or `on_gpu`, which has the same functions and a `Batch` of its own."""
    if on_gpu(*clouds) and has_kernels(approximation, searches):
        return import_module("streamgrid.training.on_gpu")
    return neighbors


def _pair(
    approximation: Approximation | None,
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor | None,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
) -> tuple[ModuleType, Batch, Batch]:
    given = CloudTensors(points, batch, offsets)
    work = _index_work(approximation, points, points if queries is None else queries)
    if queries is not None:
        searched, asking = work.Batch.pair(given, CloudTensors(queries, query_batch, query_offsets))
        return work, searched, asking
    both = work.Batch.of(given, "points")
    return work, both, both


def _lists(rows: Array, pad: str, points: Batch, queries: Batch) -> Tensor:
    return queries.as_given(points.indices(_padded(rows, pad, points, queries)))


def _padded(rows: Array, pad: str, points: Batch, queries: Batch | None = None) -> Array:
    """A list with no entry at all takes its frame's first point, if the frame has one."""
    one_of(pad, "pad", ("first", "empty"))
    if pad == "empty":
        return rows
    where = library(rows).where
    first = where(rows[:, 0] < 0, points.first_rows(queries), rows[:, 0])
    return where(rows < 0, first[:, None], rows)


def frame_count(given: CloudTensors) -> int | torch.SymInt:
    """For a fake. A `batch` vector's count of frames is known only once it runs."""
    if given.batch is not None:
        return torch.library.get_ctx().new_dynamic_size()
    if given.offsets is not None:
        return given.offsets.shape[0] - 1
    return given.points.shape[0] if given.is_dense() else 1


@farthest_point_sample.register_fake
def _fake_sample(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, count: int, *_: object
) -> Tensor:
    frames = frame_count(CloudTensors(points, batch, offsets))
    return points.new_empty(frames, count, dtype=torch.int64)


@knn.register_fake
@ball_query.register_fake
def _fake_lists(
    points: Tensor,
    batch: Tensor | None,
    offsets: Tensor | None,
    queries: Tensor | None,
    query_batch: Tensor | None,
    query_offsets: Tensor | None,
    k: int,
    *_: object,
) -> Tensor:
    asking = points if queries is None else queries
    return asking.new_empty(*asking.shape[:-1], k, dtype=torch.int64)


@three_nn.register_fake
def _fake_three(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, queries: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    shape = (*queries.shape[:-1], BLENDED)
    return queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)


@three_nn_weights.register_fake
def _fake_weights(
    points: Tensor, batch: Tensor | None, offsets: Tensor | None, queries: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    weights, indices = _fake_three(points, batch, offsets, queries)
    return weights.long(), indices


@feature_knn.register_fake
def _fake_features(points: Tensor, queries: Tensor | None, k: int) -> Tensor:
    return _fake_lists(points, None, None, queries, None, None, k)


sort.register_fake(lambda points, *_: points.new_empty(points.shape[:-1], dtype=torch.int64))
checked_rows.register_fake(lambda indices, _: indices.new_empty(indices.shape, dtype=torch.int64))
