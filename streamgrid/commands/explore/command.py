"""`explore`: the settings that reach a quality at the least cost."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np

from streamgrid.commands.design import planned
from streamgrid.commands.explore.cluster import Evaluator, connected
from streamgrid.commands.explore.energy import search_for_energy
from streamgrid.commands.explore.finalists import FineTuning
from streamgrid.commands.explore.goal import Goal, quality_of
from streamgrid.commands.explore.journal import JOURNAL, Journal
from streamgrid.commands.explore.lines import Space, grid_of
from streamgrid.commands.explore.measures import settings_of, with_settings
from streamgrid.commands.explore.outputs import draw_front, write_table
from streamgrid.commands.explore.pruning import Pruner
from streamgrid.commands.explore.rerun import command_for
from streamgrid.commands.explore.system import PREFIX, check_system, names_in_system
from streamgrid.commands.job import Inputs, Job, prepare
from streamgrid.commands.options import JobOptions
from streamgrid.commands.result import Folder, Result, store, workspace
from streamgrid.errors import CheckError, InputError
from streamgrid.host.loading import PipelineLike, as_setting
from streamgrid.host.pipeline import Frames
from streamgrid.report.stored import REPORT, read_report
from streamgrid.report.types import Exploration, Point
from streamgrid.settings import Setting, Settings, settings_text
from streamgrid.sim.backend import Progress
from streamgrid.units import kib

MOST_POINTS = 100_000
_MOST_SEARCH_FRAMES = 4


def explore(
    pipeline: PipelineLike,
    inputs: Inputs = None,
    output: Folder = None,
    *,
    min_quality: float | None = None,
    max_memory_bits: float | None = None,
    max_cycles: float | None = None,
    minimise: str = "product",
    space: Space | None = None,
    sweep: Space | None = None,
    fine_tune: str | PathLike[str] | None = None,
    epochs: int = 5,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[JobOptions],
) -> Result:
    """The cheapest settings that reach `min_quality`; `space` adds or replaces axes to search.

    With `sweep`, it evaluates every point of that grid instead, whose axes may also be `bandwidth`
    and figures of the technology. `max_cycles` is for a frame. `minimise` is memory, cycles, their
    product, or the energy with the host's steps. `fine_tune` is a data set, or "generated", on
    which a model trains for `epochs` more under each finalist. `output` holds the best design; if
    that misses the goal, it is written all the same, and then `CheckError` is raised.
    `scheduler` is a Dask cluster's address; otherwise `workers` processes start, or with 0 none.
    """
    if (not sweep and min_quality is None) or (sweep and space):
        raise InputError("give either --min-quality, with any --space, or --sweep.")
    goal = Goal(min_quality, max_memory_bits, max_cycles, minimise)
    tuning = None if fine_tune is None else FineTuning.of(pipeline, fine_tune, epochs)
    if options.get("as_written") is None and output is not None:
        options["as_written"] = _began_as_written(Path(output))
    job = prepare(pipeline, inputs, **options)
    asked = sweep or _space(job, space or {}, options.get("settings") or {})
    axes = _checked(job, asked, is_sweep=bool(sweep))
    if tuning and not axes.keys() <= job.pipeline.settings().keys():
        raise InputError("--fine-tune takes only the pipeline's settings as axes.")
    searched, held_out = (job.frames, None) if sweep else _split_frames(job)
    goal = replace(goal, max_cycles=max_cycles and max_cycles * len(searched))

    with (
        workspace(output) as staged,
        tempfile.TemporaryDirectory() as scratch,
        connected(scheduler, workers) as client,
    ):
        # What a study resumes from is written at once, and not staged.
        folder = staged.parent if staged else Path(scratch)
        journal = Journal(folder)

        def evaluator(job: Job, frames: Frames) -> Evaluator:
            return Evaluator(client, replace(job, frames=frames), journal, progress)

        evaluate = evaluator(job, searched)
        if sweep:
            grid = grid_of(axes)
            swept = evaluate.each("everything", grid)
            if staged:
                write_table(staged / "sweep.csv", grid, swept)
        elif minimise == "energy":
            search_for_energy(evaluate, axes, goal, _is_monotone(job, evaluate))
        else:
            Pruner(evaluate, axes, goal, _is_monotone(job, evaluate)).run()
        points = _possible(evaluate.asked["everything"].values())
        models = {}
        finalists = tuning.tuned(job, goal.front(points), goal, [*axes], folder) if tuning else ()
        for model, tuned in finalists:
            models[model.name] = tuned
            points.append({**evaluator(tuned, searched)("everything", {}), "finalist": model.name})

        best = goal.best(points) or max(points, key=lambda p: (goal.affordable(p), quality_of(p)))
        settings = settings_of(best, axes)
        job = models.get(best.get("finalist", ""), job)
        study: Exploration = {
            "space": axes,
            "points": math.prod(map(len, axes.values())),
            "evaluations": len(points) + len(evaluate.asked["quality"]),
            "plans": len(evaluate.asked["cost"]),
            "searched_frames": len(searched),
            "min_quality": min_quality,
            "minimise": minimise,
        }
        shortfall = _shortfall(goal, best, "the best found")
        if held_out and not shortfall:
            checked = evaluator(job, held_out)("quality", settings)
            study["held_out"] = {"frames": len(held_out), **checked}
            shortfall = _shortfall(Goal(min_quality), best | checked, "on other frames, the best")
        front, winner = goal.front(points), with_settings(job, settings)
        if staged and best["quality"]:
            draw_front(staged / "front.png", points, front, best, goal)
        result = planned(winner, winner.backend(), winner.technology)
        result.report.update(
            {"best": best, "front": front, "exploration": study, "quality": best["quality"]}
        )
        if shortfall:
            shortfall = f"{shortfall}: {settings_text(settings)}."
            result.report.setdefault("warnings", []).append(shortfall)
        if output is not None and job.loaded.recipe is not None:
            start = None if "finalist" in best else pipeline
            result.report["command"] = command_for(
                winner, start, inputs, Path(output), axes, options
            )
        store(winner, result, staged)
    if shortfall:
        raise CheckError(shortfall)
    return result


def _began_as_written(folder: Path) -> bool | None:
    """A study from before `as_written` existed goes on with the designs that it began with."""
    if not ((folder / JOURNAL).is_file() and (folder / REPORT).is_file()):
        return None
    with suppress(InputError, KeyError, TypeError):
        return "as_written" not in read_report(folder)["design"]["options"] or None
    return None


def _space(job: Job, given: Space, pinned: Settings) -> Space:
    own = job.pipeline.space(job.frames)
    known = job.pipeline.settings()
    return {**{n: v for n, v in own.items() if n in known and n not in pinned}, **given}


def _checked(job: Job, space: Space, *, is_sweep: bool) -> dict[str, list[Setting]]:
    known, system, axes = job.pipeline.settings(), names_in_system(job), {}
    for name, values in space.items():
        if name not in known and str(name).removeprefix(PREFIX) not in system:
            names = ", ".join([*known, *(system if is_sweep else ())])
            raise InputError(f"{name} is not a setting here. Use {names or 'none'}.")
        if name not in known and not is_sweep:
            raise InputError(
                f"{name} belongs to the system, which a search takes as given. Use --sweep."
            )
        if name == "lidar":
            raise InputError(
                "lidar decides the input, so it is no axis. Explore each sensor apart."
            )
        listed = values.tolist() if isinstance(values, np.ndarray) else values
        if isinstance(listed, str) or not isinstance(listed, Collection) or not listed:
            raise InputError(f"{name}={values!r} gives nothing to search. Give a list of values.")
        axes[name] = listed
    if not axes:
        raise InputError("this pipeline has no setting to search. Name some with --space.")
    if math.prod(map(len, axes.values())) > MOST_POINTS:
        raise InputError(f"the space has more than {MOST_POINTS:,} points, the limit.")
    checked = {name: list(dict.fromkeys(map(_stored, values))) for name, values in axes.items()}
    check_system(job, {name: values for name, values in checked.items() if name not in known})
    return checked


def _stored(value: Setting | PathLike[str]) -> Setting:
    return str(value) if isinstance(value, PathLike) else as_setting(value)


def _split_frames(job: Job) -> tuple[Frames, Frames | None]:
    """The first half of the frames to search on, and the rest to check on."""
    count = -(-len(job.frames) // 2)
    if job.pipeline.approximation.chunks is None:
        count = min(count, _MOST_SEARCH_FRAMES)
    if len(job.frames) - count < job.pipeline.least_frames:
        return job.frames, None
    return job.frames[:count], job.frames[count:]


def _is_monotone(job: Job, evaluate: Evaluator) -> bool:
    if job.pipeline.monotone:
        return True
    measured = evaluate("quality", {})
    if not measured.get("quality"):
        cause = measured.get("error", "the pipeline gives no quality on this input")
        raise InputError(f"there is nothing to search for: {cause}. --sweep needs no quality.")
    return False


def _possible(points: Iterable[Point]) -> list[Point]:
    every = list(points)
    if possible := [point for point in every if "error" not in point]:
        return possible
    raise InputError(f"no setting of the space is possible. For one: {every[0]['error']}")


def _shortfall(goal: Goal, point: Point, subject: str) -> str | None:
    if "error" in point:
        return f"{subject} fails ({point['error']})"
    if not goal.good_enough(point):
        score = next(iter(point["quality"]), "quality")
        return f"{subject} has {score} {quality_of(point):.4f}, short of {goal.min_quality:g}"
    if not goal.affordable(point):
        cost = f"{kib(point['memory_bits'])} and {point['cycles']:,} cycles"
        return f"{subject} needs {cost}, over the limit"
    return None
