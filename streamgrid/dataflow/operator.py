"""What an operator declares, so that it can be scheduled without knowing what it computes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from streamgrid.dataflow.joins import InStep, check_join
from streamgrid.dataflow.logic import Logic
from streamgrid.dataflow.provenance import SourceLine, calling_line
from streamgrid.dataflow.table import Table
from streamgrid.dataflow.timing import Loops, Timing, span_of
from streamgrid.dataflow.types import StreamType
from streamgrid.errors import GraphError, InputError

if TYPE_CHECKING:
    from streamgrid.dataflow.multiplier import Multiplier
    from streamgrid.dataflow.search import Search
    from streamgrid.dataflow.stream import Stream
    from streamgrid.dataflow.tracing.parameters import Parameter

PARAMS = "params"
MAX_LANES = 256
MAX_STAGES = 1000


class StageError(GraphError):
    """An error whose message already names its stage."""


@dataclass(frozen=True)
class RandomAccess:
    """Each firing addresses its own `block` of tokens, `before` older and `after` newer ones.

    Address 0 is the first token of the oldest block. `accesses` are the cycles in which the
    operator gives an address; `done` is the last of them in each firing. If it `alternates`, its
    addresses are even and odd in turn, so that another reader can use the other half of a memory.
    """

    block: int
    before: int
    after: int
    accesses: Timing
    done: Timing
    alternates: bool = False

    @property
    def addresses(self) -> int:
        return (self.before + 1 + self.after) * self.block


@dataclass(frozen=True)
class Read:
    """One read port on `input`: when each token is first and last needed.

    Data arrives one cycle after a read, and stays until the next arrives.
    """

    input: str
    first: Timing
    last: Timing
    random: RandomAccess | None = None

    @property
    def accesses(self) -> Timing:
        """When the port reads its buffer."""
        return self.random.accesses if self.random else self.last

    @classmethod
    def in_order(cls, input: str, timing: Timing) -> Read:
        """Takes each token once, in its cycle of `timing`."""
        return cls(input, timing, timing)

    @classmethod
    def window(
        cls,
        input: str,
        firings: Timing,
        within: Loops,
        block: int,
        before: int = 0,
        after: int = 0,
        *,
        alternates: bool = False,
    ) -> Read:
        """One firing for each block, which reads at addresses of its choice in `within` loops."""
        done = firings.delayed(span_of(within))
        return cls(
            input,
            firings.shifted(-after).each((block, 0)),
            done.shifted(before).each((block, 0)),
            RandomAccess(block, before, after, firings.each(*within), done, alternates),
        )


@dataclass(frozen=True)
class Schedule:
    """An operator's read ports, by name, and its writes, in cycles from its start."""

    reads: Mapping[str, Read]
    write: Timing


@dataclass(frozen=True)
class Memory:
    """A memory inside an operator, and its accesses in one period.

    Where a kernel counts `{name}_reads` and `{name}_writes`, all memories of that name share those.
    One of `banks` behind a crossbar costs as much to reach as a memory of their whole size.
    """

    depth: int
    width: int
    reads: int
    writes: int
    holds_weights: bool = False
    name: str = ""
    banks: int = 1

    @property
    def bits(self) -> int:
        return self.depth * self.width


class _WithRecipe:
    """Keeps the call that made it, by which a baseline makes it again on other streams."""

    recipe: partial[Operator]
    # For the header of its Verilog.
    made_at: SourceLine | None

    def __new__(cls, /, *args: object, **keywords: object) -> Self:
        made = super().__new__(cls)
        made.recipe = partial(cast(Callable[..., Operator], cls), *args, **keywords)
        made.made_at = calling_line()
        return made


