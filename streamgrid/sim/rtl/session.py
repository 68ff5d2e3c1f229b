"""One simulation, which may serve call after call, so that a design's state lasts as on a chip.

After a call, such a design's harness lets it drain, makes the file `waiting`, and blocks on the
pipe `calls`. A line there starts the next call, on new files. When the pipe closes, it ends.
"""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread

import numpy as np

_POLL_SECONDS = 0.02
# The harness waits in the third cycle from the end of its rest, and resets in the two after it.
_WAITING = """
  integer calls, marker, more, resets;
  reg [31:0] {seeds};
  initial calls = $fopen("calls", "r");
  always @(posedge clk) if (rst && resting != 0) begin {seeding} end
  always @(negedge clk) if (resting == 3) begin
    marker = $fopen("waiting", "w");
    $fclose(marker);
    if ($fscanf(calls, "%d %d %d{formats}", more, limit, resets, {pauses}) < 3) dismissed = 1;
    frames = frames + more;
    limit = limit + clocks;
    rst = resets != 0;
  end else if (resting == 1) begin
    {reopening}
    rst = 0;
  end
"""
_REOPENING = 'if ({when}) begin {close}{p}_file = $fopen("{p}.bin", "{mode}"); end'


def waiting_text(ports: Sequence[str], weights: str | None) -> str:
    """The Verilog by which a harness with these ports takes further calls."""
    reopening = (
        _REOPENING.format(
            p=port,
            when="rst" if port == weights else "1",
            close=f"$fclose({port}_file); " if port.startswith("s_") else "",
            mode="rb" if port.startswith("s_") else "wb",
        )
        for port in ports
    )
    return _WAITING.format(
        seeds=", ".join(f"{port}_seed" for port in ports),
        seeding=" ".join(f"{port}_state <= {port}_seed;" for port in ports),
        formats=" %d %d" * len(ports),
        pauses=", ".join(f"{port}_seed, {port}_threshold" for port in ports),
        reopening="\n    ".join(reopening),
    )


class Session:
    """A simulation in `folder`, which ends when this is closed or collected.

    `counts` are the monitor's, which go on from call to call until a reset.
    """

    def __init__(self) -> None:
        files = tempfile.TemporaryDirectory(prefix="streamgrid-")
        self.folder, self.resets, self.counts = Path(files.name), False, np.zeros((), np.int64)
        self._running: Future[None] = Future()
        os.mkfifo(self.folder / "calls")
        self._pipe = os.open(self.folder / "calls", os.O_RDWR)
        self.end = weakref.finalize(self, _end, self._pipe, self._running)
        self.close = weakref.finalize(self, _remove, self.end, files)

    @property
    def has_begun(self) -> bool:
        return self._running.running() or self._running.done()

    def begin(self, simulate: Callable[[], None]) -> None:
        """Starts the simulation, whose arguments hold its first call."""
        self._running.set_running_or_notify_cancel()
        # An executor's thread would be joined at exit, before the pipe is closed.
        Thread(target=_run, args=(simulate, self._running), daemon=True).start()

    def call(self, frames: int, limit: int, pauses: Sequence[tuple[int, int]]) -> None:
        """Starts another call. `pauses` has each port's seed and threshold."""
        (self.folder / "waiting").unlink(missing_ok=True)
        numbers = (frames, limit, int(self.resets), *(n for pair in pauses for n in pair))
        os.write(self._pipe, " ".join(map(str, numbers)).encode() + b"\n")
        if self.resets:
            self.resets, self.counts = False, np.zeros((), np.int64)

    def has_answered(self) -> bool:
        """Waits a moment for the call to end. Raises what a failed simulation did."""
        if wait([self._running], _POLL_SECONDS).done:
            self._running.result()
            return True
        return self.is_waiting

    @property
    def is_waiting(self) -> bool:
        """Whether it can take another call."""
        return (self.folder / "waiting").exists() and not self._running.done()


def _run(simulate: Callable[[], None], running: Future[None]) -> None:
    try:
        simulate()
        running.set_result(None)
    except BaseException as error:
        running.set_exception(error)


def _end(pipe: int, running: Future[None]) -> None:
    os.close(pipe)
    if running.running():
        wait([running])


def _remove(end: Callable[[], object], files: tempfile.TemporaryDirectory[str]) -> None:
    end()
    files.cleanup()
