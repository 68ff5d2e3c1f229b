"""The register map of `--control axi-lite`, from which its hardware and its drivers are made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from streamgrid.cloud.fixed_point import Quantiser
from streamgrid.cloud.lidar.sequencing import Count
from streamgrid.dataflow.graph import Graph, identifier
from streamgrid.driver.description import Json, parameter_labels
from streamgrid.driver.encoding import raw_parameter
from streamgrid.driver.packets import PACKETS
from streamgrid.driver.weight_image import loaded_tables
from streamgrid.errors import InputError

PREFIX = "s_axil"
WORD_BITS, WORD_BYTES = 32, 4
_FIRST_PACKET_COUNTER, _FIRST_PARAMETER = 0x40, 0x100
_LEAST_ADDRESS_BITS = 12

STATUS = {
    "tables_loaded": "the tables are whole, or there are none",
    "busy": "a frame has started that is not yet done",
}
EVENTS = {
    "frame_started": "a frame started, and took its parameters",
    "frame_done": "every output has sent the end of a frame",
    "packet_lost": "a packet was lost, or overran the FIFO",
    "overflow": "a compaction lost tokens",
}


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    READ_WRITE = "read-write"
    CLEAR = "write 1 to clear"


@dataclass(frozen=True)
class Register:
    """The low `width` bits of a word. `flags` gives the meaning of each bit, if they have one.

    A word of a parameter has its key as `parameter`, and holds its bits from `shift` up.
    """

    name: str
    offset: int
    access: Access
    meaning: str
    width: int = WORD_BITS
    reset: int = 0
    flags: Mapping[str, str] | None = None
    parameter: str | None = None
    shift: int = 0

    @property
    def is_counter(self) -> bool:
        return self.access is Access.READ and self.name not in ("identity", "status")


@dataclass(frozen=True)
class RegisterMap:
    registers: Mapping[str, Register]

    def __iter__(self) -> Iterator[Register]:
        return iter(self.registers.values())

    def __getitem__(self, name: str) -> Register:
        return self.registers[name]

    @property
    def address_bits(self) -> int:
        return max(_LEAST_ADDRESS_BITS, *(each.offset.bit_length() for each in self))

    def parameter_words(self, raw: Mapping[str, int]) -> list[tuple[int, int]]:
        """The offset and the content of each register that holds a part of these parameters."""
        return [
            (each.offset, raw[each.parameter] >> each.shift & (1 << each.width) - 1)
            for each in self
            if each.parameter is not None
        ]


def register_map(graph: Graph, identity: int) -> RegisterMap:
    presets = _presets(graph)
    is_unset = int(len(presets) < len(graph.parameters))
    hold = "while it is 1, frames take no new parameters, and the first frame waits"
    counters = {
        "frames_started": "frames that have started",
        "frames_done": "frames that every output has ended",
        "input_stalls": "cycles in which a frame waited for an input",
        "output_stalls": "cycles in which an output had no room",
        "overflows": "tokens for which a compaction had no room",
    }
    registers = [
        Register(
            "identity", 0, Access.READ, "a checksum of the ports and the schedule", reset=identity
        ),
        Register("hold", 4, Access.READ_WRITE, hold, 1, is_unset),
        Register("status", 8, Access.READ, "the present state", len(STATUS), flags=STATUS),
        Register("irq_enable", 12, Access.READ_WRITE, "the events that set irq", 4, flags=EVENTS),
        Register("irq_status", 16, Access.CLEAR, "the events that have come", 4, flags=EVENTS),
        *(
            Register(name, 20 + WORD_BYTES * n, Access.READ, meaning)
            for n, (name, meaning) in enumerate(counters.items())
        ),
    ]
    if loaded_tables(graph):
        registers += [
            Register("table_restart", 0x28, Access.WRITE, "1 begins to load the tables again", 1),
            Register("table_data", 0x2C, Access.WRITE, "the image's next four bytes"),
        ]
    if graph.packet_source:
        registers.append(Register("flush", 0x30, Access.READ_WRITE, f"as {PACKETS}_flush", 1))
        registers += [
            Register(f"{PACKETS}_{name}", offset, Access.READ, f"as the pin {PACKETS}_{name}")
            for offset, name in zip(range(_FIRST_PACKET_COUNTER, 256, 4), Count, strict=False)
        ]
    registers += _parameter_registers(graph, presets)
    return RegisterMap({each.name: each for each in registers})


def describe_registers(registers: RegisterMap) -> dict[str, Json]:
    """The entry of `ports.json` for the register map."""
    listed: list[Json] = [
        {name: value for name, value in vars(each).items() if value is not None}
        for each in registers
    ]
    bus: dict[str, Json] = {"prefix": PREFIX, "address_bits": registers.address_bits}
    return {"control": {**bus, "data_bits": WORD_BITS, "interrupt": "irq", "registers": listed}}


def _presets(graph: Graph) -> dict[str, int]:
    """The raw default of each parameter whose default needs no frame's step or origin."""
    step = next(iter(graph.approximations.values())).resolution
    quantiser = Quantiser(1.0 if isinstance(step, str) else step, graph.origin or (0, 0, 0))
    presets = {}
    for key, parameter in graph.parameters.items():
        unit = parameter.field.unit
        lacks_step = isinstance(step, str) and unit.power
        if not lacks_step and (unit.axis is None or graph.origin is not None):
            # A default that is missing or does not fit is refused when a frame needs it.
            with suppress(InputError):
                presets[key] = raw_parameter(parameter, {}, quantiser)
    return presets


def _parameter_registers(graph: Graph, presets: Mapping[str, int]) -> Iterator[Register]:
    offset, taken = _FIRST_PARAMETER, set()
    labels = parameter_labels(graph)
    for key, parameter in graph.parameters.items():
        width, label = parameter.field.width, identifier(labels[key])
        for shift in range(0, width, WORD_BITS):
            size = min(WORD_BITS, width - shift)
            name = f"param_{label}".lower() + f"_word{shift // 32}" * (width > WORD_BITS)
            while name in taken:
                name += "_"
            taken.add(name)
            reset = presets.get(key, 0) >> shift & (1 << size) - 1
            meaning = f"bits {shift + size - 1} to {shift} of the parameter {label}"
            yield Register(name, offset, Access.READ_WRITE, meaning, size, reset, None, key, shift)
            offset += WORD_BYTES
