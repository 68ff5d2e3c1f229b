"""What PIPELINE may be: a bundled name, `file.py[:name]`, a `.toml`, a folder or an object."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from streamgrid import plugins
from streamgrid.cloud.lidar.names import described_file
from streamgrid.dataflow.graph import Graph
from streamgrid.errors import InputError, StreamGridError
from streamgrid.host.functions import FunctionPipeline
from streamgrid.host.pipeline import Pipeline
from streamgrid.host.stage_file import StageFile
from streamgrid.report.stored import read_report
from streamgrid.settings import Setting
from streamgrid.training.network.folder import NETWORK
from streamgrid.training.network.stored import Network

PipelineLike = str | PathLike[str] | Pipeline | type[Pipeline] | Graph | Callable[..., Graph]
BUNDLED = {
    "denoise": "streamgrid.pipelines.denoise.pipeline:Denoise",
    "knn": "streamgrid.pipelines.knn:Knn",
    "range": "streamgrid.pipelines.range:Range",
    "voxelize": "streamgrid.pipelines.voxelize.pipeline:Voxelize",
    "ground": "streamgrid.pipelines.ground.pipeline:Ground",
    "normals": "streamgrid.pipelines.normals.pipeline:Normals",
    "obstacles": "streamgrid.pipelines.obstacles.pipeline:Obstacles",
    "classify": "streamgrid.pipelines.pointnet:Classify",
    "segment": "streamgrid.pipelines.pointnet:Segment",
    "odometry": "streamgrid.pipelines.odometry.pipeline:Odometry",
    "splat": "streamgrid.pipelines.splat.pipeline:Splat",
    "rgbd": "streamgrid.pipelines.rgbd.pipeline:Rgbd",
}
STORED_LIDAR = "lidar.toml"
STORED_SCRIPT = "pipeline.py"
STORED_STAGES = "pipeline.toml"


@dataclass(frozen=True)
class Loaded:
    """A pipeline, and what a folder of results must keep to give the same design again.

    `recipe` is how to load it from there, or None if it has no file. `files` are the copies that
    this needs. `options` are a stored design's, such as forced depths, and `frame_load` is the
    frame that its target was for.
    """

    pipeline: Pipeline
    name: str
    recipe: str | None = None
    files: dict[str, Path] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    frame_load: Mapping[str, Any] | None = None


def bundled_pipelines() -> dict[str, Pipeline]:
    """Each bundled pipeline at its default settings."""
    return {name: load(name).pipeline for name in BUNDLED}


def load(given: PipelineLike) -> Loaded:
    if not isinstance(given, str | PathLike):
        return _from_object(given)
    text = str(given)
    if text in BUNDLED:
        return Loaded(plugins.find("pipeline", text, BUNDLED)(), text, text)
    if Path(text).is_dir():
        return _from_folder(Path(text))
    file, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    if file.endswith(".py"):
        return _from_script(Path(file), name)
    path = Path(text)
    if path.suffix.lower() == ".toml":
        return Loaded(StageFile.read(path), path.name, STORED_STAGES, {STORED_STAGES: path})
    if path.suffix == ".npz" and path.is_file():
        return _from_network(path)
    raise InputError(
        f"there is no pipeline {text!r}. Use {', '.join(BUNDLED)}, a file.py[:function], "
        "a .toml of declared stages, or a folder that a command wrote."
    )


def _from_object(given: object) -> Loaded:
    if isinstance(given, Graph):
        return Loaded(FunctionPipeline.of(lambda: given), "graph")
    if isinstance(given, type) and issubclass(given, Pipeline):
        given = given()
    if isinstance(given, Pipeline):
        path = f"{type(given).__module__}:{type(given).__name__}"
        bundled = next((name for name, known in BUNDLED.items() if known == path), None)
        return Loaded(given, bundled or type(given).__name__, bundled)
    if not callable(given):
        raise InputError(f"{given!r} is not a pipeline, a graph or a function that gives one.")
    return Loaded(FunctionPipeline.of(given), getattr(given, "__name__", "function"))


def _from_network(path: Path) -> Loaded:
    network = Network.load(path)
    task = network.searches.description.task
    kind = plugins.find("pipeline", task, BUNDLED)
    pipeline = kind(network=network, approximation=network.searches.of_the_source)
    return Loaded(pipeline, task, NETWORK, {NETWORK: path})


def _from_folder(folder: Path) -> Loaded:
    report = read_report(folder)
    match report:
        case {"design": {"recipe": None}}:
            raise InputError(f"{folder} was built from a Python object; pass that object again.")
        case {"design": {"recipe": str(recipe), "options": dict()} as design, "settings": dict()}:
            pass
        case _:
            raise InputError(f"the report in {folder} is damaged. Run its command again.")
    loaded = load(recipe if recipe in BUNDLED else str(folder / recipe))
    settings = {name: as_setting(value) for name, value in report["settings"].items()}
    lidar = str(settings.get("lidar"))
    if (described := described_file(lidar)) and (folder / STORED_LIDAR).is_file():
        settings["lidar"] = f"{folder / STORED_LIDAR}{lidar.removeprefix(described)}"
    pipeline = loaded.pipeline.with_settings({**loaded.pipeline.older_settings, **settings})
    stored, frame_load = design["options"], design.get("workload")
    name = report["pipeline"]
    return replace(loaded, pipeline=pipeline, name=name, options=stored, frame_load=frame_load)


def as_setting(value: Setting) -> Setting:
    """A value from JSON with its lists as tuples, as settings have them."""
    return tuple(map(as_setting, value)) if isinstance(value, list) else value


def imported_script(path: Path) -> ModuleType:
    """Runs a user's file as a module, which may import those beside it."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    spec = importlib.util.spec_from_file_location(f"streamgrid_script_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent.resolve()) not in sys.path:
        sys.path.append(str(path.parent.resolve()))
    with blaming_script(path):
        spec.loader.exec_module(module)
    return module


