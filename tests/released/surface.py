"""Lists what a program can call: the parameters of the public names, and each command's flags."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import import_module

from streamgrid.cli import main

MODULES = ["", ".declared", ".extend", ".geometry", ".training", ".pipelines.splat"]
COMMANDS = ["list", "info", "plan", "build", "run", "synth", "compare", "explore", "train"]


def surface():
    signatures = {}
    for module in (import_module(f"streamgrid{suffix}") for suffix in MODULES):
        for name in module.__all__:
            # Modules and errors have no signature.
            with suppress(TypeError, ValueError):
                signatures[f"{module.__name__}.{name}"] = _parameters(getattr(module, name))
    return {"signatures": signatures, "flags": {command: _flags(command) for command in COMMANDS}}


def _parameters(function):
    """Gives text such as `a b=? * c=?`, in which `=?` marks a default and `*` keywords alone."""
    if inspect.isfunction(getattr(function, "__new__", None)) and not issubclass(function, tuple):
        # Such a __new__ may take anything, and leave it to __init__ to refuse.
        function = partial(function.__init__, None)
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any("*" in word for word in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        words.append(stars + name + ("" if parameter.default is parameter.empty else "=?"))
    return " ".join(words)


def _flags(command):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        main([command, "--help"])
    declarations = re.findall(r"^  (-\S+(?: \S+)*)", shown.getvalue(), re.M)
    return " ".join(sorted(set(re.findall(r"(?<!\S)--?[a-z][\w-]*", " ".join(declarations)))))
