import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_kernel_compiles_for_a100_and_h100_and_no_search_waits(tmp_path):
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("streamgrid/gpu/*.py"))
    kernels = set(re.findall(r"\blaunch(?:_lanes)?\(\s*(_\w+),", sources))
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.gpu.compiling", "80", "90"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(kernels) == 8
    assert set(done.stdout.splitlines()) == {f"{a} {name}" for a in (80, 90) for name in kernels}
