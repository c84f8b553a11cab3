PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(shell grep -rlx 'import cython' phased --include='*.py') $(shell find phased -name '*.pxd')

.PHONY: build run test lint clean

build: .venv/.built

run: build
	$(BIN)/phased run $(ARGS)

test: build .venv/.dev
	$(BIN)/pytest $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info
	find phased -name '*.so' -delete

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=77' 'Cython>=3.1,<4'
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@

.venv/.built: .venv/.installed setup.py $(COMPILED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
