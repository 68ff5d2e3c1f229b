"""Readers whose cycles never meet take turns at one copy of their writer's tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from streamgrid.dataflow.schedule.buffers import FEW_WORDS, Buffer, Edge
from streamgrid.dataflow.types import VALID

# Every read of a period is compared with the others, which beyond this takes too long.
_MOST_READS = 2**21


def shared(buffers: Sequence[Buffer], starts: Mapping[str, int]) -> list[Buffer]:
    """`buffers`, with those joined that can be at these start cycles, the deepest first."""
    depths = {b: b.depth(starts) for b in buffers if _may_share(b)}
    deep = sorted((b for b in depths if depths[b] > FEW_WORDS), key=lambda b: -depths[b])
    for host, guest in permutations(deep, 2):
        if host.writer == guest.writer and depths[host] >= depths[guest]:
            banks = _banks(host.edges + guest.edges, starts)
            if banks and depths[host] % banks == 0:
                return shared(joined(buffers, host, guest, banks), starts)
    return list(buffers)


def joined(buffers: Sequence[Buffer], host: Buffer, guest: Buffer, banks: int) -> list[Buffer]:
    """`buffers`, in which `host` keeps the fields that both have, for the readers of both."""
    common = {name: field for name, field in host.fields.items() if name in guest.fields}

    def rest(buffer: Buffer) -> list[Buffer]:
        fields = {name: field for name, field in buffer.fields.items() if name not in common}
        name = f"{buffer.name}.{next(iter(fields), '')}"
        return [replace(buffer, name=name, fields=fields)] if fields else []

    both = replace(host, fields=common, edges=host.edges + guest.edges, banks=banks)
    changed = {host: [both, *rest(host)], guest: rest(guest)}
    return [each for buffer in buffers for each in changed.get(buffer, [buffer])]


def _may_share(buffer: Buffer) -> bool:
    """A declared stream has no valid bit, and keeps the buffers that its rates give."""
    edge = buffer.edges[0]
    is_narrow = edge.write.lanes == edge.read.accesses.lanes == 1
    return is_narrow and VALID in buffer.fields and (len(buffer.edges) == 1 or buffer.banks > 0)


def _banks(edges: Sequence[Edge], starts: Mapping[str, int]) -> int | None:
    """1 if no two `edges` read in one cycle, or 2 if then one cell is even and the other odd."""
    period, reads = edges[0].write.period, sum(edge.read.accesses.tokens for edge in edges)
    if reads > min(2 * period, _MOST_READS):
        return None
    numbers = [np.arange(edge.read.accesses.tokens) for edge in edges]
    cycles = np.concatenate(
        [e.read.accesses.at(n) + starts[e.reader] for e, n in zip(edges, numbers, strict=True)]
    )
    for banks in (1, 2) if all(map(_alternates, edges)) else (1,):
        # On millions of reads, a sort is many times faster than np.unique's hashing.
        if np.diff(np.sort(cycles % period * banks + np.concatenate(numbers) % banks)).all():
            return banks
    return None


def _alternates(edge: Edge) -> bool:
    """Whether it reads an even cell and an odd one in turn."""
    random = edge.read.random
    in_turn = random is None or (random.alternates and random.block % 2 == 0)
    return in_turn and edge.read.accesses.tokens % 2 == 0
