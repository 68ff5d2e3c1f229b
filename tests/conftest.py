import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from streamgrid.tools import search_path

# Tests run Yosys, Icarus and Verilator by name, wherever they were installed.
os.environ["PATH"] = search_path()

# Triton reads this as it loads, and torch may load it.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Keeps the notes on saved files out of the developer's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which are not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return DATA
