"""The one description of a network. Its scales, its passes in torch and its graph all follow it.

It is a list of steps, each of which reads earlier ones by name. A step's `rows` name what it has
one of: `SOURCE` for each point, a `Sampling` for each pick, a `NeighborSearch` for each slot of
each list, or `FRAME` for the whole frame.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import TypeVar, get_args

from streamgrid.dataflow.operators.rounding import WEIGHT_BITS

SOURCE, FRAME = "points", "frame"
BLENDED = 3


@dataclass(frozen=True)
class Sampling:
    """`count` of the points `of`, each the farthest from those before it."""

    name: str
    of: str
    count: int


@dataclass(frozen=True)
class NeighborSearch:
    """The `k` nearest references of each query, within `radius` if there is one.

    With `first` they are the first in the ball instead. With `among`, distances are between the
    features of that step. With `slots`, the `k` are those places of a longer list.
    """

    name: str
    queries: str
    references: str
    k: int
    radius: float | None = None
    first: bool = False
    among: str | None = None
    slots: tuple[int, ...] = ()

    @property
    def depth(self) -> int:
        """The length of the list that is searched for."""
        return max(self.slots) + 1 if self.slots else self.k

    @property
    def has_engine(self) -> bool:
        """Whether the approximation's engine and deadline apply. Others scan their whole window."""
        return not self.first and self.among is None


@dataclass(frozen=True)
class Values:
    """A step that gives `width` numbers for each of its `rows`."""

    name: str
    rows: str
    width: int

    @property
    def reads(self) -> tuple[str, ...]:
        """The steps whose numbers it takes."""
        return ()


@dataclass(frozen=True)
class Attributes(Values):
    """The input's channels after x, y and z, as signed bytes that count in `steps`."""

    steps: tuple[float, ...] = ()


@dataclass(frozen=True)
class CodedPositions(Values):
    """Positions as signed bytes that count in `step`; if `relative`, less their query's.

    In floats they are measured in `unit`.
    """

    relative: bool = False
    step: float = 0.0
    unit: float = 1.0


@dataclass(frozen=True)
class LinearLayer(Values):
    """A linear layer on `inputs` side by side, and then a ReLU with `slope` below zero.

    An input with fewer rows is repeated, as a query's features are for each of its neighbours.
    """

    inputs: tuple[str, ...]
    slope: float = 0.0
    weight_bits: int = WEIGHT_BITS

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs


@dataclass(frozen=True)
class Derived(Values):
    """A step that moves or combines the rows `of` one other, and keeps its channels."""

    of: str

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.of,)


@dataclass(frozen=True)
class Gathering(Derived):
    """The values at each pick of a sample, or at each neighbour that a search found."""


@dataclass(frozen=True)
class Maximum(Derived):
    """The greatest value in each query's list, or in the frame."""


@dataclass(frozen=True)
class Mean(Derived):
    """The mean of each query's list or of the frame, as signed bytes of `finer` more bits."""

    finer: int = 0


@dataclass(frozen=True)
class Blend(Derived):
    """The mean of the neighbours that `search` found, weighted by 1 / distance ** `power`."""

    search: str
    power: int = 2


@dataclass(frozen=True)
class Excess(Derived):
    """By how much each value is above that of the step `over`, which counts alike; or else zero."""

    over: str

    @property
    def reads(self) -> tuple[str, ...]:
        return self.of, self.over


@dataclass(frozen=True)
class Dropout(Derived):
    """Drops values in training, and is only a wire in hardware."""

    rate: float


NetworkStep = (
    Sampling
    | NeighborSearch
    | Attributes
    | CodedPositions
    | LinearLayer
    | Gathering
    | Maximum
    | Mean
    | Blend
    | Excess
    | Dropout
)
Kind = TypeVar("Kind")
# What a file calls each kind of step.
_STORED_AS = {kind: kind.__name__ for kind in get_args(NetworkStep)} | {
    Sampling: "Sample",
    NeighborSearch: "Search",
    CodedPositions: "Coordinates",
    LinearLayer: "Dense",
    Gathering: "Gather",
}


