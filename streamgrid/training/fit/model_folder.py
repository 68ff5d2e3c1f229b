"""The folder that `train` writes: a checkpoint after each epoch, and at the end the model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from streamgrid.cloud.files.writing import check_folder
from streamgrid.errors import InputError
from streamgrid.report.ownership import Contents
from streamgrid.report.publishing import publish
from streamgrid.report.staging import sweep
from streamgrid.report.stored import CHECKPOINT, MODEL_FILES, NEXT_CHECKPOINT, REPORT
from streamgrid.report.types import Report
from streamgrid.training.fit.weights import load_tensors


class ModelFolder:
    """Refuses a folder that the run could not publish in, before any training.

    `checkpoint` is where the run keeps its progress. If there are results to overwrite, it lies
    beside them, and they stay whole until `publish`.
    """

    def __init__(self, path: Path, inputs: Sequence[Path], resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise InputError("--resume and --overwrite contradict each other. Give one.")
        check_folder(path)
        sweep(path)
        self.path, self._inputs = path, inputs
        contents, checkpoints = Contents(path, inputs), self._checkpoints()
        taken = [name for name in (REPORT, *MODEL_FILES) if (path / name).exists()]
        if checkpoints and not (resume or overwrite):
            raise InputError(
                f"{path} already holds a model. Use --resume to go on with it, --overwrite to "
                "replace it, or another folder."
            )
        for name in checkpoints:
            # A checkpoint's own checksum shows that `train` wrote it.
            load_tensors(path / name)
        for name in (REPORT, *MODEL_FILES):
            contents.check_replaceable(name, checkpoints)
        if taken and not (checkpoints or overwrite):
            raise InputError(
                f"{path} already holds {taken[0]}, and no checkpoint to resume. Use --overwrite to "
                "replace it, or another folder."
            )
        beside = NEXT_CHECKPOINT in checkpoints or (overwrite and taken)
        self.checkpoint = path / (NEXT_CHECKPOINT if beside else CHECKPOINT)

    def publish(self, staged: Path, report: Report) -> None:
        publish(staged, report, inputs=self._inputs, superseded=self._checkpoints())

    def _checkpoints(self) -> list[str]:
        return [name for name in (CHECKPOINT, NEXT_CHECKPOINT) if (self.path / name).exists()]
