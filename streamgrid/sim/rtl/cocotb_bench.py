"""The cocotb test that runs inside the simulator. The harness does the work; this waits for it."""

from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import Timer

_STEPS_BETWEEN_REPORTS = 40_000


@cocotb.test()
async def stream_files(harness: Any) -> None:
    await Timer(1, "ns")
    while not harness.done.value:
        # Waiting for an edge would have the simulator look for it in every cycle.
        await Timer(_STEPS_BETWEEN_REPORTS, "ns")
        Path("progress.txt").write_text(str(int(harness.cycles.value)))
    assert Path("results.txt").exists()
