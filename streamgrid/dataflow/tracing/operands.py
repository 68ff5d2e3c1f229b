"""How Python's and numpy's operators reach a traced value, a vector, a record or a stream."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


class Operand:
    """What numpy's elementwise functions hand over to ours."""

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **more: object
    ) -> object:
        from streamgrid.dataflow.tracing.functions import call_ufunc

        return call_ufunc(ufunc, method, inputs, list(more))

    def __divmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(other, self), operator.mod(other, self)


def _forward(function: Callable[..., object]) -> Callable[..., Any]:
    return lambda self, *other: self._apply(function, self, *other)


def _reflected(function: Callable[..., object]) -> Callable[..., Any]:
    return lambda self, other: self._apply(function, other, self)


class Arithmetic(Operand):
    """Python's operators, as calls of a subclass's `_apply(function, *operands)`."""

    _apply: Callable[..., Any]
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __matmul__, __rmatmul__ = _forward(operator.matmul), _reflected(operator.matmul)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forward(operator.xor), _reflected(operator.xor)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __lshift__, __rlshift__ = _forward(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _forward(operator.rshift), _reflected(operator.rshift)
    __pos__, __neg__ = _forward(operator.pos), _forward(operator.neg)
    __abs__, __invert__ = _forward(operator.abs), _forward(operator.invert)
    # A value refuses these, and says what to use instead.
    __float__, __int__, __round__ = _forward(float), _forward(int), _forward(round)
    __floor__, __ceil__, __trunc__ = _forward(math.floor), _forward(math.ceil), _forward(math.trunc)
