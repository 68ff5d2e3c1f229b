"""A pipeline's stages in order, with only the fields that its outputs need."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import TypeVar

from streamgrid import plugins
from streamgrid.cloud.approximation import AUTO, Approximation
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.operator import PARAMS, Operator, check_stage_count
from streamgrid.dataflow.operators.compact import OverflowOutput
from streamgrid.dataflow.operators.declared import DeclaredOutput, DeclaredStage
from streamgrid.dataflow.operators.hand_over import Handed, HandingOutput, ReplaySource
from streamgrid.dataflow.operators.output import Output
from streamgrid.dataflow.operators.packets import PacketSource
from streamgrid.dataflow.operators.source import Parameters, Source
from streamgrid.dataflow.stream import Compacted, Stream
from streamgrid.dataflow.types import SLOT, XYZ, Field
from streamgrid.errors import GraphError

AnyOperator = TypeVar("AnyOperator", bound=Operator)

_STEADY_CHUNKS = 3


@dataclass(frozen=True, eq=False)
class Stage:
    """An operator under its unique `name`, with the stage and the fields behind each input.

    `port` tells a source's or an output's AXI port from the others. `folding` is a target's choice.
    `origin_multiple` and `is_image` are what it and the stages after it ask of its points.
    """

    name: str
    operator: Operator
    producers: Mapping[str, str]
    needs: Mapping[str, Mapping[str, Field]]
    fields: Mapping[str, Field]
    port: str = ""
    origin_multiple: int = 1
    is_image: bool = False
    folding: int | None = None

    @property
    def live(self) -> frozenset[str]:
        return frozenset(self.fields)

    def folded(self, folding: int) -> Stage:
        """The stage with a copy of its operator, built with one of its foldings."""
        operator = copy.copy(self.operator)
        operator.fold(folding)
        return replace(self, operator=operator, folding=folding)


class Graph:
    """Everything that the named output streams depend on: `Graph(keep=spread <= allowed)`.

    It is a value to hand to a command, a backend or `encode`; its members are internal.
    """

    # A target sets this where a longer period than any stage needs lets maps share more.
    least_period = 1

    def __init__(self, /, **outputs: Stream | Compacted) -> None:
        if not outputs:
            raise GraphError("a graph needs an output, as in Graph(result=stream).")
        for name, stream in outputs.items():
            if not isinstance(stream, Stream | Compacted):
                raise GraphError(f"stage {name!r}: an output must be a stream, not {stream!r}.")
        ports = [_output(name, stream) for name, stream in outputs.items()]
        operators = _upstream_first([*ports, *_overflows(_upstream_first(ports))])
        sources = [op for op in operators if isinstance(op, Source)]
        _check_sources(sources)
        wanted = [parameter for op in operators for parameter in op.parameters]
        params = Parameters(wanted, sources) if wanted else None
        self.origin = sources[0].type.origin
        self.parameters = params.members if params else {}
        self.stages = _stages([params, *operators] if params else operators, params)
        _check_array_names(self.outputs)
        real_first = sorted(self.point_sources, key=lambda s: s.operator.declared)
        self.approximations = {s.name: s.operator.type.approximation for s in real_first}

    @property
    def sources(self) -> list[Stage]:
        return [stage for stage in self.stages.values() if isinstance(stage.operator, Source)]

    @property
    def point_sources(self) -> list[Stage]:
        return [stage for stage in self.sources if not stage.operator.once_a_frame]

    @property
    def packet_source(self) -> PacketSource | None:
        operators = (stage.operator for stage in self.stages.values())
        return next((op for op in operators if isinstance(op, PacketSource)), None)

    @property
    def replay_source(self) -> ReplaySource | None:
        operators = (stage.operator for stage in self.stages.values())
        return next((op for op in operators if isinstance(op, ReplaySource)), None)

    @property
    def keeps_state(self) -> bool:
        return any(stage.operator.keeps_state for stage in self.stages.values())

    @property
    def declared_sources(self) -> list[Stage]:
        return [stage for stage in self.sources if stage.operator.declared]

    @property
    def only_declared_sources(self) -> bool:
        return self.declared_sources == self.point_sources

    @property
    def chunks_to_fill(self) -> int:
        """The fewest chunks in a frame. Declared sources alone send enough to fill every buffer."""
        if not self.only_declared_sources:
            return 1
        operators = (stage.operator for stage in self.stages.values())
        windows = [op.chunks_held for op in operators if isinstance(op, DeclaredStage)]
        return _STEADY_CHUNKS + max(windows, default=0)

    @property
    def outputs(self) -> list[Stage]:
        return [stage for stage in self.stages.values() if isinstance(stage.operator, Output)]

    def _repr_svg_(self) -> str:
        return plugins.drawing("graph")(self)

    def with_stages(self, stages: Iterable[Stage]) -> Graph:
        """A copy in which `stages` replace their namesakes."""
        graph = copy.copy(self)
        graph.stages = self.stages | {stage.name: stage for stage in stages}
        return graph

    def rewired(self, stages: Mapping[str, Stage]) -> Graph:
        """A copy with those of `stages` that its ports need, and the fields that are then live."""
        names = {stage.operator: name for name, stage in stages.items()}

        def writers(op: Operator) -> Iterator[Operator]:
            return (stages[name].operator for name in stages[names[op]].producers.values())

        needed = set(_upstream_first((stages[s.name].operator for s in self.outputs), writers))
        graph = copy.copy(self)
        in_order = _upstream_first((op for op in names if op in needed), writers)
        graph.stages = _with_live_fields([stages[names[op]] for op in in_order])
        return graph

    def resolved(
        self, frames: Iterable[PointCloud], split: str = AUTO, resolution: float | str = AUTO
    ) -> Graph:
        """The same hardware, with its sources' `auto` settings as given, or else from `frames`."""
        given = [a.resolution for a in self.approximations.values() if a.resolution != AUTO]
        step = given[0] if given else resolution

        joined = [pair for stage in self.stages.values() for pair in stage.operator.in_step]
        # Only the given order keeps an image whole, or rows in step across unequal chunks.
        in_given_order = any(stage.is_image for stage in self.sources) or any(
            self.approximations[pair.first].chunk != self.approximations[pair.second].chunk
            for pair in joined
        )
        if split == AUTO and in_given_order:
            split = "serial"

        def settled(approximation: Approximation) -> Approximation:
            own = split if approximation.split == AUTO else approximation.split
            return replace(approximation, split=own, resolution=step).resolved(frames)

        chosen = {name: settled(each) for name, each in self.approximations.items()}
        coarsest = max((float(each.resolution) for each in chosen.values()), default=1.0)
        graph = copy.copy(self)
        graph.approximations = {n: replace(a, resolution=coarsest) for n, a in chosen.items()}
        return graph


