"""What each operator says, in plain Python on lists. It imports nothing from StreamGrid.

A token is a `Point`, or None in an empty slot. A stream also knows which input rows its slots stand
for, so a join that pairs tokens of different rows fails, whatever values it would give.
"""

import math
from collections import namedtuple
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

Point = namedtuple("Point", "x y z v")
LIMIT = 999
VOXEL = 2


class OpenTie(Exception):
    """A tie goes to the token that streams first, and a search has changed that order."""


@dataclass(frozen=True)
class Slots:
    """A frame of a stream. `rows(start, stop)` are the input rows that those slots stand for."""

    tokens: list
    chunk: int
    rows: object
    per_row: bool = False
    shuffled: bool = False
    # After a gather: the length of a list, and the queries.
    lists: tuple = (None, None)

    def runs(self, over):
        size = {"chunk": self.chunk, "frame": len(self.tokens)}.get(over, over)
        assert len(self.tokens) % size == 0
        return [range(start, start + size) for start in range(0, len(self.tokens), size)]

    def valid(self, places):
        return [place for place in places if self.tokens[place]]


def source(points, rows, chunk):
    tokens = [None if row is None else points[row] for row in rows]
    return Slots(tokens, chunk, lambda a, b: set(rows[a:b]) - {None}, per_row=True)


