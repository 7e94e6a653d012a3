PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := build/editable
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
EDITABLE := $(PIP) --no-build-isolation --config-settings=build-dir=$(BUILD) \
	--config-settings=cmake.define.PYHIPDNN_WERROR=ON --editable
GPU_EXTRA := $(if $(wildcard /dev/kfd),[amd],$(if $(wildcard /dev/nvidiactl),[nvidia]))
export PATH := $(BIN):$(PATH)

.PHONY: build test demo lint clean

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
