"""A user's hardware, in Verilog or Amaranth, as one Verilog module with known ports."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from amaranth.lib import wiring

from streamgrid.errors import InputError
from streamgrid.rtl_templates.verilog import component_module

_UNPLACED = "streamgrid_block"


@dataclass(frozen=True)
class Verilog:
    """The module named `module` in `file`, which also holds every module that it uses.

    `parameters` are integers for the module's own.
    """

    file: str | PathLike[str]
    module: str
    parameters: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Circuit:
    """`text` defines `module`, and goes into a design as `file_name`."""

    module: str
    file_name: str
    text: str
    ports: frozenset[str]
    parameters: Mapping[str, int] = field(default_factory=dict)
    path: Path | None = None


def circuit_of(design: Verilog | wiring.Component) -> Circuit:
    if isinstance(design, Verilog):
        return _from_file(design)
    if not isinstance(design, wiring.Component):
        raise InputError(f"{design!r} is neither Verilog(file, module) nor an Amaranth component.")
    # Named by its content, so that equal blocks share a module and others never clash.
    text = component_module(_UNPLACED, design)
    module = f"{_UNPLACED}_{zlib.crc32(text.encode()):08x}"
    ports = frozenset({"clk", "rst", "enable", *design.signature.members})
    return Circuit(module, f"{module}.v", text.replace(_UNPLACED, module), ports)


def _from_file(design: Verilog) -> Circuit:
    path = Path(design.file).resolve()
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{design.file} cannot be read: {error.strerror}.") from error
    for name, value in design.parameters.items():
        if not isinstance(value, int):
            raise InputError(f"the Verilog parameter {name} must be an integer, not {value!r}.")
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)
    header = re.search(rf"\bmodule\s+{re.escape(design.module)}\b([^;]*);", code)
    if header is None:
        found = ", ".join(re.findall(r"\bmodule\s+(\w+)", code)) or "none"
        raise InputError(f"{design.file} has no module {design.module!r}; it has {found}.")
    stem = re.sub(r"\W", "_", path.stem, flags=re.ASCII)
    name = f"{stem}_{zlib.crc32(text.encode()):08x}{'.sv' if path.suffix == '.sv' else '.v'}"
    return Circuit(design.module, name, text, _ports_in(header[1]), design.parameters, path)


def _ports_in(header: str) -> frozenset[str]:
    """A module's ports, but for outputs of its own, which may stay open."""
    header = re.sub(r"\(\*.*?\*\)|`(?:ifn?def|elsif)\s+\w+|`\w+", " ", header, flags=re.DOTALL)
    # The ports are in the last brackets, after any parameters. Ranges and values have their own.
    while (inner := re.sub(r"\[[^][]*\]|\{[^{}]*\}", " ", header)) != header:
        header = inner
    depth, opening = 0, 0
    for place, letter in enumerate(header):
        opening = place if letter == "(" and depth == 0 else opening
        depth += (letter == "(") - (letter == ")")
    ports, is_output = set(), False
    for declaration in header[opening + 1 :].split(","):
        words = re.findall(r"[A-Za-z_][\w$]*", declaration.partition("=")[0])
        if words and words[0] in ("input", "output", "inout"):
            is_output = words[0] == "output"
        if words and (not is_output or words[-1].startswith("out_")):
            ports.add(words[-1])
    return frozenset(ports)
