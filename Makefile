PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/.installed

demo: install
	$(BIN)/cmdrift demo

# Kafka's tests mostly wait, so six files run at once. Compile first, or all six would.
test: install
	$(BIN)/python -c 'from cmdrift.precompile import compile_kernels; compile_kernels()'
	$(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
