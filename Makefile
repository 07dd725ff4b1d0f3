# Every target first sets up .venv, with the Python that .python-version names.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-long lint manual notebooks bench

demo: .venv/installed
	$(BIN)/bayesband simulate bernoulli

test: .venv/installed
	$(BIN)/pytest -n auto -m "not long"

test-long: .venv/installed
	$(BIN)/pytest -n auto -m long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

manual: .venv/installed
	$(BIN)/sphinx-build --fail-on-warning --quiet --conf-dir docs . build/manual

notebooks: .venv/installed
	$(BIN)/python notebooks/refresh.py notebooks/*.ipynb

bench: .venv/installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/store.py
	$(BIN)/python benchmarks/policies.py
	$(BIN)/python benchmarks/trials.py
	$(BIN)/python benchmarks/optimize.py
	$(BIN)/python benchmarks/search.py speed

.venv/installed: pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo 'No $(PYTHON) on the path. Name one: make PYTHON=/path/to/python'; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@
