PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test quick spark lint docs

demo: $(INSTALLED)
	$(BIN)/margat demo

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

quick: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

# Needs Java 17 or later.
spark: $(INSTALLED)
	$(BIN)/pip install --quiet "pyspark[sql]>=4"
	MARGAT_TEST_SPARK=1 $(BIN)/pytest tests/test_spark.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings the manual's tables and reference up to date, and builds it in build/site. A broken link fails it.
docs: $(INSTALLED)
	$(BIN)/python docs/tables.py
	$(BIN)/python docs/picture.py
	$(BIN)/python docs/from_source.py
	$(BIN)/mkdocs build

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q src
	touch $@
