"""A list of conditional assignments as the `if` and `case` statements that it came from."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from amaranth.hdl import _nir as nir

from streamgrid.rtl_templates.writer.expressions import Spell
from streamgrid.rtl_templates.writer.folding import number_in, tested_by
from streamgrid.rtl_templates.writer.netlist import Nets, Register, bit_of, cell_of
from streamgrid.rtl_templates.writer.wires import Wire, literal


@dataclass
class _Choice:
    """The statements of those branches of `cell` that have any, by their number."""

    cell: nir.PriorityMatch
    branches: dict[int, list[str | _Choice]] = field(default_factory=dict)


class Process:
    """The `always` block that gives `wire`, called `target`, the live `bits` of a cell."""

    def __init__(
        self, cells: Sequence[nir.Cell], wire: Wire, target: str, bits: Sequence[int], spell: Spell
    ) -> None:
        self._cells, self._wire, self._target = cells, wire, target
        self._bits, self._spell = bits, spell

    def lines(self, cell: nir.AssignmentList) -> list[str]:
        is_register = isinstance(cell, Register)
        sign, body = "<=" if is_register else "=", list[str | _Choice]()
        stays = [cell.default[bit] for bit in self._bits] == list(self._wire.nets)
        if not stays:
            body.append(self._assignment(0, cell.default, sign))
        for each in cell.assignments:
            if text := self._assignment(each.start, each.value, sign):
                self._block_for(each.cond, body).append(text)
        body = body or [self._assignment(0, cell.default, sign)]
        head = "always @*"
        if is_register:
            head = f"always @({cell.flop.clk_edge}edge {self._spell([cell.flop.clk])})"
        return _under(head, self._overriding_first(body, f"{self._target} {sign}"))

    def _assignment(self, start: int, value: Nets, sign: str) -> str:
        first, end = (bisect_left(self._bits, place) for place in (start, start + len(value)))
        if first == end:
            return ""
        given = self._spell([value[bit - start] for bit in self._bits[first:end]])
        return f"{self._target}{self._wire.select(first, end - first)} {sign} {given};"

    def _block_for(self, condition: int, body: list[str | _Choice]) -> list[str | _Choice]:
        """The end of the block in `body` that runs on `condition`, which is added if need be."""
        if condition == 1:
            return body
        cell = self._cells[cell_of(condition)]
        outer = self._block_for(cell.en, body)
        choice = outer[-1] if outer else None
        if not isinstance(choice, _Choice) or choice.cell is not cell:
            outer.append(choice := _Choice(cell))
        return choice.branches.setdefault(bit_of(condition), [])

    def _overriding_first(self, body: list[str | _Choice], whole: str) -> list[list[str]]:
        """A last `if` that assigns all bits, as a reset does, goes first with the rest as else."""
        match body:
            case [_, *_, _Choice(branches={0: [str(only)], **others}) as last]:
                if not others and only.startswith(whole):
                    rest = self._statements(body[:-1])
                    return [self._chain(last) + _otherwise(rest)]
        return self._statements(body)

    def _statements(self, body: Sequence[str | _Choice]) -> list[list[str]]:
        return [
            [each] if isinstance(each, str) else self._case(each) or self._chain(each)
            for each in body
        ]

    def _chain(self, choice: _Choice) -> list[str]:
        lines, conditions = list[str](), choice.cell.inputs
        for branch in sorted(choice.branches):
            skipped = (c for n, c in enumerate(conditions[:branch]) if n not in choice.branches)
            terms = [f"!{self._spell([condition])}" for condition in skipped if condition != 0]
            terms += [self._spell([conditions[branch]])] if conditions[branch] != 1 else []
            body = choice.branches[branch]
            # With no `else` to follow, an `if` that is alone in another joins its condition.
            while terms and branch == max(choice.branches) and (lone := _lone_if(body)):
                terms.append(self._spell(lone.cell.inputs[:1]))
                body = lone.branches[0]
            inner = self._statements(body)
            if not terms:
                return lines + _otherwise(inner)
            head = f"{'else ' * bool(lines)}if ({' && '.join(terms)})"
            # An `else` that follows must not fall to an inner `if`.
            lines += _under(head, inner, closed=True)
        return lines

    def _case(self, choice: _Choice) -> list[str]:
        """A `case`, if the branches test one value for different numbers. Synthesis needs that."""
        labels, tested, numbers = {}, set[Nets](), list[int]()
        for branch, condition in enumerate(choice.cell.inputs[: max(choice.branches) + 1]):
            cell = self._cells[cell_of(condition)]
            if condition == 1:
                labels[branch] = "default"
            elif isinstance(cell, nir.Matches):
                patterns = [tuple(zip(*pairs, strict=True)) for pairs in tested_by(cell)]
                tested |= {nets for nets, _ in patterns}
                numbers += [number_in(wanted) for _, wanted in patterns]
                labels[branch] = ", ".join(literal(number_in(w), len(w)) for _, w in patterns)
            elif condition != 0:
                return []
        if len(tested) != 1 or len(numbers) < 2 or len(set(numbers)) < len(numbers):
            return []
        has_default = "default" in labels.values()
        lines = [f"case ({self._spell(tested.pop())})"]
        for branch, label in labels.items():
            if branch in choice.branches:
                lines += _indented(_under(f"{label}:", self._statements(choice.branches[branch])))
            elif has_default:
                lines.append(f"  {label}: ;")
        return [*lines, *["  default: ;"] * (not has_default), "endcase"]


def _lone_if(body: Sequence[str | _Choice]) -> _Choice | None:
    (first, *others) = body
    return first if isinstance(first, _Choice) and not others and [*first.branches] == [0] else None


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _under(head: str, statements: Sequence[list[str]], *, closed: bool = False) -> list[str]:
    """`statements` as the body of `head`. If `closed`, an `if` among them gets a block."""
    lines = [line for statement in statements for line in statement]
    if len(statements) != 1 or (closed and lines[0].startswith("if")):
        return [f"{head} begin", *_indented(lines), "end"]
    return [f"{head} {lines[0]}"] if len(lines) == 1 else [head, *_indented(lines)]


def _otherwise(statements: Sequence[list[str]]) -> list[str]:
    if len(statements) == 1 and statements[0][0].startswith("if"):
        return [f"else {statements[0][0]}", *statements[0][1:]]
    return _under("else", statements)
