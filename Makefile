PYTHON ?= python3
BIN := .venv/bin
QUICK := tests/streaming tests/server tests/gateway tests/client tests/release/test_notes.py

.PHONY: demo test test-quick lint

demo: .venv/base
	$(BIN)/contextcodec demo $(ARGS)

test: .venv/everything
	$(BIN)/pytest $(ARGS)

# No torch, no browser and no other program. It leaves out what is marked slow, or runs in real time.
test-quick: .venv/quick
	$(BIN)/pytest -q -m "not slow" $(QUICK) $(ARGS)

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/quick: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[test]"
	touch $@ .venv/base

.venv/everything: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[train,evaluate,dev]"
	touch $@ .venv/base .venv/quick
