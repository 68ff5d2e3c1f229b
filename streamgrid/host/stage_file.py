"""A TOML file of declared stages, as a pipeline."""

from __future__ import annotations

import codecs
import difflib
import graphlib
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from streamgrid import declared
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.dataflow.graph import Graph
from streamgrid.dataflow.operator import blaming, check_stage_count
from streamgrid.dataflow.stream import Stream
from streamgrid.errors import GraphError, InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.settings import Settings

FORMAT = 1
Tables = Mapping[str, Settings]

_KINDS: dict[str, Callable[..., Stream]] = {
    "source": declared.source,
    "stencil": declared.stencil,
    "reduction": declared.reduction,
    "global_op": declared.global_op,
}
_SOURCE_KEYS = ("kind", "points", "o_shape", "o_freq", "bits")
_STAGE_KEYS = ("kind", "inputs", *declared.Declaration.__annotations__)


@dataclass(frozen=True, kw_only=True)
class StageFile(Pipeline):
    """Its settings are named `stage.key`, and replace what the file says."""

    stages: Tables
    changes: Settings = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> StageFile:
        try:
            pipeline = cls(stages=_stage_tables(_document(path)))
            pipeline.graph()
        except InputError as error:
            raise type(error)(f"{path}: {error}") from error
        return pipeline

    def graph(self) -> Graph:
        stages = {name: dict(table) for name, table in self.stages.items()}
        for setting, value in self.changes.items():
            name, _, key = setting.rpartition(".")
            stages[name][key] = value
        return _graph(stages)

    def settings(self) -> Settings:
        return dict(self.changes)

    def with_settings(self, settings: Settings) -> Self:
        for setting in settings:
            if setting.rpartition(".")[0] not in self.stages or "." not in setting:
                example = f"{next(iter(self.stages))}.bits"
                raise InputError(f"{setting} is not a setting here. Use STAGE.KEY, as {example}.")
        return replace(self, changes={**self.changes, **settings})

    def resolved(self, frames: Frames) -> Self:
        return self

    def scene(self, seed: int) -> Frames:
        """Declared sources make their own tokens."""
        return [PointCloud(np.empty((0, 3)))]


def _document(path: Path) -> Settings:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError("it is not text. Save it as UTF-8.") from error
    # Counting is far quicker than parsing.
    check_stage_count(len(re.findall(r"^[ \t]*\[[ \t]*stages[ \t]*\.", text, re.MULTILINE)))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}.") from error


def _stage_tables(document: Settings) -> Tables:
    version = document.get("format")
    if type(version) is int and version > FORMAT:
        raise InputError(f"it has format = {version}; upgrade StreamGrid to read it.")
    _check_keys(document, ("format", "stages"))
    if type(version) is not int or version != FORMAT:
        raise InputError(f"its first line must be format = {FORMAT}.")
    stages = document.get("stages")
    if not isinstance(stages, dict) or not stages:
        raise InputError("it has no stages. Give each as a table [stages.NAME].")
    check_stage_count(len(stages))
    for name, table in stages.items():
        if not isinstance(table, dict):
            raise GraphError(f"stage {name!r}: it must be a table, as [stages.{name}].")
    return stages


def _graph(stages: Tables) -> Graph:
    inputs = {}
    for name, table in stages.items():
        with blaming(name):
            inputs[name] = _checked_inputs(table, stages)
    streams: dict[str, Stream] = {}
    for name in _upstream_first(inputs):
        keys = {key: value for key, value in stages[name].items() if key not in ("kind", "inputs")}
        make = _KINDS[str(stages[name]["kind"])]
        streams[name] = make(*(streams[each] for each in inputs[name]), name=name, **keys)
    read = {each for names in inputs.values() for each in names}
    return Graph(**{name: streams[name] for name in stages if name not in read})


def _checked_inputs(table: Settings, stages: Tables) -> list[str]:
    kind, inputs = table.get("kind"), table.get("inputs", [])
    if kind is None:
        _check_keys(table, {*_STAGE_KEYS, *_SOURCE_KEYS})
        raise InputError(f"the key 'kind' is missing. Use {', '.join(_KINDS)}.")
    if not isinstance(kind, str) or kind not in _KINDS:
        raise InputError(f"kind = {kind!r} is unknown. {_advice(str(kind), _KINDS)}")
    if kind == "source":
        _check_keys([key for key in table if key != "inputs" or inputs != []], _SOURCE_KEYS)
        if "points" not in table:
            raise InputError("the key 'points' is missing. Give the points in a chunk.")
        return []
    _check_keys(table, _STAGE_KEYS)
    if not (isinstance(inputs, list) and inputs and all(isinstance(i, str) for i in inputs)):
        raise InputError("the key 'inputs' must list stages by name, as inputs = [\"camera\"].")
    for name in inputs:
        if name not in stages:
            raise InputError(f"inputs has {name!r}, which is no stage. {_advice(name, stages)}")
    return inputs


def _upstream_first(inputs: Mapping[str, list[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(inputs).static_order())
    except graphlib.CycleError as error:
        loop = error.args[1]
        shown = " -> ".join(loop if len(loop) <= 12 else [*loop[:6], "...", *loop[-5:]])
        raise GraphError(
            f"stage {loop[0]!r}: its inputs form a cycle ({shown}); a stream cannot feed itself."
        ) from error


def _check_keys(keys: Collection[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise InputError(f"the key {key!r} is unknown here. {_advice(key, known)}")


def _advice(wrong: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(wrong, known, 1):
        return f"Did you mean {close[0]!r}?"
    return f"Use {', '.join(sorted(known)[:12])}{', ...' * (len(known) > 12)}."
