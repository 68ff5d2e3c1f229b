"""The `kdtree` engine: the window's trees in banks, and groups that take turns at them."""

from __future__ import annotations

from dataclasses import dataclass

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from streamgrid.dataflow.operators.kdtree import RESULT_LATENCY, SETTLE, STEP_CYCLES, WalkTrees
from streamgrid.dataflow.search import key_bits
from streamgrid.dataflow.types import SLOT, VALID
from streamgrid.rtl_templates.parts.basics import (
    counter,
    delayed,
    register,
    shape_of,
    sram,
    strobe_after,
    token_layout,
    wire,
)
from streamgrid.rtl_templates.parts.choice import first_of, maybe
from streamgrid.rtl_templates.parts.tree_walker import TreeWalker, WalkerShape
from streamgrid.rtl_templates.site import Site, hardware


@dataclass(frozen=True)
class _Trees:
    """A write to every copy of the banks, and each tree's first row and number of points."""

    writing: Value
    bank: Value
    row: Value
    node: data.View
    first_rows: list[Value]
    points: list[Value]


@dataclass(frozen=True)
class _Turns:
    """Says which walker and context take or give a query, while `strobe` is set."""

    strobe: Value
    unit: Value
    context: Value
    replica: Value

    @classmethod
    def of(cls, m: Module, op: WalkTrees, strobe: Value) -> _Turns:
        unit = counter(m, strobe, op.group, "unit")
        group_ends = strobe & (unit == op.group - 1)
        context = counter(m, group_ends, op.contexts, "context")
        replica = counter(m, group_ends & (context == op.contexts - 1), op.replicas, "replica")
        return cls(strobe, unit, context, replica)

    def is_at(self, replica: int, unit: int) -> Value:
        return self.strobe & (self.replica == replica) & (self.unit == unit)


@hardware(WalkTrees)
def walk_trees(op: WalkTrees, site: Site) -> Module:
    if op.elision is None:
        setting = "deadline" if op.search.deadline is None else "elision"
        raise op.refuse(
            f"with {setting}=none a kd-tree search takes a time that depends on the data, and "
            f"static hardware cannot wait. Use --backend cycle, or set {setting} to a number."
        )
    m = Module()
    trees, queries = _load_trees(m, op, site), site.ports["queries"]
    shape = WalkerShape(
        query=token_layout(queries.fields),
        node=trees.node.shape(),
        k=op.search.k,
        bits=op.search.coordinate_bits,
        key_bits=key_bits(op.type, site.stage.live),
        height=op.height,
        contexts=op.contexts,
        elision=op.elision,
        first_indices=tuple(each * op.search.references.type.chunk for each in op.visiting_order),
    )
    radius2 = site.ports["radius2"].token["value"] if "radius2" in site.ports else -1
    loads = _Turns.of(m, op, queries.strobe)
    unloads = _Turns.of(m, op, site.strobe(m, site.schedule.write.delayed(-RESULT_LATENCY)))
    replicas = [
        [site.shared(m, "tree_walker", lambda: TreeWalker(shape)) for _ in range(op.group)]
        for _ in range(op.replicas)
    ]
    for first in range(0, op.replicas, op.sharing):
        _serve(m, op, trees, replicas[first : first + op.sharing])
    results = []
    for replica, units in enumerate(replicas):
        _pace(m, op, site, replica, units)
        for i, unit in enumerate(units):
            m.d.comb += [unit.load.eq(loads.is_at(replica, i)), unit.loaded.eq(loads.context)]
            m.d.comb += unit.unload.eq(unloads.is_at(replica, i))
            m.d.comb += [unit.unloaded.eq(unloads.context), unit.query.eq(queries.token)]
            m.d.comb += [unit.points.eq(Cat(trees.points)), unit.radius2.eq(radius2)]
        answers = [wire(m, Cat(unit.keys, unit.answered)) for unit in units]
        results.append(_picked(m, answers, unloads, unloads.unit, 1))
    _write(m, op, site, shape, _picked(m, results, unloads, unloads.replica, 2))
    m.d.comb += site.output.strobe.eq(strobe_after(m, unloads.strobe, RESULT_LATENCY))
    return m


