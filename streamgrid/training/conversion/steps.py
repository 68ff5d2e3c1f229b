"""Writes the steps of a module as it is traced, and decides where a form becomes a layer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from streamgrid.dataflow.operators.layer import MAX_CHANNELS
from streamgrid.errors import InputError
from streamgrid.training.conversion.forms import AffineCall, Dropped, Form, Product
from streamgrid.training.network.description import (
    FRAME,
    SOURCE,
    Attributes,
    Blend,
    CodedPositions,
    Derived,
    Dropout,
    Gathering,
    LinearLayer,
    Maximum,
    Mean,
    NeighborSearch,
    NetworkDescription,
    NetworkStep,
    Sampling,
    Values,
)


class Unconvertible(InputError):
    """Says why the operation that is being traced has no hardware, and what to use instead."""


class Steps(NetworkDescription):
    """A description that grows. `forms` has what each of its layers computes."""

    def __init__(self, points: int) -> None:
        super().__init__(points, (), "")
        self.forms: dict[str, Form] = {}
        self._known: dict[Hashable, str] = {}

    def add(self, step: NetworkStep, key: Hashable = None) -> str:
        """Adds `step` under a name of its own that starts as its name does, unless it is there."""
        key = replace(step, name=""), key
        if key not in self._known:
            name, number = step.name, 1
            while name in (*self.steps, SOURCE, FRAME, "logits", "params"):
                number += 1
                name = f"{step.name}_{number}"
            self.steps[name], self._known[key] = replace(step, name=name), name
        return self._known[key]

    def form(self, step: NetworkStep) -> Form:
        name = self.add(step)
        return Form.of(name, self.values(name).width)

    def count(self, rows: str) -> int:
        """How many of `rows` the module has in a frame."""
        step = self.steps.get(rows)
        if isinstance(step, NeighborSearch):
            return self.count(step.queries) * step.k
        return step.count if isinstance(step, Sampling) else self.points if rows == SOURCE else 1

    def serving(self, rows: str) -> list[str]:
        """`rows`, and those that can be repeated to join them: their queries and the frame."""
        search = self.search(rows)
        return [rows, search.queries, FRAME] if search else [rows, FRAME]

    def finest(self, all_rows: Iterable[str]) -> str:
        """The rows to which all the others can be repeated."""
        given = set(all_rows)
        for rows in given:
            if given <= set(self.serving(rows)):
                return rows
        if not given:
            raise Unconvertible("its result does not depend on the input")
        raise Unconvertible(
            "it joins values that belong to different points, or to the lists of different searches"
        )

    def rows_of(self, names: Iterable[str]) -> str:
        return self.finest(self.values(name).rows for name in names)

    def positions(self, rows: str, relative: bool = False) -> str:
        return self.add(
            CodedPositions(f"{rows}.{'offsets' if relative else 'positions'}", rows, 3, relative)
        )

    def level(self, form: Form) -> str | None:
        """The source or the sample whose x, y and z `form` is, if it is just those."""
        step = self.steps.get(form.whole) if isinstance(form.whole, str) else None
        return (
            step.rows if isinstance(step, CodedPositions) and not self.search(step.rows) else None
        )

    def layer(self, form: Form, slope: float = 1.0, last: bool = False) -> str:
        """A layer that computes `form`, and then a ReLU of `slope`."""
        width = sum(self.values(name).width for name in form.steps)
        if max(width, form.width) > MAX_CHANNELS:
            raise Unconvertible(f"a layer may have at most {MAX_CHANNELS:,} inputs and outputs")
        rows = self.rows_of(form.steps)
        step = LinearLayer(_weight_name(form) or "mix", rows, form.width, form.steps, slope)
        name = self.add(step, (form.key, last))
        self.forms[name] = form
        return name

    def computed(self, form: Form) -> str:
        """A step that gives `form`."""
        return form.whole if isinstance(form.whole, str) else self.layer(form)

    def features(self, form: Form) -> str:
        """A step that gives `form` in counts of one size, as distances need them."""
        step = origin = self.values(self.computed(form))
        while isinstance(origin, Derived):
            origin = self.values(origin.of)
        return self.layer(form) if isinstance(origin, Attributes) else step.name

    def gathered(self, form: Form, rows: str) -> Form:
        def gather(step: Values) -> str:
            if step.rows == FRAME:
                return step.name
            if isinstance(step, CodedPositions):
                return self.positions(rows)
            return self.add(Gathering(f"{rows}.features", rows, step.width, step.name))

        return self._through(form, form.is_fixed, gather)

    def pooled(self, form: Form, kind: type[Maximum | Mean]) -> Form:
        """Over each list of neighbours, or else over the frame."""
        search = self.search(self.rows_of(form.steps))
        rows = search.queries if search else FRAME
        matrix = np.hstack(list(form.blocks.values()))
        picks_channels = bool(matrix.min() >= 0 and np.count_nonzero(matrix, axis=1).max() <= 1)

        def pool(step: Values) -> str:
            if step.rows in (rows, FRAME):
                return step.name
            return self.add(kind(f"{step.name}.pool", rows, step.width, step.name))

        return self._through(form, form.is_fixed and (kind is Mean or picks_channels), pool)

    def blended(self, form: Form, search: NeighborSearch, power: int) -> Form:
        def blend(step: Values) -> str:
            if step.rows != search.name:
                return step.name
            if isinstance(step, CodedPositions) and not step.relative:
                of = self.positions(search.references)
            elif isinstance(step, Gathering):
                of = step.of
            else:
                raise Unconvertible("only the neighbours' own features can be weighted by distance")
            return self.add(
                Blend(f"{search.name}.blend", search.queries, step.width, of, search.name, power)
            )

        return self._through(form, form.is_fixed, blend)

    def dropped(self, form: Form, rate: float) -> Form:
        if not form.is_fixed or any(isinstance(self.steps[s], CodedPositions) for s in form.steps):
            return Form.of(Dropped(form, rate), form.width)

        def drop(step: Values) -> str:
            made = Dropout(f"{step.name}.dropout", step.rows, step.width, step.name, rate)
            return self.add(made, len(self.steps))

        return self._through(form, True, drop)

    def with_offsets(self, form: Form) -> Form:
        """Takes neighbours less their queries before either is rounded, which keeps more bits."""
        for name in form.steps:
            step = self.steps[name]
            if not isinstance(step, CodedPositions) or step.relative or name not in form.blocks:
                continue
            if search := self.search(step.rows):
                own, block = self.positions(search.queries), form.blocks[name]
                paired = np.where(block == -form.blocks.get(own, 0 * block), block, 0)
                change: dict[str | AffineCall, np.ndarray] = {
                    self.positions(step.rows, relative=True): paired,
                    name: -paired,
                    own: paired,
                }
                form = form + Form(change, 0 * form.bias)
        return form

    def _through(self, form: Form, commutes: bool, move: Callable[[Values], str]) -> Form:
        """Moves the form's steps if it `commutes` with that, or else a layer that gives it."""
        form = form if commutes else Form.of(self.computed(form), form.width)
        return form.moved(lambda name: move(self.values(name)))


def _weight_name(form: Form) -> str | None:
    """The path of the last linear layer in `form`."""
    for call in (source for source in form.blocks if isinstance(source, AffineCall)):
        if isinstance(call, Product):
            return call.weight.name.removesuffix(".weight")
        if name := _weight_name(call.given):
            return name
    return None
