VERSION := $(shell cat .python-version)
HAS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null
PYTHON ?= $(shell for name in python$(VERSION) python3 python; do $$name $(HAS_VERSION) && echo $$name && break; done)
NO_PYTHON := Python $(VERSION) is required: run `uv python install $(VERSION)` or get it from python.org, or pass PYTHON=PATH
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint

# Status 1 means that runtime bugs were found, which is what the demo is for.
demo: .venv/installed
	$(BIN)/onnx-crosscheck run examples suite:graphs,cases=500 -r ort-cpu:opt=all || [ $$? = 1 ]

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# An environment of another Python version cannot be upgraded in place.
.venv/installed: pyproject.toml .python-version
	$(if $(shell "$(PYTHON)" $(HAS_VERSION) && echo found),,$(error $(NO_PYTHON)))
	"$(PYTHON)" -m venv $(shell $(BIN)/python $(HAS_VERSION) || echo --clear) .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
