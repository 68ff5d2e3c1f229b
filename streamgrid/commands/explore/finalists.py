"""Fine-tunes a trained model under the most promising settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from streamgrid.commands.explore.goal import Goal
from streamgrid.commands.explore.journal import fingerprint
from streamgrid.commands.explore.measures import settings_of
from streamgrid.commands.job import Job
from streamgrid.errors import InputError
from streamgrid.host.loading import PipelineLike, load
from streamgrid.report.stored import CHECKPOINT
from streamgrid.report.types import Point

FINALISTS = 3


@dataclass(frozen=True)
class FineTuning:
    """Training goes on from the folder `model`, on the training split of `data`."""

    model: Path
    data: str | PathLike[str] | None
    epochs: int

    @classmethod
    def of(cls, pipeline: PipelineLike, data: str | PathLike[str], epochs: int) -> FineTuning:
        model = Path(pipeline) if isinstance(pipeline, str | PathLike) else None
        if model is None or not (model / CHECKPOINT).exists():
            raise InputError("--fine-tune needs the folder that `train` wrote as the pipeline.")
        return cls(model, None if data == "generated" else data, epochs)

    def tuned(
        self, job: Job, front: Sequence[Point], goal: Goal, axes: Sequence[str], folder: Path
    ) -> Iterator[tuple[Path, Job]]:
        """A model for each of the best settings that fall short and would be cheaper than the best.

        Each is kept under `folder`, and an interrupted one resumes.
        """
        from streamgrid.training import train

        best = goal.best(front)
        short = [point for point in front if goal.affordable(point) and not goal.good_enough(point)]
        cheaper = [point for point in short if best is None or goal.cost(point) < goal.cost(best)]
        for point in cheaper[-FINALISTS:]:
            settings = settings_of(point, axes)
            name = fingerprint(job.pipeline.settings(), job.provenance, settings, repr(self))[:8]
            model = folder / "finalists" / name
            train(
                job.loaded.name,
                self.data,
                model,
                settings=settings,
                init=self.model,
                epochs=self.epochs,
                resume=True,
            )
            loaded = load(model)
            yield model, replace(job, loaded=loaded, pipeline=loaded.pipeline)
