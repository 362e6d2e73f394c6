PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-engines lint sample-data

demo: $(VENV)/.product
	$(BIN)/ehr-rat train --cohort sample_data/ga.parquet --outcome-name "geographic atrophy"
	$(BIN)/ehr-rat explain P002602

# One thread for each worker, or they would fight for the cores.
test: $(VENV)/.tools
	OMP_NUM_THREADS=1 POLARS_MAX_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Starts a PostgreSQL server and a local Spark, which needs Java 17 or later.
test-engines: $(VENV)/.spark
	$(BIN)/python -m pytest -m engines tests/databases

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sample-data: $(VENV)/.product
	$(BIN)/ehr-rat simulate --patients 4000 --events 60 --courses --out sample_data/ga.parquet

$(VENV)/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.spark: $(VENV)/.tools
	$(INSTALL) --editable '.[spark]'
	touch $@
