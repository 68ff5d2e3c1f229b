"""The search methods, what each is expected to cost, and running the chosen one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from streamgrid.geometry.neighbor_lists import cell_list, cluster_tiles, naive
from streamgrid.geometry.neighbor_lists.images import Images
from streamgrid.geometry.neighbor_lists.pairs import Pairs, Room
from streamgrid.geometry.neighbor_lists.systems import Systems
from streamgrid.gpu import on_gpu

if TYPE_CHECKING:
    from streamgrid.geometry.neighbor_lists.on_gpu import DeviceFinder

Method: TypeAlias = Literal["auto", "naive", "cell_list", "cluster_tiles"]

SEARCHES = {
    "naive": naive.search,
    "cell_list": cell_list.search,
    "cluster_tiles": cluster_tiles.search,
}

# Nanoseconds for a call, an image, a row and a distance, fitted on one core of an AMD EPYC.
_PRICES = {
    "naive": (25_000, 0, 10, 1.6),
    "cell_list": (120_000, 60, 100, 1.7),
    "cluster_tiles": (250_000, 90, 200, 2.4),
}


def estimate_costs(images: Images) -> dict[str, float]:
    """Seconds for each method's search, cheapest first, if atoms fill their bounding box evenly."""
    counts = np.diff(images.offsets)
    rows = np.bincount(np.searchsorted(images.offsets, images.homes, "right") - 1)
    sizes = np.maximum(images.bounds()[1] / images.reach, 1e-9)

    def in_box(*edges: float | np.ndarray) -> np.ndarray:
        """The images in a box whose edges are given in cutoffs."""
        return counts * np.prod(
            [np.minimum(e / s, 1) for e, s in zip(edges, sizes, strict=True)], 0
        )

    tile_edge = np.cbrt(cluster_tiles.TILE / np.maximum(in_box(1, 1, 1), 1e-9))
    # A cube of edge 1.61 r has the volume of a sphere of radius r.
    around_tiles = 1.61 + 1.3 * tile_edge
    distances = {
        "naive": counts,
        "cell_list": in_box(3, 3, 2 + 1 / cell_list.LAYERS),
        "cluster_tiles": in_box(around_tiles, around_tiles, around_tiles),
    }
    costs = {
        name: 1e-9 * float(np.dot(prices, (1, counts.sum(), rows.sum(), rows @ distances[name])))
        for name, prices in _PRICES.items()
    }
    return dict(sorted(costs.items(), key=lambda item: item[1]))


class Finder:
    """Finds the pairs of `targets` on the host, for some of them at a time if need be."""

    def __init__(self, systems: Systems, targets: np.ndarray, cutoff: float, method: str) -> None:
        self._systems, self._cutoff = systems, cutoff
        self._images = Images.around(systems, targets, cutoff)
        self.method = next(iter(estimate_costs(self._images))) if method == "auto" else method

    def pairs(self, rows: slice, half: bool, room: Room | None = None) -> Pairs:
        """The pairs of `targets[rows]`."""
        images = replace(self._images, homes=self._images.homes[rows])
        hits = SEARCHES[self.method](images)
        return Pairs.from_hits(self._systems, images, hits, self._cutoff, half, room)


def finder(
    systems: Systems, targets: np.ndarray, cutoff: float, method: str
) -> Finder | DeviceFinder:
    """The GPU's cell list where that is asked for and can be had. There must be some `targets`."""
    if method in ("auto", "cell_list") and on_gpu(systems.user_positions):
        from streamgrid.geometry.neighbor_lists.on_gpu import DeviceFinder

        return DeviceFinder(systems, targets, cutoff)
    return Finder(systems, targets, cutoff, method)


def find_pairs(
    systems: Systems,
    targets: np.ndarray,
    cutoff: float,
    half: bool,
    method: str,
    room: Room | None = None,
    make: Callable[..., Finder | DeviceFinder] = finder,
) -> tuple[Pairs, str]:
    """The pairs of `targets`, and the method that found them."""
    if len(targets) == 0:
        return Pairs.empty(targets), "naive" if method == "auto" else method
    search = make(systems, targets, cutoff, method)
    return search.pairs(slice(None), half, room), search.method