def made_from(given, takes, made):
    """`made` has a list for each run of `takes`: its tokens, each with the places behind it."""
    gives, slots = len(made[0]), [slot for run in made for slot in run]

    def rows(start, stop):
        if start % gives == stop % gives == 0:
            return given.rows(start // gives * takes, stop // gives * takes)
        behind = (place for _, places in slots[start:stop] for place in places)
        return set().union(*(given.rows(place, place + 1) for place in behind))

    return Slots([token for token, _ in slots], max(given.chunk // takes, 1) * gives, rows)


def picked(given, over, count, pick):
    """`pick` gives the places that it keeps of each run."""
    runs = given.runs(over)
    kept = [[(given.tokens[place], [place]) for place in pick(run)][:count] for run in runs]
    return made_from(given, len(runs[0]), [k + [(None, [])] * (count - len(k)) for k in kept])


def partners(lead, other):
    """For each slot of `lead`, the token of `other` that speaks for its rows."""
    hold, rest = divmod(len(lead.tokens), len(other.tokens))
    assert not rest, "streams of unrelated lengths were joined"
    for place in lead.valid(range(len(lead.tokens))):
        theirs = other.rows(place // hold, place // hold + 1)
        assert lead.rows(place, place + 1) <= theirs, "tokens of different points were joined"
    return [other.tokens[place // hold] for place in range(len(lead.tokens))]


def with_values(given, values):
    """A value of None clears its token."""
    tokens = [
        None if token is None or v is None else token._replace(v=min(max(v, -LIMIT), LIMIT))
        for token, v in zip(given.tokens, values, strict=True)
    ]
    return replace(given, tokens=tokens)


def join(lead, other, function):
    pairs = zip(lead.tokens, partners(lead, other), strict=True)
    joined = with_values(lead, [function(a.v, b.v) if a and b else None for a, b in pairs])
    return replace(joined, shuffled=lead.shuffled or other.shuffled)


def join_by_row(lead, points, function):
    """With the point of the same row in another cloud."""

    def value(place):
        (row,) = lead.rows(place, place + 1)
        return points[row] and function(lead.tokens[place].v, points[row].v)

    return with_values(lead, [token and value(i) for i, token in enumerate(lead.tokens)])


def reduce(given, how, over):
    """The least of each coordinate, and `how` of the values."""
    combine = {"sum": sum, "min": min, "max": max, "mean": lambda v: sum(v) // len(v)}[how]

    def token(run):
        columns = list(zip(*(given.tokens[place] for place in given.valid(run)), strict=True))
        return Point(*map(min, columns[:3]), combine(columns[3])) if columns else None

    runs = given.runs(over)
    reduced = made_from(given, len(runs[0]), [[(token(run), run)] for run in runs])
    reduced = with_values(reduced, [token and token.v for token in reduced.tokens])
    k, queries = given.lists
    if len(runs[0]) == k:
        return replace(reduced, per_row=queries.per_row, lists=queries.lists)
    return reduced


def scan(given, over, function, initial):
    values = [None] * len(given.tokens)
    for run in given.runs(over):
        state = initial
        for place in given.valid(run):
            values[place] = state = function(state, given.tokens[place].v)
    return replace(with_values(given, values), shuffled=False)


def reduce_by(given, keys, count, how, over):
    """As `reduce`, for each value of the keys modulo `count`. An entry speaks for its whole run."""
    combine = {"sum": sum, "min": min, "max": max, "count": len}[how]
    key = [token and token.v % count for token in partners(given, keys)]

    def entry(run, wanted):
        members = [given.tokens[place] for place in given.valid(run) if key[place] == wanted]
        columns = list(zip(*members, strict=True))
        return Point(*map(min, columns[:3]), combine(columns[3])) if members else None

    runs = given.runs(over)
    made = [[(entry(run, wanted), run) for wanted in range(count)] for run in runs]
    table = made_from(given, len(runs[0]), made)
    return with_values(table, [token and token.v for token in table.tokens])


def look_up(given, table, count):
    runs = [table.tokens[start : start + count] for start in range(0, len(table.tokens), count)]
    whole = Slots(runs, 1, lambda a, b: table.rows(a * count, b * count))
    pairs = zip(given.tokens, partners(given, whole), strict=True)
    entries = [token and run[token.v % count] for token, run in pairs]
    return with_values(given, [entry and entry.v for entry in entries])


def top_k(given, keys, k, over, largest):
    key = [token and (-token.v if largest else token.v) for token in partners(given, keys)]

    def best(run):
        places = sorted((p for p in given.valid(run) if key[p] is not None), key=key.__getitem__)
        leading = [key[place] for place in places[: k + 1]]
        if (given.shuffled or keys.shuffled) and len(set(leading)) < len(leading):
            raise OpenTie
        return places

    return picked(given, over, k, best)


def sort(given, keys, across_chunks):
    """A token without a key goes last in its chunk, and holds up no later chunk."""
    key = [token.v if token else math.inf for token in partners(given, keys)]

    def merged(run):
        chunks = [sorted(c, key=key.__getitem__) for c in given.runs("chunk") if c[0] in run]
        while chunks := [chunk for chunk in chunks if chunk]:
            least = min(chunks, key=lambda chunk: key[chunk[0]])
            yield (chunks[0] if key[chunks[0][0]] == math.inf else least).pop(0)

    size = len(given.tokens) if across_chunks else given.chunk
    return replace(picked(given, size, size, merged), chunk=given.chunk)


def distance2(a, b):
    return sum((Fraction(p) - Fraction(q)) ** 2 for p, q in zip(a[:3], b[:3], strict=True))


def sample(given, count):
    def farthest(run):
        left, picks = given.valid(run), []

        def gap(place):
            gaps = (distance2(given.tokens[place], given.tokens[pick]) for pick in picks)
            return min(gaps, default=0)

        while left:
            picks.append(max(left, key=gap))
            left.remove(picks[-1])
        return picks

    return picked(given, "chunk", count, farthest)


def voxelize(given, origin):
    """Each chunk in Morton order from `origin`; a voxel takes the place of its last point."""

    def cell(place):
        return tuple(int(p // VOXEL) for p in given.tokens[place][:3])

    def morton(place):
        steps = [c - int(o // VOXEL) for c, o in zip(cell(place), origin, strict=True)]
        return sum((steps[a] >> bit & 1) << 3 * bit + a for a in range(3) for bit in range(8))

    def voxels(run):
        slots, order = [(None, [])] * len(run), sorted(given.valid(run), key=morton)
        for last in {cell(place): i for i, place in enumerate(order)}.values():
            members = [place for place in order if cell(place) == cell(order[last])]
            centre = ((c + 0.5) * VOXEL for c in cell(order[last]))
            slots[last] = (Point(*centre, sum(given.tokens[m].v for m in members)), members)
        return slots

    merged = made_from(given, given.chunk, [voxels(run) for run in given.runs("chunk")])
    return with_values(merged, [token and token.v for token in merged.tokens])


def stencil(given, apart, function):
    """`function` of the values `apart` slots before and after, with 0 for a missing one."""
    padded = [0] * apart + [token.v if token else 0 for token in given.tokens] + [0] * apart
    return with_values(given, map(function, padded, padded[2 * apart :]))


def nearest(queries, references, k, window):
    """For each query, up to `k` of (squared distance, place) from the chunks around its own."""
    chunks = references.runs("chunk")
    assert len(chunks) == len(queries.runs("chunk")), "a frame's result searched one chunk"

    def search(place, query):
        own = place // queries.chunk
        seen = (p for c in chunks[max(own - window // 2, 0) : own + window // 2 + 1] for p in c)
        found = ((distance2(query, references.tokens[p]), p) for p in references.valid(seen))
        return sorted(found)[:k]

    return [search(place, query) if query else [] for place, query in enumerate(queries.tokens)]


def gather(queries, references, values, k, window):
    fetched = partners(references, values)
    made = [
        [(fetched[p], [place]) for _, p in found] + [(None, [place])] * (k - len(found))
        for place, found in enumerate(nearest(queries, references, k, window))
    ]
    return replace(made_from(queries, 1, made), lists=(k, queries))


def interpolate(queries, references, values, k, window, fraction):
    def blended(fetched, found):
        found = [(d, fetched[place].v) for d, place in found if fetched[place]]
        parts = [2**fraction * found[0][0] // d if d else 2**fraction for d, _ in found]
        weights = [2**fraction * part // sum(parts) for part in parts]
        total = sum(weight * v for weight, (_, v) in zip(weights, found, strict=True))
        return (2 * total + 2**fraction) // 2 ** (fraction + 1) if found else None

    lists = nearest(queries, references, k, window)
    return with_values(queries, map(partial(blended, partners(references, values)), lists))
