"""The shape of a PointNet++, and the bundled presets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from streamgrid.checks import positive, whole
from streamgrid.errors import InputError
from streamgrid.training.network.description import (
    BLENDED,
    FRAME,
    SOURCE,
    Blend,
    CodedPositions,
    Excess,
    Gathering,
    LinearLayer,
    Maximum,
    NeighborSearch,
    NetworkDescription,
    NetworkStep,
    Sampling,
    Values,
)
from streamgrid.training.network.formats import POSITION_STEP, offset_step

TASKS = ("classify", "segment")
PRESETS = ("small", "standard")
Widths = tuple[int, ...]
Added = TypeVar("Added", bound=NetworkStep)


@dataclass(frozen=True)
class Level:
    """`centers` sampled points, each pooling an MLP of `widths` over `k` points within `radius`."""

    centers: int
    radius: float
    k: int
    widths: Widths

    def __post_init__(self) -> None:
        whole("centers", self.centers)
        whole("k", self.k)
        positive("radius", self.radius)
        object.__setattr__(self, "widths", _widths(self.widths))


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A single-scale PointNet++ on shapes of `points` points in the unit ball.

    summary: the MLP that is pooled over the whole shape.
    ups: to segment, the MLP at each level on the way back, and last the one at the points.
    head: the hidden layers before the `outputs` logits.
    positions: whether a point's own coordinates are its first features.
    dropout: after each hidden layer of the head.
    delayed: whether a level's MLP runs once for each point, on its position and its features, and
        not for each neighbour. A centre then gets its ball's maximum less its own result.
    """

    points: int
    levels: tuple[Level, ...]
    summary: Widths
    ups: tuple[Widths, ...] = ()
    head: Widths = ()
    outputs: int
    positions: bool = False
    dropout: float = 0.0
    delayed: bool = False

    def __post_init__(self) -> None:
        whole("points", self.points, 2)
        whole("outputs", self.outputs, most=4096)
        object.__setattr__(self, "levels", tuple(self.levels))
        if not all(isinstance(level, Level) for level in self.levels):
            raise InputError("each of levels must be a Level(centers, radius, k, widths).")
        object.__setattr__(self, "summary", _widths(self.summary))
        object.__setattr__(self, "ups", tuple(map(_widths, self.ups)))
        object.__setattr__(self, "head", _widths(self.head) if self.head else ())
        if positive("dropout", self.dropout, or_zero=True) >= 1:
            raise InputError(f"dropout={self.dropout} is impossible. Use a number below 1.")
        if not isinstance(self.delayed, bool):
            raise InputError(f"delayed={self.delayed} is impossible. Use true or false.")
        counts = [self.points, *(level.centers for level in self.levels)]
        if not self.levels or counts != sorted(counts, reverse=True):
            raise InputError(
                f"levels of {counts[1:]} centers cannot be sampled from {self.points} points. Give "
                "one or more levels, each with no more points than the one before."
            )
        if len(self.ups) not in (0, len(counts)):
            raise InputError(
                f"{len(self.levels)} levels need {len(counts)} ups, or none to classify."
            )

    @property
    def task(self) -> str:
        """`segment` if there are `ups`, and otherwise `classify`."""
        return "segment" if self.ups else "classify"

    @classmethod
    def preset(cls, task: str, name: str = "small", outputs: int = 2) -> Architecture:
        """`small` trains on a CPU in minutes; `standard` has the PointNet++ paper's sizes."""
        check_task(task)
        if name not in PRESETS:
            raise InputError(f"preset={name} is unknown. Use {' or '.join(PRESETS)}.")
        return replace(_PRESETS[task, name], outputs=outputs)


def check_task(task: str) -> None:
    if task not in TASKS:
        raise InputError(f"task={task} is unknown. Use {' or '.join(TASKS)}.")


