PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint bench

demo: .venv/with-run
	$(BIN)/kgagent demo

test: .venv/with-test
	$(BIN)/python -m compileall -q kgagent # once, not in each process that the tests start
	$(BIN)/pytest -q -n 3 --dist worksteal --slow skip

test-slow: .venv/with-test
	$(BIN)/pytest -q -rs -n 3 --dist loadfile --slow only

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m compileall -q kgagent
	for name in start step goals endpoint history; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
