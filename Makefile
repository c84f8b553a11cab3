PYTHON ?= python3
BIN := .venv/bin
COMPILED := $(shell grep -rlx 'import cython' phased --include='*.py') $(shell find phased -name '*.pxd')
# pip would compile everything afresh each time; .venv/.built compiles only what has changed.
DEVELOP := PHASED_COMPILE=no $(BIN)/pip install --quiet --no-build-isolation --editable

.PHONY: build run test lint bench clean
.NOTPARALLEL:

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

bench: build .venv/.dev .venv/.bench
	$(BIN)/python -m tools.bench $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info
	find phased -name '*.so' -delete

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=77' 'Cython>=3.1,<4'
	$(DEVELOP) .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.installed
	$(DEVELOP) '.[$*]'
	touch $@

.venv/.built: .venv/.installed setup.py $(COMPILED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
