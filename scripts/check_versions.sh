#!/usr/bin/env bash
# Runs a small search in RTL from a wheel: on the oldest Python with the lowest versions that
# pyproject.toml allows, and on the newest Python, whose Verilog must equal this environment's.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

read -r oldest beyond < <(sed -nE 's/^requires-python = ">=3\.([0-9]+),<3\.([0-9]+)"/\1 \2/p' pyproject.toml)
job=(denoise "$root/tests/released/inputs/scan.ply" --set chunk=16 --set leaf=2 --set deadline=24 --set k=4)

# Prints the path of Python $1: the machine's, or else conda-forge's.
python_of() {
    "python$1" -c 'import sys; print(sys.executable)' 2>/dev/null && return
    python -c 'import pathlib, sys, streamgrid.tools as t; t.fetch((sys.argv[1],), pathlib.Path(sys.argv[2]))' \
        "python $1.*" "$work/python$1" >&2
    echo "$work/python$1/bin/python"
}

# Takes a Python version, and how uv resolves the dependencies.
run_on() {
    uv venv --quiet --python "$(python_of "$1")" "$work/$2"
    uv pip install --quiet --python "$work/$2" --resolution "$2" -r "$root/pyproject.toml" "$work"/*.whl
    "$work/$2/bin/streamgrid" run "${job[@]}" -o "$work/$2.out" --save "$work/$2.laz" >/dev/null
    echo "Python $1 with the $2 versions passes in RTL."
}

uv build --quiet --out-dir "$work"
run_on "3.$oldest" lowest-direct &
lowest=$!
run_on "3.$((beyond - 1))" highest
wait "$lowest"
streamgrid build "${job[@]}" -o "$work/own.out" >/dev/null
diff --recursive "$work/own.out/rtl" "$work/highest.out/rtl"
echo "Its Verilog is the same as $(python --version)'s."
