PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Two files at a time: a sweep spends most of its start-up on one core.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-quick lint install

demo: $(INSTALLED)
	$(BIN)/fewsweep demo

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) -m "not slow"

# mypy does not read setuptools' package-dir, so it gets a tree of links in the installed shape.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typed/fewsweep
	ln -sf ../../../src/fewsweep/__init__.py build/typed/fewsweep/
	for part in models pipeline search_spaces; do ln -sfn ../../../$$part build/typed/fewsweep/$$part; done
	MYPYPATH=build/typed $(BIN)/mypy -p fewsweep -p benchmarks -m docs.make_reference

install: $(INSTALLED)

# Without the .pth file, a folder named fewsweep in the working folder would hide the package.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev,onnx,pretrained]"
	echo "$(CURDIR)/src" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/fewsweep-src.pth"
	touch $@
