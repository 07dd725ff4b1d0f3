# Every target first sets up .venv, with the first Python on the path that is 3.12 or newer.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/bayesband simulate bernoulli

test: .venv/installed
	$(BIN)/pytest -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/store.py
	$(BIN)/python benchmarks/policies.py
	$(BIN)/python benchmarks/trials.py
	$(BIN)/python benchmarks/optimize.py
	$(BIN)/python benchmarks/search.py speed

.venv/installed: pyproject.toml
	$(or $(PYTHON),$(error bayesband needs Python 3.12 or newer. Name one: make PYTHON=/path/to/python)) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@
