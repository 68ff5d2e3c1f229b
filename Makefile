# `make demo` and `make test` do their own set-up, in .venv and .tools.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: demo test lint tools

demo: .venv/.core tools
	.venv/bin/streamgrid run denoise -o out

test: .venv/.dev tools
	OMP_NUM_THREADS=1 .venv/bin/pytest -n logical --maxprocesses 8 --dist worksteal

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@ .venv/.core

tools: | .venv/bin/python
	@sh scripts/install_tools.sh