def _from_script(path: Path, name: str) -> Loaded:
    module = imported_script(path)
    name = name or _only_pipeline(path, vars(module))
    if not hasattr(module, name):
        raise InputError(f"{path} has nothing named {name!r}.")
    with blaming_script(path):
        pipeline = _from_object(getattr(module, name)).pipeline
    return Loaded(pipeline, f"{path.name}:{name}", f"{STORED_SCRIPT}:{name}", {STORED_SCRIPT: path})


def _only_pipeline(path: Path, names: Mapping[str, object]) -> str:
    """The script's one pipeline, or among several the one named `pipeline` or like the file."""

    def is_own(value: object) -> bool:
        if isinstance(value, Graph | Pipeline):
            return True
        kind = inspect.isfunction(value) or (inspect.isclass(value) and issubclass(value, Pipeline))
        return kind and value.__module__ == names["__name__"]

    own = [name for name, value in names.items() if not name.startswith("_") and is_own(value)]
    declared = [name for name in own if _declares_graph(names[name])]
    for choice in ([name for name in own if name in ("pipeline", path.stem)], declared, own):
        if len(choice) == 1:
            return choice[0]
    listed = f"one of {', '.join(own)}" if own else "a function that returns a Graph"
    raise InputError(f"say which pipeline of {path} to use, as {path.name}:NAME with {listed}.")


def _declares_graph(value: object) -> bool:
    return not inspect.isfunction(value) or value.__annotations__.get("return") in (Graph, "Graph")


@contextmanager
def blaming_script(path: Path | None) -> Iterator[None]:
    """Turns an error raised from the user's script into a short one that gives its line."""
    try:
        yield
    except Exception as error:
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        lines = [line for file, line in places if path and Path(file).resolve() == path.resolve()]
        if not lines:
            raise
        if isinstance(error, StreamGridError):
            raise type(error)(f"{path}, line {lines[-1]}: {error}") from error
        raise InputError(f"{path}, line {lines[-1]}: {type(error).__name__}: {error}") from error
