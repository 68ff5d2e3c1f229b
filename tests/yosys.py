"""Yosys as an independent witness of what the Verilog holds."""

import re
import subprocess


def memory_bits(sources, top, folder):
    for name, text in sources.items():
        (folder / name).write_text(text)
    script = f"read_verilog {' '.join(sources)}; hierarchy -top {top}; stat"
    log = subprocess.run(
        ["yosys", "-p", script], cwd=folder, capture_output=True, text=True, check=True
    ).stdout
    # The last count is the whole hierarchy's; older versions put the number after the words.
    return int("".join(re.findall(r"(\d+) memory bits|memory bits: +(\d+)", log)[-1]))
