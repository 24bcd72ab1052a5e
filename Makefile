PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test quick check

demo: $(INSTALLED)
	$(BIN)/lmgnn train demo

test: quick
	$(BIN)/pytest -n 2 -m "slow and not cluster"
	$(BIN)/pytest -m cluster

quick: check
	$(BIN)/pytest -n 2 -m "not cluster and not slow"

check: $(INSTALLED)
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
