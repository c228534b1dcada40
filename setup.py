"""Runs CMakeLists.txt with Ninja and installs its output into the package. The metadata is in pyproject.toml."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
FROM_ENVIRONMENT = ("SYMNET_CUDA", "SYMNET_CUDA_ARCHITECTURES")


def package_folder(name: str) -> Path:
    """Finds a build requirement without importing it; importing torch takes seconds."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise SystemExit(f"The build needs {name}. With --no-build-isolation, install it first: pip install {name}")
    return Path(spec.origin).parent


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
                "Python_EXECUTABLE": sys.executable,
                "pybind11_DIR": package_folder("pybind11") / "share" / "cmake" / "pybind11",
            }
            options |= {name: os.environ[name] for name in FROM_ENVIRONMENT if os.environ.get(name)}
            definitions = [f"-D{name}={value}" for name, value in options.items()]
            subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *definitions], env=environment, check=True)
            subprocess.run(["cmake", "--build", build], env=environment, check=True)
            shutil.rmtree(destination / "lib", ignore_errors=True)  # or an earlier build's CUDA library would stay
            subprocess.run(["cmake", "--install", build], env=environment, check=True)


setup(ext_modules=[Extension("symnet_fast._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
