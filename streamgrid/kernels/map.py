"""Evaluates an expression graph on whole frames."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from streamgrid.dataflow.operator import PARAMS
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.tracing.nodes import Node
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": lambda a, b: np.where(b > 0, a // np.maximum(b, 1), 0),
    "less": lambda a, b: np.less(a, b).astype(np.int64),
    "equal": lambda a, b: np.equal(a, b).astype(np.int64),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "select": np.where,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "absolute": np.abs,
}


def evaluate_nodes(nodes: Iterable[Node], leaf: Callable[[Node], np.ndarray]) -> dict[Node, Any]:
    """The values of `nodes`, which come arguments first; `leaf` gives inputs and parameters."""
    values: dict[Node, Any] = {}
    for node in nodes:
        args = [values[arg] for arg in node.args]
        if node.op == "constant":
            values[node] = np.int64(node.low)
        elif node.op == "shift":
            values[node] = args[0] << node.detail if node.detail > 0 else args[0] >> -node.detail
        elif node.op == "slice":
            values[node] = args[0] & node.high
        else:
            values[node] = _FUNCTIONS[node.op](*args) if args else leaf(node)
    return values


@kernel(Map)
def map_tokens(op: Map, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    count = len(inputs["in0"])

    def held(values: np.ndarray) -> np.ndarray:
        return values if len(values) == count else np.repeat(values, count // len(values), 0)

    def leaf(node: Node) -> np.ndarray:
        if node.op == "parameter":
            return held(inputs[PARAMS][node.detail.key])
        port, name, element = node.detail
        return held(inputs[port][name] if element is None else inputs[port][name][:, element])

    copies = {name: source for name in live if (source := op.copied(name))}
    values = evaluate_nodes(op.nodes(live - copies.keys()), leaf)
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
