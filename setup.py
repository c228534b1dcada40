"""Runs CMakeLists.txt with Ninja and installs its output into the package. The metadata is in pyproject.toml."""

import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
FROM_ENVIRONMENT = ("SYMNET_CUDA", "SYMNET_CUDA_ARCHITECTURES")
FIRST_NVCC_ON_PYPI = 13  # CUDA 12's packages hold only the assembler


def package_folder(name: str) -> Path:
    """Finds a build requirement without importing it; importing torch takes seconds."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SystemExit(f"The build needs {name}. With --no-build-isolation, install it first: pip install {name}")
    return Path(spec.origin).parent


def nvcc_is_installed() -> bool:
    """Where cmake/cuda_kernels.cmake looks before it turns to PyPI's."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    places = [os.environ.get("CUDACXX"), "nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
    return any(shutil.which(place) for place in places if place)


def cuda_version_of_torch() -> str | None:
    """That of the user's torch, which an isolated build cannot import. If they have none yet, they get the build's."""
    own = Path(sysconfig.get_path("platlib"), "torch", "version.py")
    return runpy.run_path(str(own if own.exists() else package_folder("torch") / "version.py"))["cuda"]


def compiler_requirements() -> list[str]:
    """NVIDIA's compiler from PyPI, if it is needed. A driver that runs torch's CUDA version also runs its code."""
    if sys.platform != "linux" or os.environ.get("SYMNET_CUDA") == "OFF" or nvcc_is_installed():
        return []
    version = cuda_version_of_torch()
    if version is None or int(version.split(".")[0]) < FIRST_NVCC_ON_PYPI:
        return []
    return [f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}.*"]


class CMakeBuild(build_ext):
    def run(self) -> None:
        destination = Path(self.get_ext_fullpath("symnet_fast._C")).parent.resolve()
        # The environment may not be activated, and then its cmake and ninja are not on PATH.
        environment = {**os.environ, "PATH": os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])}
        # A fresh folder, because a CMake cache would remember an isolated build's vanished paths.
        with tempfile.TemporaryDirectory() as build:
            options = {
                "CMAKE_INSTALL_PREFIX": destination,
                "SYMNET_PYTHON": "ON",
                "TORCH_ROOT": package_folder("torch"),
                "SYMNET_PACKAGE_FOLDERS": ";".join(sys.path),
                "Python_EXECUTABLE": sys.executable,
                "pybind11_DIR": package_folder("pybind11") / "share" / "cmake" / "pybind11",
            }
            options |= {name: os.environ[name] for name in FROM_ENVIRONMENT if os.environ.get(name)}
            definitions = [f"-D{name}={value}" for name, value in options.items()]
            subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *definitions], env=environment, check=True)
            subprocess.run(["cmake", "--build", build], env=environment, check=True)
            shutil.rmtree(destination / "lib", ignore_errors=True)  # or an earlier build's CUDA library would stay
            subprocess.run(["cmake", "--install", build], env=environment, check=True)


setup(
    ext_modules=[Extension("symnet_fast._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    setup_requires=compiler_requirements(),  # pip adds these to an isolated build
)
