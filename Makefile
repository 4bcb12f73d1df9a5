PYTHON ?= $(if $(shell command -v python3.15),python3.15,python3)
BIN := .venv/bin
# Three workers keep two cores busy, since many tests wait for a timeout or for another process.
# Each nested pytest run rewrites the asserts of every plugin, unless it may cache the bytecode.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses 3 --dist worksteal
PG_VERSIONS := 15 16 17 18
NEWEST_PG := $(lastword $(PG_VERSIONS))
# Every worker would take seconds to collect the other files.
ALL_VERSIONS_FILES = $(shell grep -rl --include='test_*.py' all_versions tests | sort)

.PHONY: run test test-exhaustive test-newest-postgresql lint openapi lock bench conformance dev bytecode

# Only exploring needs PostgreSQL and its driver.
run: .venv/.run bytecode $(if $(filter --explore,$(ARGS))$(WRITESKEW_EXPLORE),.venv/.explore)
	$(BIN)/writeskew serve $(ARGS)

# With ARGS, pytest runs once, on the default PostgreSQL.
test: dev
	$(PYTEST) $(or $(ARGS),-m 'not exhaustive')
	$(if $(ARGS),,@$(MAKE) --no-print-directory test-newest-postgresql)

test-exhaustive: dev
	$(PYTEST) -m exhaustive

# If the server cannot be installed, this warns, or fails where the variable CI is set.
test-newest-postgresql: dev
	@if directory=$$(scripts/install-postgresql $(NEWEST_PG)); then \
		echo "Running the tests marked all_versions on $$directory"; \
		WRITESKEW_PG_BIN=$$directory $(PYTEST) -m all_versions $(ALL_VERSIONS_FILES); \
	else \
		printf '\n*** WARNING: THE TESTS MARKED all_versions DID NOT RUN ON POSTGRESQL %s. ***\n\n' \
			$(NEWEST_PG) >&2; \
		test -z "$$CI"; \
	fi

lint: .venv/.dev node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

openapi: .venv/.run
	$(BIN)/python scripts/write_openapi.py

# The image's pinned dependencies. ARGS=--upgrade takes the latest releases.
LOCK := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.15 \
	--custom-compile-command 'make lock'

lock: .venv/.dev
	$(LOCK) $(ARGS) pyproject.toml -o requirements.lock
	$(LOCK) $(ARGS) pyproject.toml --extra postgres -o postgres-requirements.lock
	echo hatchling | $(LOCK) $(ARGS) - -o build-requirements.lock

bench: .venv/.dev bytecode
	scripts/install-system-packages wrk spin gcc
	$(BIN)/python -m bench $(ARGS)

# PG_BINS="/usr/lib/postgresql/15/bin ..." replaces the supported versions with those servers.
PG_BINS ?= $(foreach version,$(PG_VERSIONS),$(or \
	$(shell scripts/install-postgresql $(version)), \
	$(error Install PostgreSQL $(version), or list bin directories in PG_BINS)))

# Some builds have no ICU, so the locales that the tests use are compiled for libc.
conformance: dev
	scripts/install-system-packages locale-gen:locales
	@export LOCPATH=$$(mktemp -d); trap 'rm -r "$$LOCPATH"' EXIT; chmod 755 "$$LOCPATH"; \
	for name in en_US sv_SE; do localedef -i $$name -f UTF-8 "$$LOCPATH/$$name.UTF-8"; done; \
	$(BIN)/python -m scripts.conformance $(ARGS) $(PG_BINS); status=$$?; \
	for directory in $(PG_BINS); do \
		echo "Running the explorer's tests on $$directory"; \
		WRITESKEW_PG_BIN=$$directory $(PYTEST) tests/explore tests/postgres || status=1; \
	done; exit $$status

# Everything that the tests need.
dev: .venv/.dev bytecode
	scripts/install-system-packages

# As pip does for a wheel. With PYTHONDONTWRITEBYTECODE set, every process would compile the source.
bytecode: | $(BIN)/pip
	@$(BIN)/python -m compileall -q app bench

node_modules/.installed: package.json
	npm install --silent --no-audit --no-fund
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || \
		{ echo "writeskew needs Python 3.15 or newer: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.explore: .venv/.run
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[postgres]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.run
