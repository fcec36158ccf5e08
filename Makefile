VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin

.PHONY: demo install test lint

demo: install
	$(BIN)/python -m harness.launch configs/demo.yaml

install: .venv/.installed

test: .venv/.installed-with-extras
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-with-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c "" 2>/dev/null || { echo "Python $(VERSION) is needed. Install it, for example with: uv python install $(VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-with-extras: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[cloud,dashboards,onnx,search,timm,dev]'
	touch $@ .venv/.installed
