"""The same tokens in other chunks."""

from __future__ import annotations

from collections.abc import Mapping, Set

from streamgrid.dataflow.operators.splitting import Cut, Regroup, Uncut
from streamgrid.dataflow.types import Tokens
from streamgrid.kernels.evaluate import kernel


@kernel(Cut)
@kernel(Regroup)
@kernel(Uncut)
def recut(op: Cut | Regroup | Uncut, inputs: Mapping[str, Tokens], live: Set[str]) -> Tokens:
    fields = {
        name: inputs[port][field] for name, (port, field) in op.copied.items() if name in live
    }
    return Tokens(inputs["tokens"].valid, fields)
