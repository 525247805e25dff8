PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/with-run
	$(BIN)/kgagent demo

test: .venv/with-test
	$(BIN)/python -m compileall -q kgagent # once, not in each process that the tests start
	$(BIN)/pytest -q -n 3 --dist worksteal

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python benchmarks/step.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-run: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
