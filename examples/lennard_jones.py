"""Lennard-Jones energy and forces of a periodic crystal, from exact neighbour lists and from RTL.

The hardware knows nothing of periodic boundaries, so the host surrounds the box with images of its
atoms. Lengths are in units of sigma, and energies in units of epsilon.
"""

import itertools

import numpy as np

import streamgrid as sg

CUTOFF = 1.9
CELLS, LATTICE_CONSTANT = 3, 1.7
BOX = CELLS * LATTICE_CONSTANT


def warm_crystal() -> np.ndarray:
    """Atoms near the sites of an fcc lattice, wrapped into the box."""
    corners = np.array(list(np.ndindex(CELLS, CELLS, CELLS)))
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    sites = (corners[:, None] + basis).reshape(-1, 3) * LATTICE_CONSTANT
    return (sites + np.random.default_rng(0).normal(0, 0.04, sites.shape)) % BOX


def energy_and_forces(
    atoms: np.ndarray, vectors: np.ndarray, distances2: np.ndarray
) -> tuple[float, np.ndarray]:
    """From both directions of each pair. The potential is shifted to zero at the cutoff."""
    attraction = distances2**-3
    energies = 4 * (attraction**2 - attraction) - 4 * (CUTOFF**-12 - CUTOFF**-6)
    pulls = 24 * (attraction - 2 * attraction**2) / distances2
    forces = np.stack([np.bincount(atoms, pulls * along) for along in vectors.T], 1)
    return energies.sum() / 2, forces


def exact_pairs(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    pairs = sg.geometry.neighbor_list(positions, CUTOFF, cell=BOX * np.eye(3))
    return pairs.coo()[0], pairs.vectors(), pairs.distances() ** 2


def hardware_pairs(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Neighbours and squared distances come from the RTL, and directions from the host."""
    shifts = np.array(list(itertools.product((0, -BOX, BOX), repeat=3)))
    images = (shifts[:, None] + positions).reshape(-1, 3)
    points = images[(np.abs(images - BOX / 2) <= BOX / 2 + CUTOFF).all(1)]
    # Slabs along one axis, with enough of them in the window to reach the cutoff.
    split = {"split": "axis", "chunk": 64, "window": 7, "deadline": None}
    result = sg.run("range", points, settings={"radius": CUTOFF, "k": 24, "units": 2, **split})
    report, own = result.report, slice(len(positions))
    print(
        f"RTL: {len(points)} atoms and images, {report['cycles']['simulated']:,} cycles, "
        f"{report['mismatches']} mismatches, steps of {report['settings']['resolution']}"
    )
    if result.outputs["full"][own].any():
        raise SystemExit("A list is full, and may have lost neighbours. Use a larger k.")
    neighbors = result.outputs["neighbors"][own]
    atoms, slots = np.nonzero((neighbors >= 0) & (neighbors != np.arange(len(positions))[:, None]))
    vectors = points[neighbors[atoms, slots]] - points[atoms]
    return atoms, vectors, result.outputs["distances2"][atoms, slots]


def main() -> None:
    positions = warm_crystal()
    exact, hardware = exact_pairs(positions), hardware_pairs(positions)
    (energy, forces), (rtl_energy, rtl_forces) = (energy_and_forces(*p) for p in (exact, hardware))
    force_error = np.linalg.norm(rtl_forces - forces) / np.linalg.norm(forces)
    print(f"pairs:  {len(exact[0]) // 2} exact, {len(hardware[0]) // 2} from RTL")
    print(f"energy: {energy:.4f} exact, {rtl_energy:.4f} from RTL")
    energy_error = abs(rtl_energy / energy - 1)
    print(f"relative difference: {energy_error:.1e} in energy, {force_error:.1e} in forces")


if __name__ == "__main__":
    main()
