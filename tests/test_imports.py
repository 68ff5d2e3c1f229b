"""No module imports itself by way of others, not even inside a function or only for types.

import-linter checks the layers, but sees neither cycles within one nor imports for types.
"""

import grimp
import networkx as nx
import pytest

# A stream's methods make these operators, which trace expressions and write streams themselves.
CORE = ["joins", "operator", "search", "stream", "types"]
OPERATORS = ["compact", "map", "output", "reduce", "reorder", "stencil", "top_k"]
NEED_EACH_OTHER = {
    *(f"streamgrid.dataflow.{name}" for name in CORE),
    *(f"streamgrid.dataflow.operators.{name}" for name in OPERATORS),
}


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("streamgrid", cache_dir=None)


def modules_on_cycles(imports):
    graph = nx.DiGraph(
        (module, other)
        for module in imports.modules
        for other in imports.find_modules_directly_imported_by(module)
    )
    return {m for group in nx.strongly_connected_components(graph) if len(group) > 1 for m in group}


def test_only_the_tracing_and_stream_classes_import_each_other(imports):
    on_cycles = modules_on_cycles(imports)
    assert {m for m in on_cycles if ".dataflow.tracing." not in m} == NEED_EACH_OTHER


def test_readers_know_of_lidars_and_not_the_other_way_round(imports):
    files, lidar = "streamgrid.cloud.files", "streamgrid.cloud.lidar"
    assert imports.chain_exists(files, lidar, as_packages=True)
    assert not imports.chain_exists(lidar, files, as_packages=True)
