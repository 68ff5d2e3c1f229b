"""Sorted lists for `LANES` queries at once, updated with vector instructions.

Numba unrolls a loop this short before it would vectorise it, so the vectors are written out.

`lists` is k x LANES, ascending along k, of keys `distance2 << shift | index`. In uint32 lists,
which are twice as fast as uint64 ones, a distance saturates. `queries` is 3 x LANES of int32.

`offer` inserts a point at once. It is several times faster to `hold` a `BATCH` of them and `merge`
that with a sorting network, which has no branch to mispredict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

LANES = 16
BATCH = 16
# A network works on columns of this many bits, so that its rows stay in registers.
_REGISTER_BITS = 256
_COORDINATES = ir.VectorType(ir.IntType(32), LANES)
# Three squares of this fit in 32 bits.
_LARGEST_NARROW_GAP = 2**15 - 1
EXACT_IN_NARROW = _LARGEST_NARROW_GAP**2
_Values = Sequence[ir.Value]
_Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]


class _Lists:
    """Writes the instructions that the intrinsics share."""

    def __init__(
        self, context: BaseContext, builder: IRBuilder, signature: Signature, args: _Values
    ) -> None:
        self.builder = builder
        self.table, self.queries = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1)
        )
        self.keys = ir.VectorType(ir.IntType(signature.args[0].dtype.bitwidth), LANES)
        self.shift = self.splat(args[2], self.keys)
        self.k = builder.extract_value(self.table.shape, 0)

    def row(self, array: cgutils.Structure, vector: ir.VectorType, number: ir.Value) -> ir.Value:
        return self.builder.gep(self.builder.bitcast(array.data, vector.as_pointer()), [number])

    def splat(self, value: ir.Value, vector: ir.VectorType) -> ir.Value:
        value = self.builder.trunc(value, vector.element)
        first = self.builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.Constant(_COORDINATES, None))

    def least(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.icmp_unsigned("<", a, b), a, b)

    def greatest(self, a: ir.Value, b: ir.Value, compare: str = "icmp_unsigned") -> ir.Value:
        return self.builder.select(getattr(self.builder, compare)(">", a, b), a, b)

    def keys_to_box(self, low: _Values, high: _Values) -> ir.Value:
        """Each query's key, with index 0, for the nearest place in a box."""
        builder, total = self.builder, ir.Constant(self.keys, None)
        for axis in range(3):
            own = builder.load(self.row(self.queries, _COORDINATES, self.k.type(axis)), align=4)
            below = builder.sub(self.splat(low[axis], _COORDINATES), own)
            above = builder.sub(own, self.splat(high[axis], _COORDINATES))
            if low is high:
                above = builder.neg(below)
            gap = self.greatest(below, above, "icmp_signed")
            if low is not high:
                gap = self.greatest(gap, ir.Constant(_COORDINATES, None), "icmp_signed")
            if self.keys == _COORDINATES:
                gap = self.least(gap, ir.Constant(_COORDINATES, _LARGEST_NARROW_GAP))
            else:
                gap = builder.zext(gap, self.keys)
            total = builder.add(total, builder.mul(gap, gap))
        largest = builder.lshr(ir.Constant(self.keys, -1), self.shift)
        return builder.shl(self.least(total, largest), self.shift)

    def any_would_enter(self, keys: ir.Value) -> ir.Value:
        builder = self.builder
        last = self.row(self.table, self.keys, builder.sub(self.k, self.k.type(1)))
        closer = builder.icmp_unsigned("<", keys, builder.load(last, align=4))
        mask = builder.bitcast(closer, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", mask, mask.type(0))


def _reaches(
    typing_context: Context,
    lists: types.Array,
    queries: types.Array,
    shift: types.Type,
    box: types.Type,
) -> _Intrinsic:
    """Whether a point in `box` (its low, then its high corner) could enter any list."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        code, corners = (
            _Lists(context, builder, signature, args),
            cgutils.unpack_tuple(builder, args[3]),
        )
        return code.any_would_enter(code.keys_to_box(corners[:3], corners[3:]))

    return types.boolean(lists, queries, types.int64, types.UniTuple(types.int64, 6)), generate


def _offer(
    typing_context: Context,
    lists: types.Array,
    queries: types.Array,
    shift: types.Type,
    point: types.Type,
) -> _Intrinsic:
    """Inserts `point` (x, y, z, index) into each list in which it belongs."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: _Values
    ) -> None:
        code = _Lists(context, builder, signature, args)
        *place, index = cgutils.unpack_tuple(builder, args[3])
        keys = builder.or_(code.keys_to_box(place, place), code.splat(index, code.keys))
        above = cgutils.alloca_once(builder, code.keys)
        with builder.if_then(code.any_would_enter(keys)):
            builder.store(ir.Constant(code.keys, None), above)
            with cgutils.for_range(builder, code.k) as loop:
                # An entry becomes the median of itself, the key and the entry above it.
                row = code.row(code.table, code.keys, loop.index)
                entry = builder.load(row, align=4)
                builder.store(code.least(code.greatest(keys, builder.load(above)), entry), row, 4)
                builder.store(entry, above)

    return types.void(lists, queries, types.int64, types.UniTuple(types.int64, 4)), generate


