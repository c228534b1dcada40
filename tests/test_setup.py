"""When setup.py asks pip for NVIDIA's compiler."""

import runpy
import sys
from pathlib import Path

import pytest

TOOLKIT = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]"


@pytest.mark.skipif(sys.platform != "linux", reason="the CUDA kernels are for Linux")
@pytest.mark.parametrize(
    ("cuda_of_torch", "nvcc", "switch", "wanted"),
    [
        ("13.2", None, "", [f"{TOOLKIT}==13.2.*"]),
        ("13.0", None, "ON", [f"{TOOLKIT}==13.0.*"]),
        ("13.0", "/opt/cuda/bin/nvcc", "", []),
        ("13.0", None, "OFF", []),
        ("12.8", None, "", []),
        (None, None, "", []),
    ],
)
def test_the_compiler_matches_the_users_torch(monkeypatch, tmp_path, cuda_of_torch, nvcc, switch, wanted):
    setuptools, given = pytest.importorskip("setuptools"), {}
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "version.py").write_text(f"cuda = {cuda_of_torch!r}")
    monkeypatch.setattr(setuptools, "setup", given.update)
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    monkeypatch.setattr("shutil.which", lambda name: nvcc)
    monkeypatch.setenv("SYMNET_CUDA", switch)
    runpy.run_path(Path(__file__).parents[1] / "setup.py")
    assert given["setup_requires"] == wanted
