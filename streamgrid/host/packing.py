"""Joins the results of frames end to end, as `outputs.npz` holds them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streamgrid.dataflow.graph import Graph, array_names, has_pixels, is_compact
from streamgrid.driver.decoding import numbered_by, source_behind
from streamgrid.driver.handing import FrameArrays
from streamgrid.host.spool import Spool
from streamgrid.sim.backend import Arrays


def packed(graph: Graph, frames: Iterable[FrameArrays]) -> Arrays:
    """Joins `frames`, and renumbers indices. An output that is not per point gets offsets."""
    parts: dict[str, Spool] = defaultdict(Spool)
    first_row: dict[str, int] = defaultdict(int)
    for arrays in frames:
        for stage in graph.outputs:
            for name, (field, *_) in array_names(stage).items():
                index = stage.fields[field].unit.index
                if index and (named := numbered_by(graph, index.of)):
                    arrays[name][arrays[name] >= 0] += first_row[named]
            if has_pixels(stage) and (source := source_behind(graph, stage.operator.type.order.of)):
                arrays[f"{stage.operator.name}_rows"] += first_row[source]
        for named, points in arrays.points.items():
            first_row[named] += points
        for name, values in arrays.items():
            parts[name].append(values)
    outputs = {name: spool.finish() for name, spool in parts.items()}
    for stage in graph.outputs:
        if is_compact(stage) or source_behind(graph, stage.operator.type.order.of) is None:
            lengths = parts[next(iter(array_names(stage)))].lengths
            outputs[f"{stage.operator.name}_offsets"] = np.cumsum([0, *lengths])
    return outputs
