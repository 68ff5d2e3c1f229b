"""Where only the sum of a search's distances is read, its units add them up and keep no list."""

from __future__ import annotations

from dataclasses import replace

from streamgrid.dataflow.graph import Graph, Stage
from streamgrid.dataflow.operators.map import Map
from streamgrid.dataflow.operators.tiles import TOTAL, ScanLeaves
from streamgrid.dataflow.tracing import nodes
from streamgrid.dataflow.tracing.nodes import Call, Input, Node
from streamgrid.dataflow.types import SLOT


def with_sums(graph: Graph) -> Graph:
    for name, stage in graph.stages.items():
        if isinstance(scan := stage.operator, ScanLeaves) and scan.can_sum:
            summing = replace(graph.stages[name], operator=scan.summing())
            readers = (s for s in graph.stages.values() if name in s.producers.values())
            changed = {s.name: _reading_total(s, summing, scan.search.k) for s in readers}
            summed = graph.rewired(graph.stages | changed | {name: summing})
            if summed.stages[name].live - {SLOT} == {TOTAL}:
                graph = summed
    return graph


def _reading_total(reader: Stage, scan: Stage, k: int) -> Stage:
    if type(op := reader.operator) is not Map:
        return reader
    ports = [port for port, writer in reader.producers.items() if writer == scan.name]
    terms: dict[Node, list[tuple[str, int]]] = {}
    totals: dict[Node, Node] = {}
    for node in op.nodes(op.results):
        if isinstance(node, Input) and node.port in ports and node.name == "distance2":
            terms[node] = [(node.port, node.element or 0)]
        elif (
            isinstance(node, Call) and node.operation is nodes.add and terms.keys() >= {*node.args}
        ):
            terms[node] = sorted(term for arg in node.args for term in terms[arg])
            port = terms[node][0][0]
            if terms[node] == [(port, place) for place in range(k)]:
                totals[node] = Input(node.low, node.high, port, TOTAL)
    inputs = dict.fromkeys(ports, scan.operator.output)
    return replace(reader, operator=op.with_nodes(totals, inputs))
