"""What a conformance case is, and where the cases are.

A file in cases/ has functions `case_<name>(rng) -> Case`, which draw settings and inputs from
`rng`. A function's `seeds` attribute (default 2) says how many draws are run.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from streamgrid import PointCloud


@dataclass
class Case:
    graph: object
    frames: list
    parameters: object = None


def seeds(count):
    def mark(function):
        function.seeds = count
        return function

    return mark


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def awkward_frames(rng, chunk, most=None):
    """Several chunks and a part, an empty frame, one point, identical points, and many ties."""
    most = most or 6 * chunk + 3
    lattice = rng.integers(0, 4, (min(2 * chunk, most), 3)).astype(float)
    identical = np.ones((min(chunk + 1, most), 3))
    points = [rng.normal(size=(most, 3)), np.empty((0, 3)), rng.normal(size=(1, 3))]
    return [with_intensity(rng, each) for each in (*points, identical, lattice)]


def with_intensity(rng, points):
    return PointCloud(points, attributes={"intensity": rng.integers(0, 256, len(points))})


def all_cases():
    """Each draw's name, and a function that makes it."""
    cases = {}
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        module = import_module(f"tests.conformance.cases.{path.stem}")
        for name, function in vars(module).items():
            if name.startswith("case_"):
                for seed in range(getattr(function, "seeds", 2)):
                    cases[f"{name[5:]}-{seed}"] = lambda f=function, s=seed: f(
                        np.random.default_rng(s)
                    )
    return cases