def described(
    architecture: Architecture, levels: Sequence[Level] | None = None
) -> NetworkDescription:
    """Its steps. `levels` may give other centres, radii and k than its own."""
    steps: list[NetworkStep] = []

    def add(step: Added) -> Added:
        steps.append(step)
        return step

    def mlp(block: str, rows: str, inputs: Sequence[Values], widths: Widths) -> Values:
        for i, width in enumerate(widths):
            slope = float(block == "head" and i == len(widths) - 1)
            names = tuple(each.name for each in inputs)
            inputs = [add(LinearLayer(f"{block}.{i}", rows, width, names, slope))]
        return inputs[0]

    def positions(block: str, rows: str) -> Values:
        return add(CodedPositions(f"{block}.positions", rows, 3, step=POSITION_STEP))

    def delayed(name: str, centers: str, own: Values) -> Values:
        near = add(Gathering(f"{name}.features", name, own.width, own.name))
        most = add(Maximum(f"{name}.pool", centers, own.width, near.name))
        center = add(Gathering(f"{name}.centers", centers, own.width, own.name))
        return add(Excess(f"{name}.excess", centers, own.width, most.name, center.name))

    points = [SOURCE]
    features: list[Values] = []
    for i, level in enumerate(levels or architecture.levels):
        name, radius = f"levels.{i}", level.radius
        points.append(add(Sampling(f"{name}.sample", points[i], level.centers)).name)
        add(NeighborSearch(name, points[i + 1], points[i], level.k, radius))
        if architecture.delayed:
            given = [positions(name, points[i]), *features[-1:]]
            last = mlp(name, points[i], given, architecture.levels[i].widths)
            features.append(delayed(name, points[-1], last))
            continue
        inputs: list[Values] = [
            add(CodedPositions(f"{name}.offsets", name, 3, True, offset_step(radius), radius))
        ]
        if features:
            inputs.append(
                add(Gathering(f"{name}.features", name, features[-1].width, features[-1].name))
            )
        elif architecture.positions:
            inputs.append(positions(name, name))
        last = mlp(name, name, inputs, architecture.levels[i].widths)
        features.append(add(Maximum(f"{name}.pool", points[-1], last.width, last.name)))
    last = mlp(
        "summary",
        points[-1],
        [positions("summary", points[-1]), features[-1]],
        architecture.summary,
    )
    last = add(Maximum("summary.pool", FRAME, last.width, last.name))
    if architecture.ups:
        count, skipped = len(features), [positions("ups", SOURCE), *features]
        for i in range(count):
            add(NeighborSearch(f"ups.{count - i}", points[i], points[i + 1], BLENDED))
        for number, widths in enumerate(architecture.ups):
            name, own = f"ups.{number}", skipped[count - number]
            if number:
                last = add(Blend(f"{name}.blend", own.rows, last.width, last.name, name))
            last = mlp(name, own.rows, [last, own], widths)
    logits = mlp("head", last.rows, [last], (*architecture.head, architecture.outputs))
    return NetworkDescription(architecture.points, steps, logits.name)


def _widths(given: Widths) -> Widths:
    if not isinstance(given, tuple | list) or not given:
        raise InputError(f"widths={given} is impossible. Give the width of one or more layers.")
    return tuple(whole("width", width, most=4096) for width in given)


_STANDARD_LEVELS = Level(512, 0.2, 32, (64, 64, 128)), Level(128, 0.4, 64, (128, 128, 256))
_PRESETS = {
    ("classify", "small"): Architecture(
        points=1024,
        levels=(Level(128, 0.25, 8, (16, 48)), Level(32, 0.6, 12, (48, 96))),
        summary=(128, 256),
        head=(128,),
        outputs=2,
        positions=True,
        dropout=0.3,
    ),
    ("segment", "small"): Architecture(
        points=2048,
        levels=(Level(256, 0.2, 16, (16, 32)), Level(64, 0.4, 12, (32, 64))),
        summary=(64, 128),
        ups=((64,), (32,), (32,)),
        head=(16,),
        outputs=2,
        positions=True,
    ),
    ("classify", "standard"): Architecture(
        points=1024,
        levels=_STANDARD_LEVELS,
        summary=(256, 512, 1024),
        head=(512, 256),
        outputs=2,
        dropout=0.5,
    ),
    ("segment", "standard"): Architecture(
        points=2048,
        levels=_STANDARD_LEVELS,
        summary=(256, 512, 1024),
        ups=((256, 256), (256, 128), (128, 128, 128)),
        head=(128,),
        outputs=2,
        dropout=0.5,
    ),
}
