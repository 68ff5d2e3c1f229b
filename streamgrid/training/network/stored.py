"""A trained network as the hardware has it: integers, stored in a file that needs no torch."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.writing import replacing
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operators.rounding import multiplier_and_shift
from streamgrid.errors import InputError
from streamgrid.training.network.architecture import Architecture, block_widths
from streamgrid.training.network.design import network_graph
from streamgrid.training.network.folder import json_text
from streamgrid.training.network.formats import Integers
from streamgrid.training.network.searches import Searches

FORMAT = 1
_DAMAGE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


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
    """A PointNet++ in integers, as `export` and `train` give it. `labels.names` names its outputs.

    `blocks` has the layers of each of the architecture's MLPs.
    """

    searches: Searches
    blocks: Mapping[str, tuple[Integers, ...]]
    labels: Labels = field(default_factory=Labels)

    def __post_init__(self) -> None:
        for name, widths in block_widths(self.architecture).items():
            shapes = [layer.weights.shape[::-1] for layer in self.blocks.get(name, ())]
            if shapes != list(pairwise(widths)):
                raise InputError(
                    f"block {name} has layers of {shapes}, but needs the widths {widths}."
                )

    @property
    def architecture(self) -> Architecture:
        """Its levels and widths."""
        return self.searches.architecture

    def graph(self, multipliers: int | None = None, load: bool = False) -> Graph:
        """From normalised points to integer `logits`, with 8 bits after the point.

        The layers share `multipliers` by their work; with None, each is left to a target. With
        `load`, the weights come in through a port.
        """
        return network_graph(self.searches, self.blocks, multipliers, load)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes an `.npz` file, which every command takes as a pipeline."""
        head = {"format": FORMAT, "searches": self.searches.to_json(), "labels": vars(self.labels)}
        arrays = {
            f"{name}.{i}.{part}": values
            for name, layers in self.blocks.items()
            for i, layer in enumerate(layers)
            for part, values in layer._asdict().items()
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
                if head["format"] != FORMAT:
                    raise InputError(f"it has format {head['format']}; upgrade StreamGrid.")
                searches = Searches.from_json(head["searches"])
                blocks = {
                    name: tuple(
                        Integers(*(arrays[f"{name}.{i}.{part}"] for part in Integers._fields))
                        for i in range(len(widths) - 1)
                    )
                    for name, widths in block_widths(searches.architecture).items()
                }
                return cls(searches, blocks, Labels.from_json(head["labels"]))
        except _DAMAGE as error:
            cause = error if isinstance(error, InputError) else f"it is damaged ({error})."
            raise InputError(f"cannot load {path}: {cause}") from error


def untrained(searches: Searches, seed: int = 0) -> Network:
    """Seeded random weights, scaled so that values neither die out nor saturate."""
    rng = np.random.default_rng(seed)

    def layer(inputs: int, outputs: int) -> Integers:
        weights = rng.integers(-127, 128, (outputs, inputs), np.int8)
        scale = np.full(outputs, np.sqrt(2 / inputs) / weights.std())
        return Integers(weights, np.zeros(outputs, np.int32), *multiplier_and_shift(scale))

    blocks = block_widths(searches.architecture)
    return Network(searches, {n: tuple(layer(*p) for p in pairwise(w)) for n, w in blocks.items()})
