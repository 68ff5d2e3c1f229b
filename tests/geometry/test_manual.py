import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "geometry.md"


def test_the_manuals_examples_run_and_their_assertions_hold():
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    assert examples
    exec(compile("".join(examples), MANUAL.name, "exec"), {})
