"""Sorted lists for `LANES` queries at once, updated with vector instructions.

Numba unrolls a loop this short before it would vectorise it, so the vectors are written out.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_WIDE = ir.VectorType(ir.IntType(64), LANES)
_NARROW = ir.VectorType(ir.IntType(32), LANES)


def _offer(
    typing_context: Any, lists: Any, queries: Any, x: Any, y: Any, z: Any, index: Any, shift: Any
) -> Any:
    """Inserts `distance2 << shift | index` of the point x, y, z into each query's list.

    `lists` is k x LANES of int64, ascending along k; `queries` is 3 x LANES of int32.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, points = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1)
        )

        def row(array: Any, vector: Any, number: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [number])

        def splat(value: Any, vector: Any) -> Any:
            first = builder.insert_element(ir.Constant(vector, None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.Constant(_NARROW, None))

        total = ir.Constant(_WIDE, None)
        for axis in range(3):
            own = builder.load(row(points, _NARROW, ir.IntType(64)(axis)), align=4)
            other = splat(builder.trunc(args[2 + axis], ir.IntType(32)), _NARROW)
            difference = builder.sext(builder.sub(own, other), _WIDE)
            total = builder.add(total, builder.mul(difference, difference))
        keys = builder.or_(builder.shl(total, splat(args[6], _WIDE)), splat(args[5], _WIDE))

        k = builder.extract_value(table.shape, 0)
        worst = builder.load(row(table, _WIDE, builder.sub(k, k.type(1))), align=8)
        closer = builder.bitcast(builder.icmp_signed("<", keys, worst), ir.IntType(LANES))
        previous = cgutils.alloca_once(builder, _WIDE)
        with builder.if_then(builder.icmp_unsigned("!=", closer, closer.type(0))):
            builder.store(ir.Constant(_WIDE, None), previous)
            with cgutils.for_range(builder, k) as loop:
                # An entry becomes the median of itself, the key and the entry above it.
                place = row(table, _WIDE, loop.index)
                entry, above = builder.load(place, align=8), builder.load(previous)
                pushed = builder.select(builder.icmp_signed("<", keys, above), above, keys)
                kept = builder.select(builder.icmp_signed("<", pushed, entry), pushed, entry)
                builder.store(kept, place, align=8)
                builder.store(entry, previous)

    return types.void(lists, queries, *[types.int64] * 5), generate


offer: Any = intrinsic(_offer)
