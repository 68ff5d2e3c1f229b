"""Finds an operator's kernel or RTL by its type, so that no layer lists the operators."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

from streamgrid.dataflow.operator import Operator

# Each registry has a signature of its own.
Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
_OPERATORS = "streamgrid.dataflow.operators."


class Registry:
    """Functions by operator type. Ours load on first use, from the same file name in `package`."""

    def __init__(self, package: str, what: str) -> None:
        self._package, self._what = package, what
        self._functions: dict[type, Function] = {}

    def __call__(self, operator_type: type[Operator]) -> Callable[[F], F]:
        def register(function: F) -> F:
            self._functions[operator_type] = function
            return function

        return register

    def get(self, operator: Operator) -> Function | None:
        for cls in type(operator).__mro__:
            if cls not in self._functions and cls.__module__.startswith(_OPERATORS):
                module = f"{self._package}.{cls.__module__.removeprefix(_OPERATORS)}"
                if find_spec(module):
                    import_module(module)
            if cls in self._functions:
                return self._functions[cls]
        return None

    def of(self, operator: Operator) -> Function:
        function = self.get(operator)
        if function is None:
            raise operator.refuse(f"{type(operator).__name__} has no {self._what}.")
        return function
