"""Sorted lists for `LANES` queries at once, updated with vector instructions.

Numba unrolls a loop this short before it would vectorise it, so the vectors are written out.

`lists` is k x LANES, ascending along k, of keys `distance2 << shift | index`. In uint32 lists,
which are twice as fast as uint64 ones, a distance saturates. `queries` is 3 x LANES of int32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

LANES = 16
_COORDINATES = ir.VectorType(ir.IntType(32), LANES)
# Three squares of this fit in 32 bits.
_LARGEST_NARROW_GAP = 2**15 - 1
EXACT_IN_NARROW = _LARGEST_NARROW_GAP**2
_Values = Sequence[ir.Value]
_Intrinsic = tuple[Signature, Callable[..., ir.Value | None]]


class _Lists:
    """Writes the instructions that both intrinsics share."""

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


reaches: Callable[..., bool] = intrinsic(_reaches)
offer: Callable[..., None] = intrinsic(_offer)
