# Every target sets up what it needs in $(VENV). `make test` and `make demo` need only Python, make and a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
# Development is pinned; the package itself takes any torch from 2.11.
TORCH ?= torch==2.14.1
TORCHVISION ?= torchvision==0.29.1
OTHER_TORCH ?= torch==2.13.0

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
NATIVE := $(shell find csrc examples tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
BUILD_INPUTS := $(filter csrc/%,$(NATIVE)) CMakeLists.txt $(wildcard cmake/*) setup.py pyproject.toml
PIP_INSTALL := $(BIN)/pip install --quiet
WITH_KERNEL_TESTS := -G Ninja -DSYMNET_TESTS=ON
SANITIZE := -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
UNDER_ASAN = PYTHONPATH=build/asan/site ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)"
COMPUTE_SANITIZER ?= $(or $(shell command -v compute-sanitizer),/usr/local/cuda/bin/compute-sanitizer)
RESULTS ?= bench/results
IN_GPU_BUILD = PYTHONPATH=build/gpu/site:. $(PYTHON) -P
# Triton compiles a kernel for each shape, so the GPU tests use several processes where pytest-xdist is installed.
WORKERS = $$($(PYTHON) -c 'import xdist; print("-n auto --maxprocesses 8")' 2> /dev/null)

# $(call build_in,folder,python,CMake options) builds the package's native parts and the native tests there.
define build_in
cmake -B $(1) $(WITH_KERNEL_TESTS) $(3) -DSYMNET_PYTHON=ON \
    -DPython_EXECUTABLE=$$($(2) -c 'import sys; print(sys.executable)') \
    -DTORCH_ROOT=$$($(2) -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)') \
    -Dpybind11_DIR=$$($(2) -m pybind11 --cmakedir)
cmake --build $(1)
endef

# $(call install_in,folder) puts a copy of the package, with that build, in the folder's site/.
define install_in
rm -rf $(1)/site && mkdir $(1)/site && cp -r symnet_fast $(1)/site/ && cp -r kernels $(1)/site/symnet_fast/
rm -rf $(1)/site/symnet_fast/lib $(1)/site/symnet_fast/_C.*
cmake --install $(1) --prefix $(1)/site/symnet_fast
endef

.PHONY: demo dev test lint format bench gpu gpu-test build-asan test-asan test-arm test-package clean

demo: $(VENV)/.built
	$(BIN)/symnet demo

# One after the other, or a parallel make would run two installs in one environment.
dev: $(VENV)/.dev
	@$(MAKE) --silent $(VENV)/.built

test: dev
	$(BIN)/pytest $(PYTEST_OPTIONS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: dev
	$(BIN)/python -m bench

# Everything that needs a GPU. It uses $(PYTHON)'s own packages and downloads nothing.
gpu: gpu-test
	$(IN_GPU_BUILD) -m bench.gpu --out $(RESULTS)
	SYMNET_GPU_BACKEND=cuda $(IN_GPU_BUILD) -m bench.training --device cuda

gpu-test:
	$(PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA GPU")'
	$(call build_in,build/gpu,$(PYTHON),-DSYMNET_CUDA=ON)
	$(call install_in,build/gpu)
	$(IN_GPU_BUILD) -m pytest -q $(WORKERS) -k "gpu or cuda"
	$(COMPUTE_SANITIZER) --tool memcheck --error-exitcode 1 build/gpu/tests/native/check_cuda

# A target of its own, so that a parallel make compiles it while pip installs the extras.
build-asan: $(VENV)/.tools
	$(call build_in,build/asan,$(BIN)/python,-DSYMNET_CUDA=EMULATED -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(SANITIZE)")

# The kernels alone, then the property tests through the bindings. Python itself leaks, so leaks count only in the first.
# The CUDA kernels run in tests/emulator.
test-asan: $(VENV)/.dev build-asan
	$(call install_in,build/asan)
	build/asan/tests/native/check_kernels
	build/asan/tests/native/check_cuda
	$(UNDER_ASAN) $(BIN)/symnet info | grep 'CUDA kernels.*emulator'
	$(UNDER_ASAN) $(BIN)/pytest -q --capture=sys tests/test_kernels.py -k "cpu or numpy"
	$(UNDER_ASAN) $(BIN)/pytest -q --capture=sys -k "cuda and gpu" \
	    tests/test_kernels.py tests/test_scorer.py tests/test_gpu_backends.py tests/test_bench.py

# Needs Debian's g++-aarch64-linux-gnu and qemu-user. The last line fails unless the kernel uses NEON multiply-adds.
test-arm: $(VENV)/.tools
	$(BIN)/cmake -B build/arm $(WITH_KERNEL_TESTS) -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DSYMNET_OPERATORS=OFF -DSYMNET_CUDA=OFF
	$(BIN)/cmake --build build/arm
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/native/check_kernels
	aarch64-linux-gnu-objdump -d build/arm/libsymnet_cpu.a | grep -c 'fmla.*\.4s.*\.s\['

# A wheel built from the sdist against $(TORCH), as if without nvcc, installed beside $(OTHER_TORCH) and tested there.
test-package: $(VENV)/.dev build/other-torch/.tools
	rm -rf build/dist
	SYMNET_CUDA=OFF $(BIN)/python -m build --no-isolation --outdir build/dist > /dev/null
	build/other-torch/bin/pip install --quiet $(OTHER_TORCH) build/dist/*.whl
	build/other-torch/bin/pip install --quiet --force-reinstall --no-deps build/dist/*.whl
	cd build && other-torch/bin/symnet info && other-torch/bin/pytest -q ../tests/test_kernels.py \
	    ../tests/test_operators.py ../tests/test_scorer.py ../tests/test_model.py \
	    ../tests/test_export.py ../tests/test_embedding.py -k "not triton and not aoti"

clean:
	rm -rf build symnet_fast/lib symnet_fast/include symnet_fast/_C.* $(VENV)/.built

build/other-torch/.tools:
	$(PYTHON) -m venv build/other-torch
	build/other-torch/bin/pip install --quiet $(OTHER_TORCH) pytest hypothesis
	touch $@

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
	$(PIP_INSTALL) --no-build-isolation --editable ".[bench,dev,images,plot,ray]" $(TORCH) $(TORCHVISION)
	touch $@ $(VENV)/.built