def _load_trees(m: Module, op: WalkTrees, site: Site) -> _Trees:
    """Each new tree takes the rows of the oldest, and becomes the window's last member."""
    port, window = site.ports["trees"], op.search.window
    size, rows = 2**op.height, range(max(window.span * op.rows, 2))
    first_rows = [Signal(rows, init=i * op.rows, name="first_row") for i in range(window.span)]
    points = [Signal(range(size + 1), name="points") for _ in range(window.span)]
    asked = counter(m, port.asking, size, "place")
    place, writing = delayed(m, asked), port.strobe & port.token[VALID]
    with m.If(port.asking & (asked == 0)):
        m.d.sync += Cat(first_rows).eq(Cat(*first_rows[1:], first_rows[0]))
        m.d.sync += Cat(points).eq(Cat(*points[1:]))
    with m.Elif(writing):
        m.d.sync += points[-1].eq(points[-1] + 1)

    node = Signal(data.StructLayout({name: shape_of(f) for name, f in port.fields.items()}))
    m.d.comb += [node[name].eq(port.token[name]) for name in port.fields]
    members = site.window_members(m, window, op.firings(site.period))
    return _Trees(
        strobe_after(m, writing),
        register(m, op.bank_of(place), name="bank"),
        register(m, first_rows[-1] + _row_of(op, place), rows, "row"),
        delayed(m, node),
        [first_rows[member] for member in op.visiting_order],
        [register(m, Mux(members[i], points[i], 0), range(size + 1)) for i in op.visiting_order],
    )


def _row_of(op: WalkTrees, place: Value) -> Value:
    return place >> (op.banks.bit_length() - 1)


def _pace(
    m: Module, op: WalkTrees, site: Site, replica: int, units: list[wiring.PureInterface]
) -> None:
    """Once a job's queries are in, each context clears, and then takes its steps."""
    jobs = op.firings(site.period).each((op.rounds, op.job_cycles))
    walks = jobs.delayed((replica + 1) * op.job_queries + SETTLE + op.wait_for_turn(replica))
    clearing = site.strobe(m, walks.each((op.contexts, 1)))
    stepping = site.strobe(m, walks.each((op.steps + 1, STEP_CYCLES), (op.contexts, 1)))
    context = counter(m, stepping, op.contexts, "context")
    for unit in units:
        m.d.comb += [unit.stepping.eq(stepping), unit.clearing.eq(clearing)]
        m.d.comb += unit.context.eq(context)


def _serve(
    m: Module, op: WalkTrees, trees: _Trees, replicas: list[list[wiring.PureInterface]]
) -> None:
    """Builds one copy of the banks, which takes a cycle each to arbitrate, read and answer.

    No two of `replicas` ask in one cycle, so their walkers share the ports of the crossbar.
    """
    ports = list(zip(*replicas, strict=True))
    asking, banks, rows = [], [], []
    for *others, last in ports:
        place, turn = last.place, last.turn
        for unit in others:
            place, turn = Mux(unit.asking, unit.place, place), Mux(unit.asking, unit.turn, turn)
        place, first_row = wire(m, place, name="place"), Array(trees.first_rows)[wire(m, turn)]
        asking.append(wire(m, Cat(unit.asking for unit in (*others, last)).any(), name="asking"))
        banks.append(wire(m, op.bank_of(place), range(max(op.banks, 2)), "bank"))
        rows.append(wire(m, first_row + _row_of(op, place), trees.row.shape(), "row"))
    granted, words = [], []
    for bank in range(op.banks):
        requests = [
            maybe(m, asks & (wanted == bank), row)
            for asks, wanted, row in zip(asking, banks, rows, strict=True)
        ]
        winner = delayed(m, first_of(m, requests))
        write, read = sram(m, op.search.window.span * op.rows, len(Value.cast(trees.node)))
        m.d.comb += [write.en.eq(trees.writing & (trees.bank == bank)), write.addr.eq(trees.row)]
        m.d.comb += [write.data.eq(trees.node), read.en.eq(winner.exists)]
        m.d.comb += read.addr.eq(winner.value)
        granted.append(winner.value)
        words.append(read.data)
    for units, bank, row in zip(ports, banks, rows, strict=True):
        asked = delayed(m, bank)
        has_won = wire(m, Array(granted)[asked] == delayed(m, row), name="has_won")
        node = wire(m, Array(words)[delayed(m, asked)], name="node")
        for unit in units:
            m.d.comb += unit.served.eq(strobe_after(m, strobe_after(m, unit.asking) & has_won))
            m.d.comb += unit.node.eq(node)


def _picked(m: Module, values: list[Value], unloads: _Turns, which: Value, age: int) -> Value:
    """Registers one of `values`, which arrive `age` cycles after an unload."""
    result = Signal.like(values[0], name="picked", reset_less=True)
    which = delayed(m, which, age)
    with m.If(strobe_after(m, unloads.strobe, age)):
        m.d.sync += result.eq(Array(values)[which])
    return result


def _write(m: Module, op: WalkTrees, site: Site, shape: WalkerShape, result: Value) -> None:
    distance_bits = op.type.fields["distance2"].width
    key = data.StructLayout({"index": shape.key_bits - distance_bits, "distance2": distance_bits})
    answer = data.StructLayout({"keys": data.ArrayLayout(key, shape.k), "query": shape.query})
    keys, query, token = answer(result)["keys"], answer(result)["query"], site.output.token
    for name in (VALID, *site.stage.fields):
        if name in (VALID, SLOT):
            m.d.comb += token[name].eq(query[name])
        else:
            m.d.comb += [token[name][i].eq(keys[i][name]) for i in range(shape.k)]
