"""Evaluates an expression graph on whole frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial

import numpy as np

from streamgrid.cloud.approximation import AUTO
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.lookups import Lookup
from streamgrid.dataflow.tracing.nodes import Call, Input, Node, Operation
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


def _root(a: np.ndarray) -> np.ndarray:
    """A float's square root is at most one off."""
    root = np.sqrt(np.maximum(a, 0)).astype(np.int64)
    rest = a - root * root
    return root - (rest < 0) + (rest > 2 * root)


KERNELS: dict[Operation, Callable[..., np.ndarray]] = {
    nodes.add: np.add,
    nodes.subtract: np.subtract,
    nodes.product: np.multiply,
    nodes.divide: lambda a, b: np.where(b > 0, a // np.maximum(b, 1), 0),
    nodes.remainder: lambda a, b: a % np.maximum(b, 1),
    nodes.root: _root,
    nodes.shift_right: np.right_shift,
    nodes.shifted: lambda a, left: a << left if left > 0 else a >> -left,
    nodes.masked: np.bitwise_and,
    nodes.less: lambda a, b: np.less(a, b).astype(np.int64),
    nodes.equal: lambda a, b: np.equal(a, b).astype(np.int64),
    nodes.bit_and: np.bitwise_and,
    nodes.bit_or: np.bitwise_or,
    nodes.bit_xor: np.bitwise_xor,
    nodes.select: np.where,
    nodes.minimum: np.minimum,
    nodes.maximum: np.maximum,
    nodes.magnitude: np.abs,
}


def evaluate_nodes(
    graph: Iterable[Node],
    leaf: Callable[[Input], np.ndarray],
    step: float | str = AUTO,
    known: Mapping[Node, np.ndarray] | None = None,
) -> dict[Node, np.ndarray]:
    """The values of `graph`, which comes arguments first; `leaf` gives inputs and parameters.

    Only a table of lengths or areas needs the `step`. Nodes that are `known` are not computed.
    """
    values, raw = dict(known or {}), {}
    for node in graph:
        if node in values:
            continue
        if isinstance(node, Call):
            values[node] = KERNELS[node.operation](*(values[arg] for arg in node.args))
        elif isinstance(node, Lookup):
            if node.table not in raw:
                raw[node.table] = node.table.raw(step)
            # The index of an invalid token may be anything.
            column = raw[node.table][:, node.column]
            values[node] = column.take(values[node.args[0]], mode="clip")
        else:
            values[node] = leaf(node) if isinstance(node, Input) else np.array(node.low, np.int64)
    return values


def _held(count: int, values: np.ndarray) -> np.ndarray:
    return values if len(values) == count else np.repeat(values, count // len(values), 0)


def leaves_of(inputs: Mapping[str, Tokens]) -> Callable[[Input], np.ndarray]:
    """Gives a field of any input, with a row for each token of the first."""

    def leaf(node: Input) -> np.ndarray:
        field = inputs[node.port][node.name]
        return _held(len(inputs["in0"]), field if node.element is None else field[:, node.element])

    return leaf


@kernel(Map)
def map_tokens(
    op: Map,
    inputs: Mapping[str, Tokens],
    live: Set[str],
    known: Mapping[Node, np.ndarray] | None = None,
) -> Tokens:
    count = len(inputs["in0"])
    held = partial(_held, count)
    copies = {name: source for name in live if (source := op.copied(name))}
    values = evaluate_nodes(op.nodes(live - copies.keys()), leaves_of(inputs), op.step, known)
    valid = np.logical_and.reduce([held(inputs[port].valid) for port in op.inputs])
    if op.keep:
        valid &= values[op.keep] == 1
    fields = {name: held(inputs[port][source]) for name, (port, source) in copies.items()}
    for name in live - copies.keys():
        columns = [np.broadcast_to(values[node], count) for node in op.results[name]]
        is_vector = op.type.fields[name].count is not None
        fields[name] = (
            np.stack(columns, 1) if is_vector else np.require(columns[0], None, ["C", "W"])
        )
    return Tokens(valid, fields)
