"""Amaranth names a signal after its variable by reading bytecode, which differs between Pythons.

Only a plain `name = Signal()` gives the same name on all. Other assignments must pass `name=`.
"""

import ast
from pathlib import Path

import pytest

import streamgrid

NAMED_BY_AMARANTH = {"Signal", "like", "ClockDomain", "Memory", "read_port", "write_port", "create"}


def takes_its_variables_name(value):
    match value:
        case ast.Tuple(elts=parts) | ast.BoolOp(values=parts):
            return any(map(takes_its_variables_name, parts))
        case ast.IfExp(body=one, orelse=other):
            return takes_its_variables_name(one) or takes_its_variables_name(other)
        case ast.Call(func=ast.Name(id="ClockDomain"), args=[_]):
            return False
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), keywords=keywords):
            return called in NAMED_BY_AMARANTH and not {"name", "path"} & {k.arg for k in keywords}
    return False


def lines_that_depend_on_python(source):
    lines = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Assign(targets=[_], value=ast.Call()):
                pass
            case ast.Assign(value=value) | ast.NamedExpr(value=value):
                lines += [node.lineno] * takes_its_variables_name(value)
    return lines


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("m, enable = Module(), Signal()", [1]),
        ("port = self.port = memory.read_port()", [1]),
        ("use(held := Signal.like(word), held)", [1]),
        ("enable = Signal()\nm, x = Module(), Signal(name='x')", []),
    ],
)
def test_the_forms_that_differ_are_found(source, lines):
    assert lines_that_depend_on_python(source) == lines


def test_no_name_in_the_verilog_depends_on_the_python():
    sources = {p: p.read_text("utf-8") for p in Path(streamgrid.__file__).parent.rglob("*.py")}
    places = [
        f"{path}:{line}"
        for path, source in sources.items()
        if "amaranth" in source
        for line in lines_that_depend_on_python(source)
    ]
    assert not places, "Give each signal its own line, or a name=:\n" + "\n".join(places)
