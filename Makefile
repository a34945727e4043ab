PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Two files at a time: a sweep spends most of its start-up on one core.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-recovery test-readme lint install

demo: $(INSTALLED)
	$(BIN)/fewsweep demo

test: $(INSTALLED)
	$(PYTEST) --ignore tests/recovery --ignore tests/readme -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# Real sweeps through kills, lost nodes and full disks. They take as long as all the rest.
test-recovery: $(INSTALLED)
	$(PYTEST) tests/recovery

test-readme: $(INSTALLED)
	$(BIN)/pytest tests/readme

# mypy does not read setuptools' package-dir, so it gets a tree of links in the installed shape.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/fewsweep
	touch build/typed/fewsweep/__init__.py
	for part in models pipeline search_spaces; do ln -sfn ../../../$$part build/typed/fewsweep/$$part; done
	MYPYPATH=build/typed $(BIN)/mypy -p fewsweep -p benchmarks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev,pretrained]"
	touch $@
