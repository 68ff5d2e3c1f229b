"""The image that `s_axis_weights` takes after a reset, for loaded layers and tables."""

from __future__ import annotations

import math

import numpy as np

from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.table import Table
from streamgrid.driver.beats import RawPort, port_of
from streamgrid.driver.description import Json
from streamgrid.driver.interface import PLAIN, Interface

BEAT_BYTES = 8
IMAGE_FILE = "weights.hex"
WEIGHTS_PORT = RawPort("s_axis_weights", BEAT_BYTES)


def loaded_tables(graph: Graph) -> list[tuple[str, Table]]:
    """Each table of the image in turn, with its stage's name."""
    tables = [
        (stage.name, table)
        for stage in graph.stages.values()
        for table in stage.operator.loaded_tables(stage.live)
    ]
    for source in graph.sources:
        if tables and port_of(source).name == WEIGHTS_PORT.name:
            raise source.operator.refuse("the port that loads weights has this name. Use another.")
    return tables


def beats_per_word(table: Table) -> int:
    return math.ceil(table.words.shape[1] / BEAT_BYTES)


def weight_image(graph: Graph) -> bytes:
    """The bytes for `s_axis_weights`; none if nothing is loaded. Words are padded to whole beats.

    The layout follows the folding, so give the graph of the plan that was built.
    """
    return b"".join(
        np.pad(table.words, ((0, 0), (0, -table.words.shape[1] % BEAT_BYTES))).tobytes()
        for _, table in loaded_tables(graph)
    )


def image_files(graph: Graph) -> dict[str, str]:
    """The image for `rtl/`, one beat a line, as `$readmemh` takes it."""
    beats = np.frombuffer(weight_image(graph), np.uint8).reshape(-1, BEAT_BYTES)
    return {IMAGE_FILE: beats[:, ::-1].tobytes().hex("\n", BEAT_BYTES) + "\n"} if len(beats) else {}


def describe_weights(graph: Graph, interface: Interface = PLAIN) -> dict[str, Json]:
    """The entry of `ports.json` for the port, if there is one."""
    tables: list[Json] = [
        {
            "stage": stage,
            "table": table.name,
            "words": table.depth,
            "word_bits": table.width,
            "beats_per_word": beats_per_word(table),
        }
        for stage, table in loaded_tables(graph)
    ]
    described: Json = {
        "prefix": WEIGHTS_PORT.name,
        "tdata_bytes": interface.bus_bytes(WEIGHTS_PORT.name, BEAT_BYTES),
        "beat_bytes": BEAT_BYTES,
        "image": IMAGE_FILE,
        "rule": "send the image once after each reset, one line a beat; tready falls after its "
        "last beat, and no frame starts before that",
        "tables": tables,
    }
    return {"weights": described} if tables else {}
