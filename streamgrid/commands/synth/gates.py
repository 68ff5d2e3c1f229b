"""Logic as gates of up to three bits, and how many LUTs cover them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import product

# As in a netlist, 0 and 1 are constants. A gate is negative, and a net that none drives positive.
Bit = int


class Gates:
    """Makes each gate once, and none whose value follows from its inputs' being equal or known."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | Bit, ...], Bit] = {}
        self.inputs: dict[Bit, tuple[Bit, ...]] = {}
        self.kinds: dict[Bit, str] = {}

    def _gate(self, kind: str, *inputs: Bit) -> Bit:
        gate = self._known.setdefault((kind, *inputs), -1 - len(self._known))
        self.inputs[gate], self.kinds[gate] = inputs, kind
        return gate

    def invert(self, a: Bit) -> Bit:
        if a in (0, 1):
            return 1 - a
        return self.inputs[a][0] if self.kinds.get(a) == "~" else self._gate("~", a)

    def combine(self, kind: str, a: Bit, b: Bit) -> Bit:
        """`kind` is &, | or ^."""
        if a == b:
            return 0 if kind == "^" else a
        for known, other in ((a, b), (b, a)):
            if known == (kind == "&"):
                return other
            if known in (0, 1):
                return self.invert(other) if kind == "^" else known
        return self._gate(kind, *sorted((a, b)))

    def over(self, kind: str, bits: Iterable[Bit]) -> Bit:
        return reduce(lambda a, b: self.combine(kind, a, b), bits, int(kind == "&"))

    def choose(self, select: Bit, if_set: Bit, if_clear: Bit) -> Bit:
        if self.kinds.get(select) == "~":
            return self.choose(self.invert(select), if_clear, if_set)
        if self.kinds.get(if_set) == "choose" and self.inputs[if_set][0] == select:
            if_set = self.inputs[if_set][1]
        if self.kinds.get(if_clear) == "choose" and self.inputs[if_clear][0] == select:
            if_clear = self.inputs[if_clear][2]
        if select in (0, 1) or if_set == if_clear:
            return if_set if select else if_clear
        if (if_set, if_clear) == (1, 0):
            return select
        return self._gate("choose", select, if_set, if_clear)

    def one_of(self, options: Sequence[tuple[Bit, Bit]]) -> Bit:
        """The value of that option whose condition is set, of which there is at most one."""
        terms = [self.combine("&", *option) for option in options]
        return self.over("|", (self.over("|", terms[i : i + 2]) for i in range(0, len(terms), 2)))

    def luts(self, roots: Mapping[Bit, str], size: int) -> Counter[str]:
        """The LUTs of `size` inputs that give `roots`, by the owner of the root that needs each.

        A gate takes in the gates before it where that gives it the least area flow: its own LUT,
        and its share of those that it still reads.
        """
        readers, waiting = Counter[Bit](), list(roots)
        while waiting:
            readers[bit := waiting.pop()] += 1
            if readers[bit] == 1:
                waiting += self.inputs.get(bit, ())
        cuts: dict[Bit, frozenset[Bit]] = {}
        flows: dict[Bit, float] = {}

        def cost(cut: frozenset[Bit]) -> tuple[float, int]:
            return sum(flows.get(leaf, 0) for leaf in cut), len(cut)

        for gate in sorted((bit for bit in readers if bit < 0), reverse=True):
            given = (bit for bit in self.inputs[gate] if bit not in (0, 1))
            ways = ([{bit}, cuts[bit]] if bit < 0 else [{bit}] for bit in given)
            options = (frozenset[Bit]().union(*way) for way in product(*ways))
            cuts[gate] = min((cut for cut in options if len(cut) <= size), key=cost)
            flows[gate] = (1 + cost(cuts[gate])[0]) / readers[gate]
        owners: dict[Bit, str] = {}
        needed = list(roots.items())
        while needed:
            gate, owner = needed.pop()
            if gate < 0 and gate not in owners:
                owners[gate] = owner
                needed += ((leaf, owner) for leaf in cuts[gate])
        return Counter(owners.values())
