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
UNDER_ASAN = PYTHONPATH=$(abspath build/asan/site)$(1) ASAN_OPTIONS=detect_leaks=0 OMP_NUM_THREADS=1 \
    LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)"
# Without an installed nvcc, NVIDIA's from PyPI builds the CUDA kernels. torch pins its version.
HAS_NVCC := $(shell command -v nvcc || command -v /usr/local/cuda/bin/nvcc)
PYPI_NVCC := $(if $(HAS_NVCC)$(filter OFF,$(SYMNET_CUDA)),,"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]; sys_platform == 'linux'")
RESULTS ?= bench/results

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

.PHONY: demo dev test lint format bench gpu gpu-test gpu-build \
    build-asan install-asan test-asan test-pretend-gpu test-arm test-package clean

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
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: dev
	for words in "precisions --save" "cpu --save" docs; do $(BIN)/python -m bench $$words || exit; done

# Everything that needs a GPU, or only the STAGES that are named. It uses $(PYTHON)'s own packages and downloads nothing.
gpu:
	$(PYTHON) tools/gpu_stages.py --results "$(RESULTS)" $(STAGES)

gpu-test: STAGES = first cuda triton jobs
gpu-test: gpu

gpu-build: GPU_ARCHITECTURE ?= $(shell $(PYTHON) -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())')
gpu-build:
	$(call build_in,build/gpu,$(PYTHON),-DSYMNET_CUDA=ON \
	    -DSYMNET_CUDA_ARCHITECTURES=$(or $(GPU_ARCHITECTURE),$(error torch finds no CUDA GPU)))
	$(call install_in,build/gpu)

# A target of its own, so that a parallel make compiles it while pip installs the extras.
build-asan: $(VENV)/.tools
	$(call build_in,build/asan,$(BIN)/python,-DSYMNET_CUDA=EMULATED -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$(SANITIZE)")

install-asan: $(VENV)/.dev build-asan
	$(call install_in,build/asan)

# The kernels alone, then the property tests through the bindings. Python itself leaks, so leaks count only in the first.
# The CUDA kernels run in tests/emulator.
test-asan: install-asan
	build/asan/tests/native/check_kernels
	build/asan/tests/native/check_cuda
	$(UNDER_ASAN) $(BIN)/symnet info | grep 'CUDA kernels.*emulator'
	$(UNDER_ASAN) $(BIN)/pytest -q --capture=sys tests/test_kernels.py -k "cpu or numpy"
	$(UNDER_ASAN) $(BIN)/pytest -q --capture=sys tests/test_rounded_kernels.py
	$(UNDER_ASAN) $(BIN)/pytest -q --capture=sys -m "cuda and not hardware"

# Whole jobs with --device cuda, on tests/pretend_gpu and the emulated kernels.
test-pretend-gpu: install-asan
	$(call UNDER_ASAN,:$(abspath tests/pretend_gpu)) $(BIN)/symnet info | grep 'GPUs.*Pretend GPU'
	$(call UNDER_ASAN,:$(abspath tests/pretend_gpu)) $(BIN)/pytest -q --capture=sys -m "cuda_device and not hardware"

# Needs Debian's g++-aarch64-linux-gnu and qemu-user. The last line fails unless the kernel uses NEON multiply-adds.
test-arm: $(VENV)/.tools
	$(BIN)/cmake -B build/arm $(WITH_KERNEL_TESTS) -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DSYMNET_OPERATORS=OFF -DSYMNET_CUDA=OFF
	$(BIN)/cmake --build build/arm
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/native/check_kernels
	aarch64-linux-gnu-objdump -d build/arm/libsymnet_cpu.a | grep -c 'fmla.*\.4s.*\.s\['

# A wheel built from the sdist against $(TORCH), as if without nvcc, installed beside $(OTHER_TORCH) and tested there.
# The NumPy module has no part of torch in it, so its tests are not repeated.
test-package: $(VENV)/.dev build/other-torch/.tools
	rm -rf build/dist
	SYMNET_CUDA=OFF $(BIN)/python -m build --no-isolation --skip-dependency-check --outdir build/dist > /dev/null
	build/other-torch/bin/pip install --quiet $(OTHER_TORCH) build/dist/*.whl
	build/other-torch/bin/pip install --quiet --force-reinstall --no-deps build/dist/*.whl
	cd build && other-torch/bin/symnet info && other-torch/bin/pytest -q ../tests/test_kernels.py \
	    ../tests/test_operators.py ../tests/test_scorer.py ../tests/test_model.py ../tests/test_precisions.py \
	    ../tests/test_export.py ../tests/test_embedding.py -k "not triton and not aoti and not numpy"

clean:
	rm -rf build symnet_fast/lib symnet_fast/include symnet_fast/_C.* $(VENV)/.built

# For examples/cpp/torchscript and examples/cpp/onnx.
build/cpp-libraries:
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge \
	    'onnxruntime-cpp>=1.22=*cpu' libjpeg-turbo libexif lcms2 nlohmann_json

build/other-torch/.tools:
	$(PYTHON) -m venv build/other-torch
	build/other-torch/bin/pip install --quiet $(OTHER_TORCH) pytest hypothesis
	touch $@

$(VENV)/.tools:
	$(PYTHON) -c 'import sys; sys.exit("symnet_fast needs Python 3.11 or later" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(TORCH) "setuptools>=77" cmake ninja pybind11 $(PYPI_NVCC)
	touch $@

$(VENV)/.built: $(VENV)/.tools $(BUILD_INPUTS)
	$(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

# Installing the extras builds the package too.
$(VENV)/.dev: $(VENV)/.tools pyproject.toml
	$(PIP_INSTALL) --no-build-isolation --editable ".[bench,dev,heic,images,plot,ray,s3]" $(TORCH) $(TORCHVISION)
	touch $@ $(VENV)/.built
