# `make demo` and `make test` do their own set-up: Python's packages in .venv, and Verilator, Yosys
# and Icarus in the user's cache. `make PYTHON=...` names the interpreter.
PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11
SUPPORTED := import ensurepip, sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint versions tools

demo: tools
	.venv/bin/streamgrid run denoise --set lidar=OS-1-128 -o out

test: .venv/.dev tools
	OMP_NUM_THREADS=1 .venv/bin/pytest -n logical --maxprocesses 8 --dist worksteal

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

versions: .venv/.dev tools
	bash scripts/check_versions.sh

.venv/bin/python:
	@for python in $(PYTHON); do \
		if "$$python" -c '$(SUPPORTED)' 2>/dev/null; then exec "$$python" -m venv .venv; fi; \
	done; \
	echo "StreamGrid needs Python 3.11 to 3.14 with its venv module, and none of these is: $(PYTHON)." >&2; \
	echo "Install one, or name it: make PYTHON=/path/to/python" >&2; exit 2

.venv/.core: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/.core

tools: .venv/.core
	@.venv/bin/streamgrid tools install --if-missing
