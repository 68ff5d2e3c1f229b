"""A description's steps on a batch in torch, in floats or in integers as a subclass decides."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map

from streamgrid.cloud.windows import Window
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION, closeness, share
from streamgrid.training.features import nearest_in_windows
from streamgrid.training.gathering import taken
from streamgrid.training.network.description import (
    SOURCE,
    Attributes,
    Blend,
    CodedPositions,
    Derived,
    Dropout,
    Excess,
    Gathering,
    LinearLayer,
    Maximum,
    Mean,
    NeighborSearch,
    NetworkDescription,
    Sampling,
    Values,
)
from streamgrid.training.network.formats import MEAN_FRACTION
from streamgrid.training.network.neighborhoods import Neighborhoods

# Farther than any squared distance.
_BEYOND = 2**62
_TINY = 1e-8


class Pass:
    """Has each step's `values`, and says which of their rows are `valid`, as the hardware does.

    A level's values are (rows, channels), and those of a search's neighbours (queries, k,
    channels). A layer among `pooled` gives the maximum that follows it, in place of its own values.
    """

    def __init__(
        self,
        description: NetworkDescription,
        near: Neighborhoods,
        window_of: Callable[[NeighborSearch], tuple[Window, int]],
    ) -> None:
        self.description, self.near, self._window_of = description, near, window_of
        self.values: dict[str, Tensor] = {}
        self.valid: dict[str, Tensor] = {}
        self.pooled: list[str] = []
        self._lists = dict(near.lists)
        # The coordinates of each level and of each search's neighbours, in steps of the resolution.
        self._points = {SOURCE: near.steps}
        self._paddings: dict[str, tuple[Tensor, Tensor]] = {}

    def attributes(self, step: Attributes, given: Tensor) -> Tensor:
        raise NotImplementedError

    def coordinates(self, step: CodedPositions, steps: Tensor) -> Tensor:
        """From `steps` of the resolution."""
        raise NotImplementedError

    def dense(self, step: LinearLayer, inputs: list[Tensor]) -> Tensor:
        """From inputs whose shapes broadcast. If it is `pooled`, they are (groups, k, channels)."""
        raise NotImplementedError

    def weighted(self, step: Mean | Blend, total: Tensor, fraction: int) -> Tensor:
        """From a sum whose weights had `fraction` bits."""
        raise NotImplementedError

    def dropout(self, step: Dropout, values: Tensor) -> Tensor:
        return values

    def may_pool(self, kept: Iterable[str] = ()) -> list[str]:
        """The layers that only a maximum reads, apart from those that are `kept`."""
        reads = [name for step in self.description.all(Values) for name in step.reads]
        reads += [*kept, *(search.among or "" for search in self.description.all(NeighborSearch))]
        maxima = [step.of for step in self.description.all(Maximum)]
        layers = [step.name for step in self.description.all(LinearLayer)]
        return [name for name in layers if name in maxima and reads.count(name) == 1]

    def run(self) -> tuple[Tensor, Tensor]:
        """The logits, which are zero where the hardware gives none, and where it does."""
        for step in self.description.steps.values():
            if isinstance(step, Sampling):
                self._points[step.name] = self._points[step.of][self._lists[step.name]]
            elif not isinstance(step, NeighborSearch):
                self.values[step.name], self.valid[step.name] = self._computed(step)
            elif step.among is not None:
                given = self.values[step.among].detach(), self.valid[step.among]
                slots, (window, chunk) = self.near.slots[step.queries], self._window_of(step)
                slots = slots.unflatten(1, (-1, chunk))
                found = nearest_in_windows(*given, slots, window, step.depth)
                self._lists[step.name] = kept_slots(found, step)
        answered = self.valid[self.description.logits]
        return self.values[self.description.logits] * answered[:, None], answered

    def spread(self, values: Tensor, rows: str, onto: str) -> Tensor:
        """`values` for `rows`, in a shape that broadcasts to the more numerous rows `onto`."""
        if rows == onto:
            return values
        if search := self.description.search(onto):
            return self.spread(values, rows, search.queries)[:, None]
        return taken(values, self.near.frames[onto])

    def _computed(self, step: Values) -> tuple[Tensor, Tensor]:
        if isinstance(step, Attributes):
            return self.attributes(step, self.near.points[:, 3:]), self.near.frames[SOURCE] >= 0
        if isinstance(step, CodedPositions):
            return self._coordinates(step)
        if isinstance(step, LinearLayer):
            return self._dense(step)
        assert isinstance(step, Derived)
        values, valid = self.values[step.of], self.valid[step.of]
        if isinstance(step, Dropout):
            return self.dropout(step, values), valid
        if isinstance(step, Excess):
            return (values - self.values[step.over]).relu(), valid & self.valid[step.over]
        if isinstance(step, Gathering):
            rows, filled = self._padded(step.rows)
            return taken(values, rows), valid[rows] & filled
        if isinstance(step, Blend):
            return self._blend(step, values, valid)
        if step.of in self.pooled:
            return values, valid
        (values,), valid = self._groups([values], valid, self.description.values(step.of).rows)
        if not isinstance(step, Mean):
            return _greatest(_without_gaps(values, valid)), valid.any(1)
        shares = 2**MEAN_FRACTION // valid.sum(1, keepdim=True).clamp(min=1)
        total = (values * valid[..., None]).sum(1) * shares
        return self.weighted(step, total, MEAN_FRACTION), valid.any(1)

    def _padded(self, name: str) -> tuple[Tensor, Tensor]:
        """The rows that a sample or a search lists. An empty slot repeats its list's first."""
        if name not in self._paddings:
            rows = self._lists[name]
            rows = torch.where(rows < 0, rows[:, :1], rows) if rows.ndim == 2 else rows
            self._paddings[name] = rows.clamp(min=0), rows >= 0
        return self._paddings[name]

    def _coordinates(self, step: CodedPositions) -> tuple[Tensor, Tensor]:
        search = self.description.search(step.rows)
        if search is None:
            return self.coordinates(step, self._points[step.rows]), self.near.frames[step.rows] >= 0
        rows, filled = self._padded(step.rows)
        if step.rows not in self._points:
            self._points[step.rows] = taken(self._points[search.references], rows)
        steps = self._points[step.rows]
        steps = steps - self._points[search.queries][:, None] if step.relative else steps
        return self.coordinates(step, steps), filled

    def _dense(self, step: LinearLayer) -> tuple[Tensor, Tensor]:
        sources = [(name, self.description.values(name).rows) for name in step.inputs]
        inputs = [self.spread(self.values[name], rows, step.rows) for name, rows in sources]
        valid, *others = [self.spread(self.valid[name], rows, step.rows) for name, rows in sources]
        for each in others:
            valid = valid & each
        if step.name not in self.pooled:
            return self.dense(step, inputs), valid
        inputs, valid = self._groups(inputs, valid, step.rows)
        return self.dense(step, [_without_gaps(side_by_side(inputs), valid)]), valid.any(1)

    def _groups(
        self, values: list[Tensor], valid: Tensor, rows: str
    ) -> tuple[list[Tensor], Tensor]:
        """As (groups, k, channels). A search's neighbours already are; a level's go by frame."""
        if self.description.search(rows):
            return values, valid
        slots = self.near.slots[rows]
        places = slots.clamp(min=0)
        return [taken(each, places) for each in values], valid[places] & (slots >= 0)

    def _blend(self, step: Blend, values: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        lists = self._lists[step.search]
        rows = lists.clamp(min=0)
        filled = valid[rows] & (lists >= 0)
        weights = _weights(self._lists[step.name] * filled, filled)
        total = (taken(values, rows) * weights[..., None]).sum(1)
        return self.weighted(step, total, WEIGHT_FRACTION), filled.any(1)


def side_by_side(inputs: list[Tensor]) -> Tensor:
    """Joins the channels of tensors whose other sizes broadcast."""
    if len(inputs) == 1:
        return inputs[0]
    shape = torch.broadcast_tensors(*(each[..., 0] for each in inputs))[0].shape
    return torch.cat([each.expand(*shape, each.shape[-1]) for each in inputs], -1)


def kept_slots(lists: Tensor, search: NeighborSearch) -> Tensor:
    """The places of `lists` that `search` keeps. An empty one repeats its list's first entry."""
    if not search.slots:
        return lists
    return torch.where(lists < 0, lists[..., :1], lists)[..., list(search.slots)]


def on_device(near: Neighborhoods, device: torch.device | str) -> Neighborhoods:
    return tree_map(lambda part: torch.as_tensor(part, device=device), near)


def _weights(distances: Tensor, filled: Tensor) -> Tensor:
    """Shares of 1 / distance, in `WEIGHT_FRACTION` bits. From integers they are the hardware's."""
    if distances.is_floating_point():
        return functional.normalize(filled / (distances + _TINY), 1) * 2**WEIGHT_FRACTION
    nearest = distances.masked_fill(~filled, _BEYOND).amin(1, keepdim=True) * filled
    parts = closeness(distances, nearest, WEIGHT_FRACTION) * filled
    return share(parts, parts.sum(1, keepdim=True).clamp(min=1), WEIGHT_FRACTION)


def _without_gaps(groups: Tensor, valid: Tensor) -> Tensor:
    """Repeats a valid member of each group in place of the others, which changes no maximum."""
    if not torch.compiler.is_compiling() and valid.all():
        return groups
    first = valid.int().argmax(1)[:, None, None].expand(-1, 1, groups.shape[2])
    return torch.where(valid[..., None], groups, groups.gather(1, first))


def _greatest(groups: Tensor) -> Tensor:
    if not groups.requires_grad:
        return groups.amax(1)
    # As an image with its channels last, both passes are several times faster than amax's.
    image = groups.contiguous()[None].permute(0, 3, 1, 2)
    return functional.max_pool2d(image, (1, groups.shape[1]))[0, :, :, 0].T
