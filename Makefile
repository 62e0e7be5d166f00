# Each target sets up the virtual environment that it needs. Override these on the command line,
# as in `make test PYTHON=python3.12 VENV=.venv312`.
PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?= -n 2 --dist loadfile

RUN = $(VENV)/bin/python

.PHONY: demo test test-all lint bench calibrate gpu notebooks install-check
# The stamps below record what is installed, so make must keep them.
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-base
	@$(RUN) -m jaxmom demo

test: $(VENV)/.has-test
	$(RUN) -m pytest $(PYTEST_FLAGS)

test-all: $(VENV)/.has-test
	$(RUN) -m pytest -m "" $(PYTEST_FLAGS)

# pyright reads the optional dependencies too, which the test extra brings.
lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m pyright --pythonpath $(RUN)

bench: $(VENV)/.has-bench
	$(RUN) -m benchmarks.speed $(CASES)

calibrate: $(VENV)/.has-bench
	$(RUN) -m benchmarks.calibration $(CELLS)

# Without a card, JAX would fall back to the CPU and pass. Tests share the card with their children.
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: $(VENV)/.has-bench $(VENV)/.has-cuda
	$(RUN) -c "import jax; print(jax.devices('gpu'))"
	$(RUN) -m pytest $(PYTEST_FLAGS)
	$(RUN) -m benchmarks.speed $(CASES)

notebooks: $(VENV)/.has-notebooks
	PATH="$(abspath $(VENV))/bin:$$PATH" $(RUN) -m nbconvert --execute --to notebook --inplace notebooks/*.ipynb

install-check:
	PYTHON="$(PYTHON)" bash .ci/install-check

$(RUN):
	@$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 11) else 'jaxmom needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV) || { rm -f $(RUN); exit 1; }

$(VENV)/.has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@
