"""Follows a state along all runs at once, a token at a time."""

from __future__ import annotations

from collections.abc import Mapping, Set

import numpy as np

from streamgrid.dataflow.operators.scan import Scan
from streamgrid.dataflow.tracing.nodes import in_order
from streamgrid.dataflow.tracing.recurrence import State, after_state
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel
from streamgrid.kernels.map import evaluate_nodes, leaves_of, map_tokens


@kernel(Scan)
def scan_runs(op: Scan, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    count = len(inputs["in0"])
    valid = inputs["in0"].valid.reshape(-1, count if op.whole_frames else op.size)
    states = [node for node in op.nodes(live) if isinstance(node, State)]
    graph = in_order([*states, *(op.feedback[state] for state in states)])
    loop, leaf = after_state(graph), leaves_of(inputs)
    ahead = evaluate_nodes([node for node in graph if node not in set(loop)], leaf, op.step)
    # A row for each place in a run. Constants stay as they are.
    rows = {node: each.reshape(valid.shape).T for node, each in ahead.items() if each.ndim}
    first = valid.argmax(axis=1) + np.arange(0, count, valid.shape[1])
    held = {state: np.broadcast_to(ahead[state.args[0]], count)[first] for state in states}
    met = {state: np.zeros(valid.shape, np.int64) for state in states}
    for place in np.flatnonzero(valid.any(axis=0)):
        known = ahead | {node: each[place] for node, each in rows.items()} | held
        values = evaluate_nodes(loop, leaf, op.step, known)
        for state in states:
            met[state][:, place] = held[state]
            held[state] = np.where(valid[:, place], values[op.feedback[state]], held[state])
    return map_tokens(op, inputs, live, {state: each.ravel() for state, each in met.items()})
