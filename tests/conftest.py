import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import write_dataset
from targets import EMULATED, GPU

import symnet_fast
from symnet_fast.ops import cuda_backend, native

if EMULATED:
    cuda_backend.why_missing = native.load_cuda_operators
    cuda_backend.why_not_on = lambda device: None

# Triton reads this when a kernel is defined, so it is set before any test imports one.
if not GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")

if not GPU and importlib.util.find_spec("triton"):
    from symnet_fast.kernels import launch, tiling

    # The interpreter's time goes by the number of products, which the narrow fp32 tiles make large.
    launch.choose_tiling = lambda *case, **kind: tiling.choose_tiling(*case, **kind)._replace(UNITS=tiling.MOST_UNITS)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("SYMNET_TEST_DATA"):
        pytest.skip("SYMNET_TEST_DATA does not name the folder of real test data")
    return Path(os.environ["SYMNET_TEST_DATA"])


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A small generated data set. Tests must not change its files."""
    return write_dataset(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_model(toy):
    path = toy.labels.with_name("model.safetensors")
    symnet_fast.train(toy.labels, features=toy.features, out=path, epochs=12, settings=toy.settings)
    return path
