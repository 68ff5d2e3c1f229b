"""Yosys as an independent witness of what the Verilog holds."""

import json
import subprocess


def memory_bits(sources, top, folder):
    for name, text in sources.items():
        (folder / name).write_text(text)
    script = f"read_verilog {' '.join(sources)}; hierarchy -top {top}; tee -o stat.json stat -json"
    subprocess.run(["yosys", "-q", "-p", script], cwd=folder, capture_output=True, check=True)
    return json.loads((folder / "stat.json").read_text())["design"]["num_memory_bits"]