class NetworkDescription:
    """The `steps` from frames of `points` points to the layer that gives the `logits`."""

    def __init__(self, points: int, steps: Iterable[NetworkStep], logits: str) -> None:
        self.points, self.logits = points, logits
        self.steps = {step.name: step for step in steps}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NetworkDescription) and vars(self) == vars(other)

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [step for step in self.steps.values() if isinstance(step, kind)]

    def values(self, name: str) -> Values:
        step = self.steps[name]
        assert isinstance(step, Values)
        return step

    def search(self, rows: str) -> NeighborSearch | None:
        """The search whose neighbours `rows` are, if they are any."""
        step = self.steps.get(rows)
        return step if isinstance(step, NeighborSearch) else None

    def input_width(self, layer: LinearLayer) -> int:
        return sum(self.values(name).width for name in layer.inputs)

    @property
    def channels(self) -> int:
        """The numbers of an input point."""
        return 3 + sum(step.width for step in self.all(Attributes))

    @property
    def outputs(self) -> int:
        return self.values(self.logits).width

    @property
    def task(self) -> str:
        return "classify" if self.values(self.logits).rows == FRAME else "segment"

    @property
    def is_local(self) -> bool:
        """Whether nothing is pooled over the frame, so that a frame may have any length."""
        return all(step.rows != FRAME for step in self.all(Values))

    def scales(self, step_of: Callable[[LinearLayer], float]) -> dict[str, list[float]]:
        """What one count of each channel stands for, given that of each layer's output."""
        scales: dict[str, list[float]] = {}
        for step in self.all(Values):
            if isinstance(step, Derived):
                finer = step.finer if isinstance(step, Mean) else 0
                scales[step.name] = [scale / 2**finer for scale in scales[step.of]]
            elif isinstance(step, Attributes):
                scales[step.name] = list(step.steps)
            elif isinstance(step, CodedPositions):
                scales[step.name] = [step.step / step.unit] * step.width
            elif isinstance(step, LinearLayer):
                scales[step.name] = [step_of(step)] * step.width
        return scales

    def needed_for(self, names: Iterable[str]) -> NetworkDescription:
        """Without the steps that neither the logits nor `names` depend on."""
        needed = {self.logits, *names, *(step.name for step in self.all(Attributes))}
        for step in reversed(self.steps.values()):
            if step.name in needed:
                needed |= _needs(step)
        kept = [step for step in self.steps.values() if step.name in needed]
        return NetworkDescription(self.points, kept, self.logits)

    def to_json(self) -> dict[str, object]:
        steps = [{"kind": _STORED_AS[type(step)], **asdict(step)} for step in self.steps.values()]
        return {"points": self.points, "steps": steps, "logits": self.logits}

    @classmethod
    def from_json(
        cls, points: int, steps: list[Mapping[str, object]], logits: str
    ) -> NetworkDescription:
        kinds = {name: kind for kind, name in _STORED_AS.items()}

        def step(stored: Mapping[str, object]) -> NetworkStep:
            given = {n: tuple(v) if isinstance(v, list) else v for n, v in stored.items()}
            return kinds[given.pop("kind")](**given)

        description, known = cls(points, map(step, steps), logits), {SOURCE, FRAME}
        for each in description.steps.values():
            if missing := _needs(each) - known:
                raise ValueError(f"step {each.name} needs {min(missing)}, which is not before it")
            known.add(each.name)
        return description


def _needs(step: NetworkStep) -> set[str]:
    if isinstance(step, Sampling):
        return {step.of}
    if isinstance(step, NeighborSearch):
        return {step.queries, step.references, step.among or step.queries}
    return {step.rows, *step.reads, step.search if isinstance(step, Blend) else step.rows}
