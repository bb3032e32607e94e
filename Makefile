# Needs only Python 3.14 or newer. uv goes into .tools, and builds .venv from uv.lock.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
ENV := .venv/.synced

.PHONY: demo prove prove-seeds prove-races prove-scaled-out prove-embedded test test-sqlite test-postgres lint schema

demo: $(ENV)
	$(BIN)/retoma demo

# Tortoise opens one database a process, so the two run side by side. pytest's 5 means that ARGS chose no test.
test: $(ENV)
	@$(MAKE) --no-print-directory --keep-going --jobs=2 test-sqlite test-postgres

test-sqlite: SPLIT := --numprocesses=2 --dist=loadfile  # it has the most tests, and they often wait
test-sqlite test-postgres: test-%: $(ENV)
	@echo "Testing on $*"; report=$$($(BIN)/pytest -q --database=$* $(SPLIT) -o cache_dir=.pytest_cache/$* $(ARGS) 2>&1); \
	status=$$?; printf '\nOn %s:\n%s\n' $* "$$report"; [ $$status = 0 ] || [ $${status}$* = 5postgres ]

# The long form of tests/faults. docs/guarantees.md has the method.
prove: $(ENV)
	@$(MAKE) --no-print-directory --keep-going --jobs=3 prove-seeds prove-scaled-out prove-embedded prove-races

prove-seeds: $(ENV)
	$(BIN)/python -m tests.faults.simulation removals
	$(BIN)/python -m tests.faults.simulation 0 10000

prove-races: $(ENV)
	$(BIN)/python -m tests.faults.races 0 300

prove-scaled-out prove-embedded: prove-%: $(ENV)
	$(BIN)/python -m tests.faults.chaos $* --invoices 50000 --kills 200

lint: $(ENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/python -m api.export | diff -u schema.graphql - || { echo "schema.graphql is stale: make schema"; exit 1; }

schema: $(ENV)
	$(BIN)/python -m api.export > schema.graphql

$(ENV): pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --python $(PYTHON)
	@touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