def _hold(
    typing_context: Context,
    lists: types.Array,
    queries: types.Array,
    shift: types.Type,
    point: types.Type,
    held: types.Array,
    count: types.Type,
) -> _Intrinsic:
    """Writes the keys of `point` to row `count` of `held`, and says whether any is of use."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: _Values
    ) -> ir.Value:
        code = _Lists(context, builder, signature, args)
        *place, index = cgutils.unpack_tuple(builder, args[3])
        keys = builder.or_(code.keys_to_box(place, place), code.splat(index, code.keys))
        rows = context.make_array(signature.args[4])(context, builder, args[4])
        builder.store(keys, code.row(rows, code.keys, args[5]), 4)
        return code.any_would_enter(keys)

    place = types.UniTuple(types.int64, 4)
    return types.boolean(lists, queries, types.int64, place, held, types.int64), generate


def _sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's odd-even merge sort, for a power of two."""
    for run in (2**level for level in range(size.bit_length() - 1)):
        for gap in (run >> level for level in range(run.bit_length())):
            for start in range(gap % run, size - gap, 2 * gap):
                for low in range(start, start + gap):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _bitonic_network(size: int) -> Iterator[tuple[int, int]]:
    """The comparators that sort keys which rise and then fall, or fall and then rise."""
    for gap in (size >> level for level in range(1, size.bit_length())):
        yield from ((low, low + gap) for low in range(size) if not low & gap)


def _merge(typing_context: Context, lists: types.Array, held: types.Array) -> _Intrinsic:
    """Merges the `BATCH` rows of `held` into `lists`, whose rows are a multiple of that."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: _Values
    ) -> None:
        table, batch = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1)
        )
        bits, number = signature.args[0].dtype.bitwidth, ir.IntType(64)
        vector = ir.VectorType(ir.IntType(bits), _REGISTER_BITS // bits)
        columns = LANES // vector.count

        def places(array: cgutils.Structure, first: ir.Value) -> list[ir.Value]:
            start = builder.gep(builder.bitcast(array.data, vector.as_pointer()), [first])
            return [builder.gep(start, [number(row * columns)]) for row in range(BATCH)]

        def ordered(a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
            less = builder.icmp_unsigned("<", a, b)
            return builder.select(less, a, b), builder.select(less, b, a)

        def store(keys: _Values, network: Iterator[tuple[int, int]], targets: _Values) -> None:
            keys = list(keys)
            for low, high in network:
                keys[low], keys[high] = ordered(keys[low], keys[high])
            for key, target in zip(keys, targets, strict=True):
                builder.store(key, target, 4)

        last = builder.sub(
            builder.udiv(builder.extract_value(table.shape, 0), number(BATCH)), number(1)
        )
        with cgutils.for_range(builder, number(columns)) as column:
            new = places(batch, column.index)
            store([builder.load(each, align=4) for each in new], _sorting_network(BATCH), new)
            with cgutils.for_range(builder, builder.add(last, number(1))) as block:
                first = builder.mul(block.index, number(BATCH * columns))
                old = places(table, builder.add(first, column.index))
                pairs = [
                    ordered(builder.load(a, align=4), builder.load(b, align=4))
                    for a, b in zip(old, reversed(new), strict=True)
                ]
                # The greater half moves on to the next rows.
                with builder.if_then(builder.icmp_signed("<", block.index, last)):
                    store([high for _, high in pairs], _bitonic_network(BATCH), new)
                store([low for low, _ in pairs], _bitonic_network(BATCH), old)

    return types.void(lists, held), generate


reaches: Callable[..., bool] = intrinsic(_reaches)
offer: Callable[..., None] = intrinsic(_offer)
hold: Callable[..., bool] = intrinsic(_hold)
merge: Callable[..., None] = intrinsic(_merge)
