PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The tests start Python many times, so it should keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick slow cluster check

demo: $(INSTALLED)
	$(BIN)/lmgnn train demo

# The slow tests run in two halves that take about equally long.
ON_CLUSTERS := tests/cluster tests/experiments
test: quick
	$(MAKE) -j 2 slow cluster

slow: $(INSTALLED)
	$(BIN)/pytest -m "slow or cluster" $(addprefix --ignore=,$(ON_CLUSTERS))

cluster: $(INSTALLED)
	$(BIN)/pytest -m "slow or cluster" $(ON_CLUSTERS)

quick: check
	$(BIN)/pytest -n 2 -m "not cluster and not slow"

check: $(INSTALLED)
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable ".[dev]"
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true  # on all cores; some packages ship invalid files
	touch $@