def identifier(name: str) -> str:
    """`name` in the letters that Verilog and file systems allow."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:64]


def array_names(stage: Stage) -> dict[str, tuple[str, ...]]:
    """An output's arrays and their fields: `name` for one field or x, y, z, else `name_field`."""
    name, fields = stage.operator.name, [field for field in stage.fields if field != SLOT]
    if len(fields) == 1:
        return {name: (fields[0],)}
    points = {name: XYZ} if set(XYZ) <= set(fields) else {}
    return points | {f"{name}_{f}": (f,) for f in fields if not (points and f in XYZ)}


def is_compact(stage: Stage) -> bool:
    return isinstance(stage.operator, Output) and stage.operator.compact


def has_pixels(stage: Stage) -> bool:
    """Whether it is a compact output that sends each token's place, and then their count."""
    return isinstance(stage.operator, Output) and stage.operator.pixels


def is_held(stage: Stage) -> bool:
    """Whether it is the source of parameters that serve every frame until another beat comes."""
    return stage.operator.once_a_frame and stage.operator.holds_parameters


def _output(name: str, given: Stream | Compacted) -> Output:
    if isinstance(given, Stream):
        return (DeclaredOutput if given.producer.declared else Output)(name, given)
    if isinstance(given, Handed):
        return HandingOutput(name, given.stream, given.to)
    if given.stream.producer.declared:
        raise given.stream.producer.refuse("a declared stream has no valid bit to compact by.")
    return Output(name, given.stream, compact=True, pixels=given.pixels)


def _overflows(operators: list[Operator]) -> list[Output]:
    losses = {op: lost for op in operators if (lost := op.losses()) is not None}
    names = _unique_names(list(losses))
    return [OverflowOutput(f"{name}_overflow", op, losses[op]) for op, name in names.items()]


def _writers(op: Operator) -> Iterator[Operator]:
    return (stream.producer for stream in op.inputs.values())


def _upstream_first(
    outputs: Iterable[Operator], writers: Callable[[Operator], Iterator[Operator]] = _writers
) -> list[Operator]:
    done: dict[Operator, None] = {}
    for started, output in enumerate(outputs, 1):
        path = [output]
        while path:
            waiting = next((op for op in writers(path[-1]) if op not in done), None)
            if waiting is None:
                done[path.pop()] = None
            elif waiting in path:
                loop = " -> ".join(op.name for op in reversed(path[path.index(waiting) :]))
                raise waiting.refuse(f"it is on a cycle ({loop}); a stream cannot feed itself.")
            else:
                path.append(waiting)
            # The limit is on what a user writes, not on what the planner adds.
            if writers is _writers:
                check_stage_count(len(done) + len(path) - started)
    return list(done)


