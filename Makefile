# Every target sets up what it needs in $(VENV). `make test` and `make demo` need only Python, make and a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
# Development is pinned; the package itself takes any torch from 2.11.
TORCH ?= torch==2.14.1
OTHER_TORCH ?= torch==2.13.0

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
NATIVE := $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
BUILD_INPUTS := $(filter csrc/%,$(NATIVE)) CMakeLists.txt $(wildcard cmake/*) setup.py pyproject.toml
PIP_INSTALL := $(BIN)/pip install --quiet
WITH_KERNEL_TESTS := -G Ninja -DSYMNET_TESTS=ON
SANITIZE := -g -fsanitize=address,undefined -fno-sanitize-recover=all
UNDER_ASAN = PYTHONPATH=build/asan/site ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)"

.PHONY: demo test lint format bench test-asan test-arm test-package clean

demo: $(VENV)/.built
	$(BIN)/symnet demo

test: $(VENV)/.dev $(VENV)/.built
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: $(VENV)/.dev $(VENV)/.built
	$(BIN)/python -m bench

# The kernels alone, then the property tests through both bindings. Python itself leaks, so leaks count only in the first.
test-asan: $(VENV)/.dev
	$(BIN)/cmake -B build/asan $(WITH_KERNEL_TESTS) -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 $(SANITIZE)" \
	    -DSYMNET_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
	    -DTORCH_ROOT=$$($(BIN)/python -c 'import torch; print(torch.__path__[0])') \
	    -Dpybind11_DIR=$$($(BIN)/pybind11-config --cmakedir)
	$(BIN)/cmake --build build/asan
	build/asan/tests/native/check_kernels
	rm -rf build/asan/site && mkdir build/asan/site && cp -r symnet_fast build/asan/site/
	$(BIN)/cmake --install build/asan --prefix build/asan/site/symnet_fast
	$(UNDER_ASAN) $(BIN)/symnet info | grep 'Operator library.*build/asan/site'
	$(UNDER_ASAN) $(BIN)/pytest --capture=sys tests/test_kernels.py -k "cpu or numpy"

# Needs Debian's g++-aarch64-linux-gnu and qemu-user. The last line fails unless the kernel uses NEON multiply-adds.
test-arm: $(VENV)/.tools
	$(BIN)/cmake -B build/arm $(WITH_KERNEL_TESTS) -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DSYMNET_OPERATORS=OFF
	$(BIN)/cmake --build build/arm
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/native/check_kernels
	aarch64-linux-gnu-objdump -d build/arm/libsymnet_cpu.a | grep -c 'fmla.*\.4s.*\.s\['

# A wheel built from the sdist against $(TORCH), installed beside $(OTHER_TORCH) and tested away from the sources.
test-package: $(VENV)/.dev
	rm -rf build/dist
	$(BIN)/python -m build --no-isolation --outdir build/dist > /dev/null
	$(PYTHON) -m venv build/other-torch
	build/other-torch/bin/pip install --quiet $(OTHER_TORCH) pytest hypothesis build/dist/*.whl
	build/other-torch/bin/pip install --quiet --force-reinstall --no-deps build/dist/*.whl
	cd build && other-torch/bin/symnet info && other-torch/bin/pytest -q ../tests/test_kernels.py \
	    ../tests/test_operators.py ../tests/test_scorer.py ../tests/test_model.py -k "not triton"

clean:
	rm -rf build symnet_fast/lib symnet_fast/_C.* $(VENV)/.built

$(VENV)/.tools:
	$(PYTHON) -c 'import sys; sys.exit("symnet_fast needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(TORCH) "setuptools>=77" cmake ninja pybind11
	touch $@

$(VENV)/.built: $(VENV)/.tools $(BUILD_INPUTS)
	$(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

# Installing the extras builds the package too.
$(VENV)/.dev: $(VENV)/.tools pyproject.toml
	$(PIP_INSTALL) --no-build-isolation --editable ".[bench,dev]"
	touch $@ $(VENV)/.built
