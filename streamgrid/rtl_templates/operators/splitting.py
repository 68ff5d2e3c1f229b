"""The same tokens in other chunks, which is only wiring."""

from __future__ import annotations

from amaranth import Module

from streamgrid.dataflow.operators.splitting import Cut, Regroup, Uncut
from streamgrid.dataflow.types import VALID
from streamgrid.rtl_templates.site import Site, hardware


@hardware(Cut)
@hardware(Regroup)
@hardware(Uncut)
def recut(op: Cut | Regroup | Uncut, site: Site) -> Module:
    m = Module()
    tokens, result = site.ports["tokens"], site.output.token
    m.d.comb += [result[VALID].eq(tokens.token[VALID]), site.output.strobe.eq(tokens.strobe)]
    for name in site.stage.fields:
        port, field = op.copied[name]
        m.d.comb += result[name].eq(site.ports[port].token[field])
    return m