def _check_sources(sources: list[Source]) -> None:
    seen = set()
    for source in sources:
        if source.name in seen or (source.name == PARAMS and not source.declared):
            raise source.refuse("another port has this name. Give each source its own.")
        seen.add(source.name)
        if source.type.open_frames != sources[0].type.open_frames:
            raise source.refuse(f"it and {sources[0].name!r} must both set chunks=N, or neither.")
        if source.type.origin != sources[0].type.origin:
            raise source.refuse(f"it and {sources[0].name!r} must have the same origin.")
        if isinstance(source, PacketSource) and len(sources) > 1:
            raise source.refuse(
                "a design that takes packets has no other source. Share its stream."
            )
        if isinstance(source, ReplaySource) and len(sources) > 1:
            raise source.refuse("a graph that is handed its frames has no other source.")
    steps = {source.type.approximation.resolution for source in sources} - {AUTO}
    if len(steps) > 1:
        raise sources[-1].refuse("the sources of a graph must have the same resolution.")


def _check_array_names(outputs: list[Stage]) -> None:
    """Refuses two result arrays of one name. A declared stage's output is no result."""
    taken = {"offsets": "the frames' offsets"}
    for stage in outputs:
        output = stage.operator
        if isinstance(output, DeclaredOutput):
            continue
        extras = ["offsets", "valid"] if output.type.filtered else ["offsets"]
        extras = ["offsets", "valid", "rows"] if has_pixels(stage) else extras
        for array in (*array_names(stage), *(f"{output.name}_{extra}" for extra in extras)):
            if array in taken:
                raise output.refuse(
                    f"its array {array!r} clashes with {taken[array]}. Rename the output."
                )
            taken[array] = f"an array of output {output.name!r}"


def _claim_to_name(op: Operator) -> tuple[bool, ...]:
    return (
        isinstance(op, Source),
        op.declared and not isinstance(op, Source),
        isinstance(op, Output),
    )


def _unique_names(operators: list[AnyOperator]) -> dict[AnyOperator, str]:
    """Numbers repeated names. Sources, declared stages and outputs are the first to keep theirs."""
    names: dict[AnyOperator, str] = {}
    taken: set[str] = set()
    for op in sorted(operators, key=_claim_to_name, reverse=True):
        name = f"{op.name}.output" if isinstance(op, Output) and op.name in taken else op.name
        number = 1
        while name in taken:
            number += 1
            name = f"{op.name}_{number}"
        names[op] = name
        taken.add(name)
    return names


def _unique_ports(operators: Iterable[Operator]) -> dict[Operator, str]:
    """Names ports so that they differ even if case is ignored. Legal names have first choice."""
    ports: dict[Operator, str] = {}
    taken: set[str] = set()
    for op in sorted(operators, key=lambda op: identifier(op.name) != op.name):
        numbered = (f"{identifier(op.name)}_{number}" for number in count(2))
        ports[op] = next(
            p for p in chain([identifier(op.name)], numbered) if p.lower() not in taken
        )
        taken.add(ports[op].lower())
    return ports


def _stages(operators: list[Operator], params: Parameters | None) -> dict[str, Stage]:
    names = _unique_names(operators)
    ports = _unique_ports(op for op in operators if isinstance(op, Source))
    ports |= _unique_ports(op for op in operators if isinstance(op, Output))
    multiples = {op: op.origin_multiple for op in operators}
    images = {op.type.order.behind().of for op in operators if op.reads_image}
    stages = []
    for op in reversed(operators):
        producers = {name: stream.producer for name, stream in op.inputs.items()}
        if params and op.parameters:
            producers[PARAMS] = params
        for producer in producers.values():
            multiples[producer] = math.lcm(multiples[producer], multiples[op])
        writers = {name: names[producer] for name, producer in producers.items()}
        port, is_image = ports.get(op, ""), op in images
        stages.append(Stage(names[op], op, writers, {}, {}, port, multiples[op], is_image))
    return _with_live_fields(stages[::-1])


def _with_live_fields(stages: list[Stage]) -> dict[str, Stage]:
    """`stages`, which come writers first, with the fields that each must read and write."""
    operators = {stage.name: stage.operator for stage in stages}
    live: dict[str, set[str]] = {name: set() for name in operators}
    done = []
    for stage in reversed(stages):
        op = stage.operator
        if isinstance(op, Source | Output) or op.declared:
            live[stage.name] = set(op.type.fields)
        wanted = {PARAMS: {each.key for each in op.parameters}, **op.needs(live[stage.name])}
        needs = {}
        for port, writer in stage.producers.items():
            given = operators[writer].type
            if operators[writer].declared and not isinstance(op, Output):
                wanted[port] = set(given.fields)
            live[writer] |= set(wanted[port])
            needs[port] = given.only(wanted[port]).fields
        done.append(replace(stage, needs=needs, fields=op.type.only(live[stage.name]).fields))
    return {stage.name: stage for stage in reversed(done)}
