"""A search engine with a kernel, timing and activity, and no RTL: every query scans its window.

cd examples/extending
streamgrid run knn --set engine=own_engine:Scan --backend cycle -o out
"""

import numpy as np

import streamgrid as sg
from streamgrid import extend
from streamgrid.extend import Read, Schedule, Timing


class Scan(extend.Operator):
    """`units` queries at a time watch the window go by, one point a cycle."""

    def __init__(self, search: extend.Search):
        points = {"queries": search.queries, "references": search.references}
        super().__init__(search.name, **{name: s["x", "y", "z"] for name, s in points.items()})
        if search.queries.type.shuffled or search.references.type.shuffled:
            raise self.refuse("this engine takes points in the order of their source.")
        self.search, self.type = search, search.result_type(search.queries.type)
        self.scanned = search.window.span * search.references.type.chunk
        if search.units not in self._units():
            raise self.refuse(f"units must be one of {self._units()}.")
        self.fold(search.units)

    def _units(self):
        return [n for n in range(1, self.scanned + 1) if self.type.chunk % n == 0]

    def foldings(self):
        return self._units() if self.search.units_free else []

    def fold(self, folding):
        self.units, self.scans = folding, self.type.chunk // folding

    def busy_cycles(self):
        return self.type.chunks * self.scans * self.scanned

    def schedule(self, period, arriving):
        chunks, window = Timing.even(period, self.type.chunks), self.search.window
        queries = chunks.each((self.scans, self.scanned), (self.units, 1))
        scans, block = ((self.scans * self.scanned, 1),), self.search.references.type.chunk
        references = Read.window("references", chunks, scans, block, window.before, window.after)
        reads = {"queries": Read.in_order("queries", queries), "references": references}
        return Schedule(reads, queries.delayed(self.scanned + 4))

    def activity(self, live):
        distances, bits = self.type.tokens * self.scanned, self.search.coordinate_bits
        return {"distance_evaluations": distances, "multiply_bit_pairs": distances * 3 * bits**2}

    def resources(self, live):
        return {"distance_units": self.units}


@extend.kernel(Scan)
def scan_kernel(op, inputs, live):
    queries, references, window = inputs["queries"], inputs["references"], op.search.window
    block, k = op.search.references.type.chunk, op.search.k
    lists = {n: np.full((len(queries), k), op.type.fields[n].high) for n in ("distance2", "index")}
    for chunk, members in enumerate(op.type.window_members(window, len(queries))):
        first = (chunk - window.before) * block
        places = np.flatnonzero(members.repeat(block))
        places = places[references.valid[first + places]]
        rows = slice(chunk * op.type.chunk, (chunk + 1) * op.type.chunk)
        far = sum((queries[a][rows, None] - references[a][first + places]) ** 2 for a in "xyz")
        nearest = np.argsort(far, axis=1, kind="stable")[:, :k]
        lists["distance2"][rows, : len(places)] = np.take_along_axis(far, nearest, axis=1)
        lists["index"][rows, : len(places)] = places[nearest]
    return extend.Tokens(queries.valid, lists)


if __name__ == "__main__":
    cloud = np.random.default_rng(0).normal(size=(2000, 3))
    settings = {"engine": "__main__:Scan", "chunk": 256, "k": 4}
    target = sg.Target(cycles_per_point=24)
    report = sg.run("knn", cloud, settings=settings, target=target, backend="cycle").report
    print(f"{report['activity']['distance_units']} distance units give {report['quality']}")
