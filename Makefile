PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint benchmark

demo: .venv/core.installed
	$(BIN)/beltwise demo

# The tests start hundreds of processes, which all need the same bytecode.
test: lint
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n auto --dist worksteal

# Ray probes cloud addresses when it starts, so it gets a network of its own, with only loopback.
test-cluster: .venv/test.installed
	unshare --map-root-user --net --pid --kill-child --mount-proc sh -c 'ip link set lo up && $(BIN)/pytest tests/cluster'

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# The peers run at their best without these settings.
benchmark: .venv/benchmark.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
