# Each target sets up what it needs in $(VENV). For a CUDA 12 driver, add CUDA=cu12.
PYTHON ?= python$(shell cat .python-version)
CUDA ?= cu13
VENV ?= .venv
INSTALLED = $(VENV)/installed-$(CUDA)

.PHONY: demo test lint

demo: $(INSTALLED)
	$(VENV)/bin/python -m tilestore

test: $(INSTALLED)
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 8 $(ARGS)

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[$(CUDA),dev]' $(ALSO)
	touch $@
