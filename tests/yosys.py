"""Yosys as an independent witness of what the Verilog holds."""

import json
import subprocess

from streamgrid.rtl_templates.names import ROM_IN_RAM


def memory_bits(sources, top, folder):
    for name, text in sources.items():
        (folder / name).write_text(text)
    script = f"read_verilog -D{ROM_IN_RAM} {' '.join(sources)}; "
    script += f"hierarchy -top {top}; tee -o stat.json stat -json"
    subprocess.run(["yosys", "-q", "-p", script], cwd=folder, capture_output=True, check=True)
    return json.loads((folder / "stat.json").read_text())["design"]["num_memory_bits"]
