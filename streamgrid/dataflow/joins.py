"""Whether the tokens that meet in a join stand for the same points."""

from __future__ import annotations

from dataclasses import dataclass

from streamgrid.dataflow.types import Order, StreamType
from streamgrid.errors import GraphError


@dataclass(frozen=True)
class InStep:
    """Two sources, by name, whose tokens meet in a join, so that the host must place them alike.

    They meet `by_row`, or else only in whole chunks.
    """

    first: str
    second: str
    by_row: bool


def check_frame_ends(first: StreamType, second: StreamType) -> None:
    """Refuses to pair a frame's tokens with a result that is valid only at the frame's end."""
    if first.at_frame_end != second.at_frame_end:
        late = first if first.at_frame_end else second
        raise GraphError(
            f"the result of {late.order.of.name!r} comes after a frame of any length has passed, "
            "so it cannot join that frame's tokens. Set chunks=N at the source."
        )


def check_join(lead: StreamType, other: StreamType) -> InStep | None:
    """Refuses unless each token of `other` belongs with the run of `lead`'s tokens that it meets.

    Where that rests on how two sources are placed, it returns them.
    """
    check_frame_ends(lead, other)
    if lead.chunks != other.chunks and any(field.unit.index for field in other.fields.values()):
        raise GraphError("a neighbour index cannot leave its chunk. Gather its fields first.")
    runs, first, second = other.tokens, lead.order, other.order
    while True:
        if runs == 1 and (lead.at_frame_end or not lead.open_frames):
            runs = 0
        first, second = first.behind(runs), second.behind(runs)
        if runs == 0 or first.of is second.of or first.of.declared or second.of.declared:
            return None
        if first.parent is None or second.parent is None or not _chosen_alike(first, second):
            break
        runs, first, second = first.groups, first.parent, second.parent
    if first.of.inputs or second.of.inputs:
        raise GraphError(
            f"it pairs the tokens of {first.of.name!r} with those of {second.of.name!r}, which "
            "stand for other points. Join first, and let one stream carry all the fields; or "
            "gather by an index; or join with a reduction over the whole chunk or frame."
        )
    by_row = any(
        runs > each.chunks or runs == each.tokens for each in (first.of.type, second.of.type)
    )
    return InStep(first.of.name, second.of.name, by_row)


def _chosen_alike(first: Order, second: Order) -> bool:
    """Whether a place in a group holds the same token in both, or numbers of the same rank."""
    alike = first.chosen_by == second.chosen_by or (first.ranks and second.ranks)
    return alike and first.groups == second.groups
