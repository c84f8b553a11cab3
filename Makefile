PREFIX ?= /usr/local
# systemd looks for units under these two prefixes only.
UNITDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),$(PREFIX)/lib,/etc)/systemd/system
BIN := .venv/bin
COMPILED := $(shell grep -rlx 'import cython' phased --include='*.py') $(shell find phased -name '*.pxd')
# pip would compile everything afresh each time; .venv/.built compiles only what has changed.
DEVELOP := PHASED_COMPILE=no $(BIN)/pip install --quiet --no-build-isolation --editable

.PHONY: build run test sanitize lint bench install uninstall clean
.NOTPARALLEL:

build: .venv/.built

run: build
	$(BIN)/phased run $(ARGS)

# A file at a time on each core, because a file's tests share a guest; then those that need the
# machine to themselves. Status 5 means that ARGS chose none of a kind. WITHOUT names markers.
test: build .venv/.dev
	$(BIN)/pytest -m 'not alone$(WITHOUT:%= and not %)' -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
		$(ARGS); shared=$$?; [ $$shared = 0 ] || [ $$shared = 5 ] || exit $$shared; \
	$(BIN)/pytest -m 'alone$(WITHOUT:%= and not %)' $(ARGS) || [ $$? = 5 -a $$shared = 0 ]

sanitize: .venv/.dev
	$(BIN)/python -m tools.sanitize $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build .venv/.dev .venv/.bench
	$(BIN)/python -m tools.bench $(ARGS)

install uninstall:
	@PREFIX="$(PREFIX)" UNITDIR="$(UNITDIR)" DESTDIR="$(DESTDIR)" PACKAGE="$(PACKAGE)" \
		PYTHON="$(or $(PYTHON),/usr/bin/python3)" systemd/install.sh $@

clean:
	rm -rf .venv build dist *.egg-info
	find phased -name '*.so' -delete

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || "$(or $(PYTHON),python3)" -m venv .venv
	$(BIN)/pip install --quiet 'setuptools>=77' 'Cython>=3.1,<4'
	$(DEVELOP) .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.installed
	$(DEVELOP) '.[$*]'
	touch $@

.venv/.built: .venv/.installed setup.py $(COMPILED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q phased
	touch $@
