"""A trained network as the hardware has it: integers, stored in a file that needs no torch."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.writing import replacing
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.rounding import multiplier_and_shift
from streamgrid.dataflow.operators.splitting import ROW
from streamgrid.errors import InputError
from streamgrid.training.network.architecture import Architecture
from streamgrid.training.network.description import Attributes, LinearLayer
from streamgrid.training.network.design import network_graph
from streamgrid.training.network.folder import json_text
from streamgrid.training.network.formats import LayerIntegers, coded_attributes
from streamgrid.training.network.inlet import FEATURES
from streamgrid.training.network.searches import Searches

FORMAT = 2
_DAMAGE = (
    AssertionError,
    OSError,
    EOFError,
    KeyError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Labels:
    """The names of the outputs, and to segment, the outputs that each category may have."""

    names: tuple[str, ...] = ()
    parts_of_categories: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, list]) -> Labels:
        return cls(tuple(stored["names"]), tuple(map(tuple, stored["parts_of_categories"])))


@dataclass(frozen=True, eq=False)
class Network:
    """A network in integers, as `export` and `train` give it. `labels.names` names its outputs.

    `blocks` has the numbers of each layer, by its name. `folding` is how they share multipliers.
    """

    searches: Searches
    blocks: Mapping[str, LayerIntegers]
    labels: Labels = field(default_factory=Labels)
    folding: str = "balanced"

    def __post_init__(self) -> None:
        description = self.searches.description
        for step in description.all(LinearLayer):
            shape, given = (step.width, description.input_width(step)), self.blocks.get(step.name)
            if given is None or given.weights.shape != shape:
                raise InputError(f"layer {step.name} needs weights of shape {shape}.")

    @property
    def architecture(self) -> Architecture | None:
        """A `PointNet2`'s levels and widths. A converted module has none."""
        return self.searches.architecture

    def frame(self, shape: np.ndarray) -> PointCloud:
        """The (N, C) `shape` with the attributes that the graph's source takes."""
        attributes = {ROW: np.arange(len(shape))}
        for step in self.searches.description.all(Attributes):
            attributes[FEATURES] = coded_attributes(shape[:, 3:], step.steps)
        return PointCloud(shape[:, :3], attributes=attributes)

    def graph(
        self, multipliers: int | None = None, load: bool = False, features: Sequence[str] = ()
    ) -> Graph:
        """From what `frame` gives to integer `logits`, with 8 bits after the point.

        The layers share `multipliers`; with None, each is left to a target. With
        `load`, the weights come in through a port. On open frames it gives `labels` too, and from
        packets it takes the attributes `features`.
        """
        return network_graph(self.searches, self.blocks, multipliers, self.folding, load, features)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes an `.npz` file, which every command takes as a pipeline."""
        searches = self.searches.to_json() | {"description": self.searches.description.to_json()}
        head = {
            "format": FORMAT,
            "searches": searches,
            "labels": vars(self.labels),
            "folding": self.folding,
        }
        arrays = {
            f"{name}.{part}": values
            for name, layer in self.blocks.items()
            for part, values in layer._asdict().items()
            if values is not None
        }
        with replacing(Path(path)) as file:
            np.savez(file, network=json_text(head), **arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Network:
        """From a file that `save` or `train` wrote."""
        try:
            with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as arrays:
                if "network" not in arrays:
                    raise InputError("it is not a network that train wrote.")
                head = json.loads(str(arrays["network"]))
                if head["format"] not in (1, FORMAT):
                    raise InputError(f"it has format {head['format']}; upgrade StreamGrid.")
                # Format 1 has no description, so it gets that of its architecture.
                searches, blocks = Searches.from_json(head["searches"]), {}
                for step in searches.description.all(LinearLayer):
                    parts = LayerIntegers._fields[: None if 0 < step.slope < 1 else -1]
                    blocks[step.name] = LayerIntegers(
                        *(arrays[f"{step.name}.{part}"] for part in parts)
                    )
                labels = Labels.from_json(head["labels"])
                return cls(searches, blocks, labels, head.get("folding", "proportional"))
        except _DAMAGE as error:
            cause = error if isinstance(error, InputError) else f"it is damaged ({error})."
            raise InputError(f"cannot load {path}: {cause}") from error


def untrained(searches: Searches, seed: int = 0) -> Network:
    """Seeded random weights, scaled so that values neither die out nor saturate."""
    rng = np.random.default_rng(seed)

    def layer(inputs: int, outputs: int) -> LayerIntegers:
        weights = rng.integers(-127, 128, (outputs, inputs), np.int8)
        scale = np.full(outputs, np.sqrt(2 / inputs) / weights.std())
        return LayerIntegers(weights, np.zeros(outputs, np.int32), *multiplier_and_shift(scale))

    description = searches.description
    layers = {
        s.name: layer(description.input_width(s), s.width) for s in description.all(LinearLayer)
    }
    return Network(searches, layers)
