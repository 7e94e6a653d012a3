PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := build/editable
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EDITABLE := $(PIP) --no-build-isolation --config-settings=build-dir=$(BUILD) \
	--config-settings=cmake.define.PYHIPDNN_WERROR=ON --editable
GPU_EXTRA := $(if $(wildcard /dev/kfd),[amd],$(if $(wildcard /dev/nvidiactl),[nvidia]))
export PATH := $(BIN):$(PATH)

FUZZ_RUNS ?= 10000000

.PHONY: build test demo lint fuzz fuzz-inputs clean

# Python edits need no rebuild. This recompiles the C files that changed.
build: $(VENV)/.installed
	@cmake --build $(BUILD) --target all
	@cmake --install $(BUILD) --prefix \
		"$$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')" >/dev/null

test: build $(VENV)/.test-tools
	pytest $(PYTEST_FLAGS)

demo: build
	$(if $(GPU_EXTRA),$(EDITABLE) ".$(GPU_EXTRA)")
	python examples/demo.py

lint: build $(VENV)/.test-tools
	ruff check
	ruff format --check
	mypy

# The C tests, built with clang: sanitized-address or sanitized-thread.
sanitized-%:
	cmake -B build/$* -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None \
		-DPYHIPDNN_WERROR=ON -DPYHIPDNN_SANITIZE=$*
	cmake --build build/$* --target native_tests

fuzz: run-fuzz_graph run-fuzz_plan run-fuzz_program run-fuzz_calls

fuzz-inputs: build $(VENV)/.test-tools
	python -m tests.backend.samples build/corpus

# A run takes time in proportion to its calls, and 512 bytes spell about a hundred.
run-fuzz_calls: FUZZ_FLAGS := -max_len=512

run-fuzz_%: sanitized-address fuzz-inputs
	TEST_PLUGINS="$$(python -c 'from tests.backend.helpers import FIXTURES; print(FIXTURES)')" \
		build/address/fuzz_$* -runs=$(FUZZ_RUNS) $(FUZZ_FLAGS) -artifact_prefix=build/ \
		build/corpus/fuzz_$*

clean:
	rm -rf build $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml CMakeLists.txt $(BUILD)/.made | $(BIN)/python
	$(PIP) scikit-build-core cffi cmake ninja
	$(EDITABLE) .
	@touch $@

$(VENV)/.test-tools: pyproject.toml | $(VENV)/.installed
	$(EDITABLE) ".[test]"
	@touch $@

$(BUILD)/.made:
	@mkdir -p $(BUILD)
	@touch $@
