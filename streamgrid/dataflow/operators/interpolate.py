"""Inverse-distance interpolation, composed from gather, map and reduce."""

from __future__ import annotations

from streamgrid.checks import whole
from streamgrid.dataflow.operator import blaming
from streamgrid.dataflow.operators.gather import Gather, Unroll, index_field
from streamgrid.dataflow.operators.reorder import unshuffled
from streamgrid.dataflow.operators.rounding import WEIGHT_FRACTION, closeness, rounded_shift, share
from streamgrid.dataflow.stream import Computed, Stream, Token, fields_in
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.expressions import elementwise
from streamgrid.dataflow.tracing.values import Value
from streamgrid.dataflow.types import Field, Unit
from streamgrid.errors import GraphError


def interpolate(
    found: Stream, references: Stream, *, fraction: int | None = None, name: str = "interpolate"
) -> Stream:
    """The fields of `references` at each query of the search `found`, weighted by 1 / distance².

    Each field keeps its format, and is rounded to the nearest. Weights have `fraction` bits: by
    default 12, or as many more as keep a constant field constant. A query on a reference takes its
    value, and one with no valid neighbour gives an invalid token. Indices and flags are left out.
    """
    with blaming(name):
        index = index_field(found, references)
        k, distance2 = found.type.fields[index].count, found.type.fields.get("distance2")
        if k is None or distance2 is None or distance2.count != k:
            raise GraphError("it takes the lists of a search: index and distance2, of one length.")
        lists, fields = unshuffled(found[index, "distance2"]), _numbers(references)
        if fraction is None:
            # The weights fall short of 1 by less than k units, which must stay under half a step.
            widest = max(field.width for field in fields.values())
            fraction = max(WEIGHT_FRACTION, widest + (k - 1).bit_length() + 1)
        else:
            whole("fraction", fraction, k.bit_length(), 30)
        slots, values = Unroll(lists, f"{name}.slots").output, unshuffled(references[tuple(fields)])
        # A gather of valid bits alone, so that the wide fields need not wait for the dividers.
        present = Gather(slots[index], values, f"{name}.present").output
        distances = slots.distance2.map(lambda d, _: _raw(d), present, name=f"{name}.distances")
        weights = _weights(distances, k, fraction, name)
        neighbours = Gather(slots[index], values, f"{name}.gather").output
        return _blend(neighbours, weights, k, fraction, name)


def _numbers(references: Stream) -> dict[str, Field]:
    fields = {name: references.type.fields[name] for name in references.names}
    numbers = {n: f for n, f in fields.items() if not (f.unit.flag or f.unit.index)}
    if not numbers:
        raise GraphError("type mismatch: indices and flags cannot be interpolated. Use gather().")
    for name, field in numbers.items():
        if field.unit.empty is not None:
            raise GraphError(
                f"type mismatch: {name} may have empty slots. Replace them first, with where()."
            )
    return numbers


def _weights(distances: Stream, k: int, fraction: int, name: str) -> Stream:
    """One divider scales each 1 / distance² by the nearest, and another makes them sum to 1."""

    def divide(top: Value, bottom: Value) -> Value:
        return _within(Value(nodes.divide(top.node, bottom.node), Unit()), 0, 2**fraction, Unit())

    parts = distances.map(
        lambda distance2, nearest: closeness(distance2, nearest, fraction, divide),
        distances.reduce("min", k, name=f"{name}.nearest").broadcast(),
        name=f"{name}.closeness",
    )
    return parts.map(
        lambda part, total: share(part, total, fraction, divide),
        parts.reduce("sum", k, name=f"{name}.total").broadcast(),
        name=f"{name}.weights",
    )


def _blend(neighbours: Stream, weights: Stream, k: int, fraction: int, name: str) -> Stream:
    fields = neighbours.type.fields

    def weighted(token: Token, weight: Value) -> Computed:
        given = fields_in(neighbours, token)
        return {n: elementwise(lambda v: _raw(v) * weight, v) for n, v in given.items()}

    def rounded(total: Value, like: Field) -> Value:
        return _within(rounded_shift(total, fraction), like.low, like.high, like.unit)

    terms = neighbours.map(weighted, weights, name=f"{name}.terms")
    return terms.reduce("sum", k, name=f"{name}.sum").map(
        lambda sums: {
            n: elementwise(rounded, v, fields[n]) for n, v in fields_in(neighbours, sums).items()
        },
        name=name,
    )


def _raw(value: Value) -> Value:
    return Value(value.node, Unit())


def _within(value: Value, low: int, high: int, unit: Unit) -> Value:
    """`value`, known to lie between zero and `low..high`, which range inference cannot tell."""
    return Value(value.node.within(min(low, 0), max(high, 0)), unit)
