"""`rtl/driver/`: a driver in C99 that needs no library and no heap."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from streamgrid.dataflow.graph import Graph, Stage, has_pixels, identifier, is_compact
from streamgrid.dataflow.operators.output import PIXEL
from streamgrid.dataflow.tracing.parameters import Parameter
from streamgrid.dataflow.types import SLOT, Field
from streamgrid.driver.beats import Port, RawPort, bytes_of, port_of
from streamgrid.driver.description import parameter_labels
from streamgrid.driver.weight_image import weight_image
from streamgrid.rtl_templates.export.rendering import rendered
from streamgrid.rtl_templates.verilog import Rtl

# The words of C and C++, and the macros in lower case that compilers and their headers define.
_RESERVED = """
alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class compl
complex concept const consteval constexpr constinit continue decltype default delete do double else
enum errno explicit export extern false float for friend goto if inline int int64_t linux long
mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public
register requires restrict return short signed sizeof static stderr stdin stdout struct switch
template this throw true try typedef typeid typename typeof union unix unsigned using valid virtual
void volatile while xor xor_eq
"""


@dataclass(frozen=True)
class _Member:
    """A field under its name in C, at `offset` in its token."""

    name: str
    field: Field
    offset: int

    @property
    def size(self) -> int:
        return bytes_of(self.field)

    @property
    def extent(self) -> str:
        return f"[{self.field.count}]" if self.field.count else ""


@dataclass(frozen=True)
class _Stream:
    """`placed_by` is the field that says which input token an output's token belongs to."""

    name: str
    stage: Stage
    port: Port
    members: list[_Member]
    placed_by: _Member | None

    @property
    def is_floats(self) -> bool:
        return isinstance(self.port, RawPort)

    @property
    def is_compact(self) -> bool:
        return is_compact(self.stage)


@dataclass(frozen=True)
class _Number:
    """One number of a parameter. `value` is the C that gives it in the user's units."""

    parameter: Parameter
    label: str
    value: str
    default: str
    offset: int


def driver_files(rtl: Rtl) -> dict[str, str]:
    graph, image = rtl.top.plan.graph, weight_image(rtl.top.plan.graph)
    sources = [s for s in graph.point_sources if s.operator is not graph.packet_source]
    settable = {p.name: p for p in graph.parameters.values() if not p.is_constant}
    members = _c_names(settable)
    values = {
        "p": rtl.name,
        "P": rtl.name.upper(),
        "ports": rtl.ports,
        "graph": graph,
        "origin_multiple": math.lcm(*(stage.origin_multiple for stage in graph.point_sources)),
        "inputs": [_stream(stage) for stage in sources],
        "outputs": [_stream(stage) for stage in graph.outputs],
        "settable": {members[name]: parameter for name, parameter in settable.items()},
        "numbers": _numbers(graph, members),
        "beat": next((port_of(s) for s in graph.sources if s.operator.once_a_frame), None),
        "registers": rtl.registers,
        "table_bytes": len(image),
    }
    files = {f"{rtl.name}.{kind}": rendered(f"driver.{kind}", **values) for kind in "hc"}
    if image:
        rows = (", ".join(map(str, image[at : at + 16])) for at in range(0, len(image), 16))
        files[f"{rtl.name}_tables.c"] = rendered("tables.c", rows=rows, **values)
    return {f"driver/{name}": text for name, text in files.items()}


def _c_names(names: Iterable[str]) -> dict[str, str]:
    chosen, taken = dict[str, str](), set(_RESERVED.split())
    for name in names:
        # Macros are in upper case, and names that start with _ are the compiler's.
        own = re.sub(r"^(?![a-z])", "n", identifier(name).lower())
        while own in taken:
            own += "_"
        taken.add(chosen.setdefault(name, own))
    return chosen


def _stream(stage: Stage) -> _Stream:
    port = port_of(stage)
    names = _c_names(port.fields)
    members = {n: _Member(names[n], field, port.offsets[n]) for n, field in port.fields.items()}
    shuffled = stage.operator.type.shuffled and not is_compact(stage)
    placed_by = members[PIXEL] if has_pixels(stage) else members.get(SLOT) if shuffled else None
    side = "in" if port.name.startswith("s_") else "out"
    return _Stream(f"{side}_{stage.port}", stage, port, list(members.values()), placed_by)


def _numbers(graph: Graph, members: dict[str, str]) -> list[_Number]:
    labels, numbers = parameter_labels(graph), []
    for source in (stage for stage in graph.sources if stage.operator.once_a_frame):
        for key, each in graph.parameters.items():
            element = "" if each.element is None else f"[{each.element}]"
            given = None if each.is_constant else f"values->{members[each.name]}{element}"
            is_number = each.default is not None and math.isfinite(each.default)
            default = repr(float(each.default or 0)) if is_number else "DBL_MAX"
            offset = port_of(source).offsets[key]
            numbers.append(_Number(each, labels[key], given or default, default, offset))
    return numbers