class Operator(_WithRecipe):
    """A stage of a graph. A subclass sets `type`, its output's, and gives `schedule`.

    `live` is the set of output fields that something reads; the others need not be built.
    An operator with `parameters` has one more input, `params`, of one token a period.
    """

    type: StreamType
    parameters: tuple[Parameter, ...] = ()
    # The search of which it is a stage, and the users' Verilog files from which it is built.
    search: Search | None = None
    files: Sequence[Path] = ()
    # Whether its time is known in advance. If not, its schedule is a lower bound, with no RTL.
    is_static = True
    # Whether a frame of any length has one chunk of its tokens, so that a port moves only that.
    once_a_frame = False
    # Whether it has shapes and rates but no computation. Its tokens then have no valid bit.
    declared = False
    # The steps of which the frame's origin must be a multiple.
    origin_multiple = 1
    # Whether it takes its input as rows of pixels, so that a missing one must keep its slot.
    reads_image = False
    # Whether its x, y and z are as the sensor measured them.
    measures = False
    # Of a source: whether it takes data as a sensor or a file has it, with no host to prepare it;
    # and whether parameters stay as they are until a new beat of them comes.
    is_raw = False
    holds_parameters = False
    # Whether a frame leaves something in it for the next. Its kernel takes and returns that.
    keeps_state = False
    # Of a port: whether it is wired to another graph, and not to a host's memory.
    on_chip = False
    # The output field, if any, by which it sorts its tokens.
    sorted_by: str | None = None
    # The sources whose tokens it joins.
    in_step: tuple[InStep, ...] = ()
    _longest_chain = 0

    def __init__(self, name: str | None = None, /, **inputs: Stream) -> None:
        if not isinstance(name, str | None):
            raise GraphError(
                f"a stage's name must be text, not {name!r}. Give settings by keyword."
            )
        self.name = name or self.kind
        self.inputs = inputs

    @property
    def kind(self) -> str:
        """Its class's name in lower case, as the report gives it."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", self.__class__.__name__).lower()

    @property
    def output(self) -> Stream:
        """The stream that it writes."""
        from streamgrid.dataflow.stream import Stream

        chains = (stream.producer._longest_chain for stream in self.inputs.values())
        self._longest_chain = 1 + max(chains, default=0)
        check_stage_count(self._longest_chain)
        return Stream(self)

    def join(self, lead: Stream, *others: Stream) -> None:
        """Refuses unless the tokens of `others` belong with those of `lead` that they meet."""
        with blaming(self.name):
            pairs = [check_join(lead.type, other.type) for other in others]
        self.in_step += tuple(pair for pair in pairs if pair)

    def needs(self, live: Set[str]) -> Mapping[str, Set[str]]:
        """The fields that it reads of each input."""
        return {name: set(stream.type.fields) for name, stream in self.inputs.items()}

    def busy_cycles(self) -> int:
        """The shortest period in which it can do a period's work."""
        types = [self.type, *(stream.type for stream in self.inputs.values())]
        return max(t.tokens for t in types) // self.type.lanes

    def foldings(self) -> Sequence[int]:
        """The foldings that a target may choose from, least hardware first; none if it is set."""
        return ()

    def fold(self, folding: int) -> None:
        """Sets all that follows from one of `foldings`. A target calls it on a shallow copy."""
        raise NotImplementedError

    def at_pace(
        self, period: int, arriving: Mapping[str, Timing], live: Set[str], multiplier: Multiplier
    ) -> Self:
        """Itself, or a copy that shares its hardware over the cycles that its tokens leave idle."""
        return self

    def period_divisor(self) -> int:
        """A number that must divide the period."""
        return self.type.chunks

    def schedule(self, period: int, arriving: Mapping[str, Timing]) -> Schedule:
        """Its timing, given when each input would be written if every stage started early."""
        raise NotImplementedError

    def losses(self) -> Stream | None:
        """Each frame's count of the tokens that it had no room for, if it can lose any."""
        return None

    def overflow_warning(self, lost: int) -> str | None:
        """What to tell the user about so many `losses`."""
        return None

    def memories(self, live: Set[str]) -> list[Memory]:
        """The memories inside it; its input buffers are the plan's."""
        return []

    def loaded_tables(self, live: Set[str]) -> Sequence[Table]:
        """The tables that `s_axis_weights` fills after a reset, each under a name of its own."""
        return ()

    def built_from(self, live: Set[str]) -> Logic | None:
        """Its logic. With None, that is taken to be a busy cycle's share of its `activity`."""
        return None

    def activity(self, live: Set[str]) -> Mapping[str, int]:
        """Events in one period, such as `distance_evaluations`."""
        logic = self.built_from(live)
        return logic.events(self.busy_cycles()) if logic else {}

    def resources(self, live: Set[str]) -> Mapping[str, int]:
        """Units that it is built from, such as `distance_units`."""
        return {}

    def notes(self) -> Mapping[str, int | str]:
        """More entries for its stage in the report."""
        return {}

    def refuse(self, reason: str) -> GraphError:
        """An error to raise, which names the stage."""
        return StageError(f"stage {self.name!r}: {reason}")


@contextmanager
def blaming(stage: str) -> Iterator[None]:
    """Names `stage` in any error about its settings or expressions."""
    try:
        yield
    except StageError:
        raise
    except InputError as error:
        raise StageError(f"stage {stage!r}: {error}") from error


def check_stage_count(stages: int) -> None:
    """Refuses too many `stages`, among which the outputs do not count."""
    if stages > MAX_STAGES:
        raise GraphError(
            f"the graph has more than {MAX_STAGES:,} stages, the limit. Plan it in parts."
        )


def divisors(number: int, most: int = MAX_LANES) -> list[int]:
    return [n for n in range(1, min(number, most) + 1) if number % n == 0]


def paced(arriving: Timing, lanes: int, *groups: int) -> Timing:
    """Reads at the writer's cadence, for the least buffer, or evenly if that cannot be grouped."""
    if arriving.lanes == lanes and all(arriving.grouped(size) for size in groups):
        return arriving.from_zero()
    return Timing.even(arriving.period, arriving.tokens, lanes)


def groups_of(timing: Timing, size: int) -> tuple[Timing, Loops]:
    """`timing.grouped(size)`, for a timing that `paced` made for that size."""
    grouped = timing.grouped(size)
    assert grouped is not None
    return grouped
