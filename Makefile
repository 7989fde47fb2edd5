PYTHON ?= python3
BIN := .venv/bin
QUICK := tests/streaming tests/gateway/test_config.py tests/gateway/test_rtp.py tests/gateway/test_signalling.py \
	tests/server/rooms/test_room.py tests/server/sessions tests/release/test_notes.py tests/test_docs.py

.PHONY: demo test test-quick lint

demo: .venv/base
	$(BIN)/contextcodec demo $(ARGS)

test: .venv/everything
	$(BIN)/pytest $(ARGS)

# No torch, no download and no other program: a test that needs one has a skipif mark.
test-quick: .venv/quick
	$(BIN)/pytest -q -m "not skipif" -k "not sac" $(QUICK) $(ARGS)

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
