"""What our own index functions make of tagged tensors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from streamgrid.dataflow.operators.search import MAX_K
from streamgrid.training.conversion.forms import Form
from streamgrid.training.conversion.operations import Handler
from streamgrid.training.conversion.steps import Steps, Unconvertible
from streamgrid.training.conversion.tags import FRAMES, Distances, Indices, Tags
from streamgrid.training.network.description import BLENDED, NeighborSearch, Sampling


class Indexing:
    """Its methods take the arguments of `torch.ops.streamgrid`, less those for packed clouds."""

    def __init__(self, steps: Steps, tags: Tags) -> None:
        self._steps, self._tags = steps, tags

    def by_name(self) -> dict[str, Handler]:
        return {
            "farthest_point_sample": lambda *given: self.sample(given[0], given[3]),
            "knn": lambda *given: self.search(given[0], given[3], given[6], given[-1]),
            "ball_query": lambda *given: self.search(
                given[0], given[3], given[6], given[-1], *given[7:9]
            ),
            "three_nn": lambda *given: self.three_nn(given[0], given[3]),
            "feature_knn": self.feature_knn,
            "group": self.group,
        }

    def sample(self, points: Tensor, count: int) -> Tensor:
        level = self._level(points)
        if count > self._steps.count(level):
            raise Unconvertible(f"it asks for {count} of only {self._steps.count(level)} points")
        name = self._steps.add(Sampling("sample", level, count))
        return self._tags.made(Indices(name), name, self._tags.every(name))

    def search(
        self,
        points: Tensor,
        queries: Tensor | None,
        k: int,
        pad: str,
        radius: float | None = None,
        select: str = "nearest",
    ) -> Tensor:
        if pad != "first":
            raise Unconvertible('the hardware gives an empty slot no zeros. Use pad="first"')
        if radius is None and self._steps.level(self._frames(points)) is None:
            return self.feature_knn(points, queries, k)
        asking = self._level(points if queries is None else queries)
        kind, first = "ball" if radius else "knn", select == "first"
        return self._lists(NeighborSearch(kind, asking, self._level(points), k, radius, first))

    def feature_knn(self, points: Tensor, queries: Tensor | None, k: int) -> Tensor:
        form = self._frames(points)
        if queries is not None and self._frames(queries).key != form.key:
            raise Unconvertible("among features, the points must be their own queries")
        rows = self._steps.rows_of(form.steps)
        return self._lists(NeighborSearch("knn", rows, rows, k, among=self._steps.features(form)))

    def three_nn(self, points: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        indices = self._lists(
            NeighborSearch("knn", self._level(queries), self._level(points), BLENDED)
        )
        found = self._tags.read(indices)
        return self._tags.made(Distances(found.rows, found.rows), found.rows, found.places), indices

    def group(self, values: Tensor, indices: Tensor) -> Tensor:
        form, found = self._frames(values), self._tags.read(self._of_own_search(indices), ())
        step = self._steps.steps.get(found.rows)
        if not isinstance(found.meaning, Indices) or not isinstance(
            step, Sampling | NeighborSearch
        ):
            raise Unconvertible("its indices must be those of a sample or a search, as they are")
        frames = found.places.reshape(FRAMES, -1) // self._steps.count(found.rows)
        searched = step.of if isinstance(step, Sampling) else step.references
        if self._steps.rows_of(form.steps) != searched or (np.arange(FRAMES) != frames.T).any():
            raise Unconvertible("its values do not belong to the points that its indices are of")
        gathered = self._steps.gathered(form, found.rows)
        return self._tags.made(gathered, found.rows, found.places[..., None], np.arange(form.width))

    def _of_own_search(self, indices: Tensor) -> Tensor:
        """A slice of each list of a search, as the indices of a search that gives just that."""
        meaning, places = self._tags.uniform(indices)
        search = self._steps.search(meaning.rows) if isinstance(meaning, Indices) else None
        if search is None:
            return indices
        queries, slots = np.divmod(places, search.k)
        kept = np.unique(slots)
        if len(kept) == search.k:
            return indices
        is_start = kept[-1] < len(kept)
        sliced = replace(search, k=len(kept), slots=() if is_start else tuple(kept.tolist()))
        name = self._steps.add(sliced)
        return self._tags.made(Indices(name), name, queries * len(kept) + kept.searchsorted(slots))

    def _lists(self, search: NeighborSearch) -> Tensor:
        if search.k > MAX_K:
            raise Unconvertible(f"a list holds at most {MAX_K} neighbours")
        name = self._steps.add(search)
        return self._tags.made(
            Indices(name), name, self._tags.every(name).reshape(FRAMES, -1, search.k)
        )

    def _frames(self, values: Tensor) -> Form:
        given = self._tags.read(values, (-1,))
        in_order = np.array_equal(given.places[..., 0], self._tags.every(given.rows))
        if not in_order or self._steps.search(given.rows):
            raise Unconvertible("it needs (B, N, C) points of the input or of a sample, in order")
        return given.form

    def _level(self, points: Tensor) -> str:
        level = self._steps.level(self._frames(points))
        if level is None:
            raise Unconvertible(
                "it needs the input's first three channels as they are, or a sample of them. "
                "Centre and scale the points before the module"
            )
        return level
