PYTHON ?= python3
UV := .tools/bin/uv

.PHONY: install demo test test-slow lint

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.14,<0.15"

install: $(UV)
	$(UV) sync --quiet --locked --compile-bytecode --python .tools/bin/python

demo: install
	.venv/bin/repro demo

test: install
	.venv/bin/pytest -n auto --dist worksteal -m "not slow"

test-slow: install
	.venv/bin/pytest -n 2 --dist loadfile -m slow

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
