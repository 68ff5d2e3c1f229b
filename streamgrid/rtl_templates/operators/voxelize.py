"""A sort by Morton key, and an accumulator that walks the window in that order."""

from __future__ import annotations

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from streamgrid.dataflow.operators.voxelize import COUNT, MergeVoxels
from streamgrid.dataflow.types import VALID, XYZ
from streamgrid.rtl_templates.operators.sort import merged_entries, sorted_entries
from streamgrid.rtl_templates.parts.basics import (
    counter,
    delayed,
    elements,
    register,
    shape_of,
    sram,
    strobe_after,
    wire,
)
from streamgrid.rtl_templates.parts.window_merge import WindowMerge
from streamgrid.rtl_templates.site import Site, hardware


@hardware(MergeVoxels)
def merge_voxels(op: MergeVoxels, site: Site) -> Module:
    """A token is addressed in cycle 0, arrives in cycle 1, and is put away in cycle 2."""
    m = Module()
    cells, tokens = site.ports["keys"].token, site.ports["tokens"]
    axes = {axis: wire(m, cells[axis], name=axis) for axis in XYZ}
    morton = Cat(axes[axis][bit] for axis, bit in op.morton)
    entry = sorted_entries(m, op, site, morton)
    slot, rank = entry[: op.levels], entry[op.levels :]
    identity = rank
    if op.ways > 1:
        walks = op.fetches(site.period).each((op.ways * op.run, 1))
        merge = merged_entries(m, op, site, entry, walks, rewinds=True)
        slot, rank = merge.taken.slot, merge.taken.rank
        identity = Cat(rank, merge.taken.frame)
    m.d.comb += tokens.address.eq(slot)
    addressed = merge.done if op.ways > 1 else tokens.asking
    begins = site.strobe(m, op.fetches(site.period))
    same_voxel = strobe_after(m, addressed & ~begins & (identity == delayed(m, identity)))

    state = data.StructLayout({n: shape_of(op.type.fields[n]) for n in (COUNT, *tokens.fields)})
    fresh = Signal(state)
    m.d.comb += fresh[COUNT].eq(delayed(m, ~rank[-1]))
    for name in tokens.fields:
        pairs = zip(elements(fresh[name]), elements(tokens.token[name]), strict=True)
        m.d.comb += [wide.eq(number) for wide, number in pairs]
    arriving = Signal(state)
    settled = Signal(state)
    _accumulate(m, op, arriving, same_voxel, settled)

    voxel = Signal.like(site.output.token)
    key = delayed(m, rank[:-1], 2)
    m.d.comb += voxel[VALID].eq(settled[COUNT] != 0)
    for name in site.stage.fields:
        cell = Cat(key[place] for place, (axis, _) in enumerate(op.morton) if axis == name)
        m.d.comb += voxel[name].eq(cell if name in XYZ else settled[name])
    if op.ways == 1:
        m.d.comb += [arriving.eq(fresh), site.output.token.eq(register(m, voxel.as_value()))]
        m.d.comb += site.output.strobe.eq(strobe_after(m, tokens.strobe, 2))
    else:
        _hold(m, op, merge, fresh, arriving, settled)
        _release(m, op, site, merge, voxel)
    return m


def _accumulate(
    m: Module, op: MergeVoxels, arriving: data.View, same_voxel: Value, settled: data.View
) -> None:
    """Merges each voxel's tokens into its last, and empties the others, a cycle after they arrive.

    A token that takes over a sum is always a single point of the newest chunk.
    """
    total = Signal.like(arriving, reset_less=True)
    joins = wire(m, same_voxel & (total[COUNT] != 0) & (total[COUNT] != op.most), name="joins")
    stays = joins
    if op.first_by in total.shape().members:
        stays = wire(m, joins & (total[op.first_by] <= arriving[op.first_by]), name="stays")
    for name in total.shape().members:
        for held, new in zip(elements(total[name]), elements(arriving[name]), strict=True):
            merged = {
                "first": Mux(stays, held, new),
                "sum": Mux(joins, held, 0) + new,
                "min": Mux(joins & (held < new), held, new),
                "max": Mux(joins & (held > new), held, new),
            }
            m.d.sync += held.eq(merged[op.terms.get(name, "sum")])
    m.d.comb += settled.eq(total)
    with m.If(joins):
        m.d.comb += settled[COUNT].eq(0)


def _hold(
    m: Module,
    op: MergeVoxels,
    merge: WindowMerge,
    fresh: data.View,
    arriving: data.View,
    settled: data.View,
) -> None:
    """Keeps each token's state from one walk to the next, beside its key's place in the banks."""
    write, read = sram(m, op.ways * op.run, len(Value.cast(settled)))
    place = wire(m, merge.taken.bank * op.run + merge.taken.position, name="place")
    is_newest = wire(m, merge.taken.age == op.ways - 1)
    m.d.comb += [
        read.en.eq(merge.done & ~is_newest),
        read.addr.eq(place),
        arriving.eq(Mux(delayed(m, is_newest), fresh.as_value(), read.data)),
        write.en.eq(strobe_after(m, merge.done & (merge.taken.age != 0), 2)),
        write.addr.eq(delayed(m, place, 2)),
        write.data.eq(settled),
    ]


def _release(m: Module, op: MergeVoxels, site: Site, merge: WindowMerge, voxel: data.View) -> None:
    """Stores the oldest chunk's voxels as they settle, and sends them out on schedule."""
    write, read = sram(m, op.run, len(Value.cast(voxel)))
    reading = site.strobe(m, site.schedule.write.delayed(-1))
    m.d.comb += [
        write.en.eq(strobe_after(m, merge.done & (merge.taken.age == 0), 2)),
        write.addr.eq(delayed(m, merge.taken.position, 2)),
        write.data.eq(voxel),
        read.en.eq(reading),
        read.addr.eq(counter(m, reading, op.run, "released")),
        site.output.token.eq(read.data),
        site.output.strobe.eq(strobe_after(m, reading)),
    ]
