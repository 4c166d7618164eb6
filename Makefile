PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

NUMERICAL := denoisers linear operators solver_steps

.PHONY: demo test test-generic lint bench reproduce gallery

demo: $(VENV)/.has-plot
	mkdir -p out
	$(BIN)/vamp-recon run sample_data/mri.h5 -o out/demo.h5 --force
	$(BIN)/vamp-recon plot out/demo.h5 -o out/demo.png --force

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4

# Without this CPU's vector instructions, every sum rounds as it might on another machine.
test-generic: $(VENV)/.has-test
	NUMBA_CPU_NAME=generic OPENBLAS_CORETYPE=Nehalem NPY_DISABLE_CPU_FEATURES="$$($(BIN)/python -c '$(SIMD)')" \
		$(BIN)/python -m pytest -n auto --maxprocesses 4 $(NUMERICAL:%=tests/test_%.py)

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-plot
	-$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(CASES)

reproduce: $(VENV)/.has-plot
	$(BIN)/python -m benchmarks.reproduce $(if $(QUICK),--quick)

gallery: $(VENV)/.has-plot
	$(BIN)/python -m benchmarks.gallery

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
