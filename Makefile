PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint install

demo: $(INSTALLED)
	$(BIN)/fewsweep demo

# Two files at a time: a sweep spends most of its start-up on one core.
test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# mypy does not read setuptools' package-dir, so it gets a tree of links in the installed shape.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/fewsweep
	touch build/typed/fewsweep/__init__.py
	for part in models pipeline search_spaces; do ln -sfn ../../../$$part build/typed/fewsweep/$$part; done
	MYPYPATH=build/typed $(BIN)/mypy -p fewsweep

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
