"""Runs measures on Dask workers, each at most once."""

from __future__ import annotations

import logging
import os
import pickle
import signal
import sys
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from multiprocessing import resource_tracker
from threading import Lock
from typing import TYPE_CHECKING

from streamgrid.checks import whole
from streamgrid.commands.explore.journal import Journal, fingerprint
from streamgrid.commands.explore.measures import Variant, measure
from streamgrid.commands.explore.system import in_system, parted
from streamgrid.commands.job import Job
from streamgrid.errors import InputError, ToolError
from streamgrid.host.pipeline import Pipeline
from streamgrid.report.staging import file_hash
from streamgrid.report.types import Point
from streamgrid.settings import Settings
from streamgrid.sim.backend import Progress

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 60


@contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[Client]:
    """A client of the cluster at `scheduler`, or of a new one; 0 `workers` is this process."""
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise ToolError(
            'explore needs Dask. Install it with `pip install ".[explore]"`.'
        ) from error
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if scheduler is None:
            count = (
                min(os.cpu_count() or 1, 8) if workers is None else whole("--workers", workers, 0)
            )
            with _deaf_children():
                cluster = LocalCluster(
                    n_workers=count or 1,
                    threads_per_worker=1,
                    processes=count > 0,
                    host="127.0.0.1",
                    protocol="tcp",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    memory_limit=None,
                    silence_logs=logging.CRITICAL,
                )
                stack.enter_context(cluster)
            yield stack.enter_context(Client(cluster, set_as_default=False))
            return
        try:
            client = stack.enter_context(
                Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler with a worker answers at {scheduler}. Start one with `dask "
                "scheduler` and `dask worker`, or leave out --scheduler."
            ) from error
        yield client


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Processes started from the block never see Ctrl-C, at which each would print a traceback."""
    if sys.platform == "win32":
        yield
        return
    # Starting the tracker unblocks the signal, so that must come first.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Evaluator:
    """Measures settings of one job. `asked` holds the results, by measure and then by key."""

    def __init__(
        self, client: Client, job: Job, journal: Journal, progress: Progress | None
    ) -> None:
        self.asked: dict[str, dict[str, Point]] = defaultdict(dict)
        self._client, self._journal, self._progress, self._lock = client, journal, progress, Lock()
        held = self._held = replace(job, frames=list(job.frames))
        self._known = set(job.pipeline.settings())
        self._systems: dict[str, tuple[Job, str]] = {}
        self._confirmed: set[str] = set()
        files = [file_hash(path) for path in job.loaded.files.values()]
        self._study = fingerprint(
            job.loaded.name,
            job.pipeline.settings(),
            job.provenance,
            [zlib.crc32(frame.points.tobytes()) for frame in held.frames],
            files,
            # With no file to hash, a pipeline's code is all that tells it from another.
            None if job.loaded.recipe else _pickled(job.pipeline).hex(),
        )
        # A task, unlike scattered data, is made again if its worker dies.
        self._job = client.submit(pickle.loads, _pickled(held), pure=False)

    def __call__(self, what: str, settings: Settings) -> Point:
        return self.each(what, [settings])[0]

    def each(self, what: str, grid: Sequence[Settings]) -> list[Point]:
        from distributed import KilledWorker, as_completed

        keyed = [self._keyed(what, settings) for settings in grid]
        submit = partial(self._client.submit, measure, self._job, what)
        running = {
            submit(variant, key=f"measure-{key}"): (key, variant, settings)
            for (key, variant), settings in zip(keyed, grid, strict=True)
            if key not in self._journal.results
        }
        for future in as_completed(running, loop=self._client.loop):
            key, variant, settings = running[future]
            try:
                result = future.result()
            except KilledWorker as error:
                raise ToolError(
                    f"workers die on {dict(settings)}; they may lack memory."
                ) from error
            except (OSError, ImportError) as error:
                raise _worker_trouble(str(error)) from error
            if "error" in result:
                result = self._own_error(result["error"], what, variant)
            self._journal.add(key, what, settings, result)
            if self._progress:
                self._progress("evaluating", len(self._journal.results), None)
        keys = [key for key, _ in keyed]
        points = [self._named(key, settings) for key, settings in zip(keys, grid, strict=True)]
        with self._lock:
            self.asked[what] |= dict(zip(keys, points, strict=True))
        return points

    def _keyed(self, what: str, values: Settings) -> tuple[str, Variant]:
        """The key has every figure of the technology, and not only the names of its files."""
        settings, system = parted(self._known, values)
        with self._lock:
            if (name := repr(system)) not in self._systems:
                job = in_system(self._held, system)
                self._systems[name] = job, fingerprint(asdict(job.options), asdict(job.technology))
            job, figures = self._systems[name]
        key = fingerprint(self._study, figures, what, settings)
        return key, Variant(settings, job.options, job.technology)

    def _named(self, key: str, values: Settings) -> Point:
        """A stored result, whose `settings` gain the values of the system's axes."""
        point = self._journal.results[key]
        system = {name: value for name, value in values.items() if name not in self._known}
        if not system or "settings" not in point:
            return point
        return {**point, "settings": {**point["settings"], **system}}

    def _own_error(self, error: str, what: str, variant: Variant) -> Point:
        """The setting's own error. A worker's counts only if this process meets one too."""
        with self._lock:
            if error not in self._confirmed:
                here = measure(self._held, what, variant)
                if "error" not in here:
                    raise _worker_trouble(error)
                self._confirmed.add(here["error"])
                return here
            return {"error": error}


def _worker_trouble(cause: str) -> ToolError:
    return ToolError(
        f"a Dask worker failed for a reason of its own: {cause.rstrip('.')}. Give the workers the "
        "same files and packages, or use --workers 0 with no --scheduler."
    )


def _pickled(value: Job | Pipeline) -> bytes:
    """Pickles `value` with the code of a user's script, which workers cannot import."""
    import cloudpickle

    for name, module in list(sys.modules.items()):
        if name.startswith("streamgrid_script_"):
            cloudpickle.register_pickle_by_value(module)
    return cloudpickle.dumps(value)
