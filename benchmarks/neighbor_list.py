"""Times `neighbor_list` beside vesin on one thread: python benchmarks/neighbor_list.py

Exits with status 1 if the two disagree, if vesin is faster on the largest system of up to 100,000
atoms, or if the time for each atom doubles between that system and the largest of all.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import vesin

from streamgrid.geometry import neighbor_list

DENSITY = 0.1  # atoms in a cubic ångström, as in water


def random_box(atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """Atoms in no spatial order, in a triclinic cell."""
    cell = np.array([[1.0, 0, 0], [0.2, 1, 0], [0.1, -0.15, 1]]) * np.cbrt(atoms / DENSITY)
    return np.random.default_rng(0).random((atoms, 3)) @ cell, cell


def ours(positions: np.ndarray, cell: np.ndarray, cutoff: float, case: str) -> int:
    found = neighbor_list(positions, cutoff, cell, half=case == "half")
    return len(found.vectors() if case == "vectors" else found.indices)


def theirs(positions: np.ndarray, cell: np.ndarray, cutoff: float, case: str) -> int:
    search = vesin.NeighborList(cutoff=cutoff, full_list=case != "half", n_threads=1)
    quantities = "ijSD" if case == "vectors" else "ijS"
    return len(search.compute(positions, cell, True, quantities, copy=False)[0])


def cpu_seconds(call: Callable[[], int]) -> tuple[float, int]:
    start = time.process_time()
    pairs = call()
    return time.process_time() - start, pairs


def compare(atoms: int, cutoff: float, case: str, repeats: int) -> tuple[float, float]:
    """Prints a row of the table, and returns both best times. The two take turns."""
    calls = [partial(search, *random_box(atoms), cutoff, case) for search in (ours, theirs)]
    runs = np.array([[cpu_seconds(call) for call in calls] for _ in range(repeats)])
    (mine, pairs), (peer, peer_pairs) = runs.min(0)
    if pairs != peer_pairs:
        sys.exit(f"Found {pairs:.0f} pairs among {atoms} atoms, but vesin found {peer_pairs:.0f}.")
    print(
        f"| {atoms:,} | {case} | {pairs:,.0f} | {mine * 1e3:,.1f} | {peer * 1e3:,.1f} "
        f"| {peer / mine:.2f} | {mine / atoms * 1e6:.2f} |",
        flush=True,
    )
    return mine, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[10**n for n in range(2, 7)])
    parser.add_argument("--cutoff", type=float, default=5.0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    sizes = sorted(options.atoms)
    main_size = max((atoms for atoms in sizes if atoms <= 100_000), default=sizes[0])

    for method in "naive", "cell_list", "cluster_tiles":  # compiles the kernels
        neighbor_list(np.zeros((1, 3)), 1.5, np.eye(3), method=method).vectors()
    print("| atoms | list | pairs | ours, ms | vesin, ms | speed-up | ours, µs per atom |")
    print("|---|---|---|---|---|---|---|")
    times = {atoms: compare(atoms, options.cutoff, "full", options.repeats) for atoms in sizes}
    for case in "half", "vectors":
        compare(main_size, options.cutoff, case, options.repeats)

    mine, peer = times[main_size]
    if mine > peer:
        sys.exit(f"vesin is faster on {main_size:,} atoms.")
    if times[sizes[-1]][0] / sizes[-1] > 2 * mine / main_size:
        sys.exit(f"The time for each atom doubles from {main_size:,} to {sizes[-1]:,} atoms.")


if __name__ == "__main__":
    main()
