"""The nearest neighbours among features of any width, in torch."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from streamgrid.cloud.windows import Window


def distances_between(queries: Tensor, references: Tensor) -> Tensor:
    """(..., Q, R) squared distances, each less the square of its query's own length."""
    lengths = references.square().sum(-1)[..., None, :]
    return (queries @ references.transpose(-1, -2)).mul_(-2).add_(lengths)


def nearest_in_windows(
    features: Tensor, valid: Tensor, slots: Tensor, window: Window, k: int
) -> Tensor:
    """For each row of `features`, the `k` nearest `valid` rows in its window, and then -1.

    `slots` is (frames, chunks, chunk), and has the row in each. Among integers the result is the
    hardware's, in which a tie goes to the earlier slot.
    """
    padded = functional.pad(slots, (0, 0, window.before, window.after), value=-1)
    members = torch.as_tensor(window.members(slots.shape[1]), device=slots.device)
    seen = padded.unfold(1, window.span, 1).transpose(2, 3)
    seen = seen.masked_fill(~members[..., None] | ~valid[seen], -1).flatten(2)
    seen = functional.pad(seen, (0, max(k - seen.shape[2], 0)), value=-1)
    # float64 holds a distance between bytes exactly, and its slot below it.
    values = features if features.is_floating_point() else features.double()
    scores = distances_between(values[slots], values[seen])
    if not features.is_floating_point():
        scores = scores * seen.shape[2] + torch.arange(seen.shape[2], device=slots.device)
    order = scores.masked_fill_(seen[:, :, None] < 0, torch.inf).topk(k, largest=False).indices
    found = seen[:, :, None].expand(scores.shape).gather(3, order)
    lists = found.new_full((len(features), k), -1)
    lists[slots[slots >= 0]] = found[slots >= 0]
    return lists.masked_fill(~valid[:, None], -1)
