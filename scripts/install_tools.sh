#!/bin/sh
# Unless PATH has them, installs Verilator, Yosys, Icarus and ccache from conda-forge into .tools,
# and links them into .venv/bin.
set -eu

verilator_is_recent() {
    verilator --version 2>/dev/null | awk '{ found = $2 >= 5.036 } END { exit !found }'
}

if verilator_is_recent && command -v yosys >/dev/null && command -v iverilog >/dev/null; then
    exit 0
fi
if [ ! -x .tools/bin/verilator ] || [ ! -x .tools/bin/iverilog ]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda || true)
    if [ -z "$installer" ]; then
        verilator_is_recent && command -v yosys >/dev/null && exit 0
        echo "Install Verilator 5.036 or later and Yosys, or micromamba, with which make gets them." >&2
        exit 2
    fi
    "$installer" create --quiet --yes --prefix "$PWD/.tools" --override-channels \
        --channel conda-forge verilator=5.052 yosys iverilog ccache
fi
for tool in verilator yosys iverilog vvp ccache; do
    ln -sf "../../.tools/bin/$tool" ".venv/bin/$tool"
done
