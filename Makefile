PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
CORPORA ?= $(TOKEXT_TEST_CORPORA)
TOKENIZERS ?= $(TOKEXT_TEST_TOKENIZERS)

export ZENML_ANALYTICS_OPT_IN := false
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run test benchmark test-cluster test-downstream test-gpu lint docs setup

run: $(READY)
	$(BIN)/zenml pipeline run extend_and_eval $(if $(CONFIG),-c "$(CONFIG)")

# Two workers of one thread each: most tests can't use a second, and idle threads spin.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Starts a one-node Kubernetes of its own: see docs/development.md.
test-cluster: $(READY)
	tests/cluster/run.sh $(BIN)/python $(ARGS)

# Installs other versions of transformers, and llama.cpp, under .cache/peers.
test-downstream: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/downstream $(ARGS)

test-gpu: $(READY)
	$(BIN)/pytest tests/gpu $(ARGS)

benchmark: $(READY)
	$(BIN)/python -m benchmarks --corpora "$(CORPORA)" --tokenizers "$(TOKENIZERS)" $(ARGS)

# import-linter and mypy read the source as a wheel lays it out, with the three ZenML folders inside the package.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R tokext benchmarks extend_and_eval.py build/typed && cp -R materializers pipelines steps build/typed/tokext
	cd build/typed && $(abspath $(BIN))/lint-imports --config ../../pyproject.toml --no-cache
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache .

docs: $(READY)
	$(BIN)/python -m tokext.cli.reference > docs/config.md

setup: $(READY)

# pip installs torch, so that its own settings choose the build; uv is far faster for the rest.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tokext needs Python 3.11 or later: set PYTHON=.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv torch
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt \
		--config-settings editable_mode=compat --editable '.[dev]'
	touch $@
