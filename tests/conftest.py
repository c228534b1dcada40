import importlib.util
import os
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import targets
from hypothesis import HealthCheck, settings
from PIL import Image
from support import write_animals, write_dataset, write_table
from targets import EMULATED, GPU, PRETEND

import symnet_fast
from symnet_fast.cli import main
from symnet_fast.errors import forbid_telemetry
from symnet_fast.ops import cuda_backend, native

forbid_telemetry()  # tests import ONNX Runtime themselves

if EMULATED and not PRETEND:
    cuda_backend.why_missing = native.load_cuda_operators
    cuda_backend.why_not_on = lambda device: None

# Triton reads this when a kernel is defined, so it is set before any test imports one.
if not GPU and not PRETEND:
    os.environ.setdefault("TRITON_INTERPRET", "1")

if not GPU and importlib.util.find_spec("triton"):
    from symnet_fast.kernels import launch, tiling

    # The interpreter's time goes by the number of products, which the narrow fp32 tiles make large.
    launch.choose_tiling = lambda *case, **kind: tiling.choose_tiling(*case, **kind)._replace(UNITS=tiling.MOST_UNITS)

if EMULATED:  # OpenVINO cannot start under AddressSanitizer
    os.environ["SYMNET_ENGINE"] = "torch"

# Optimising the code between AOTInductor's kernels would take most of a test's time.
os.environ["AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL"] = "O0"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for marker, present in (("hardware", GPU), ("cuda_device", GPU or PRETEND), ("cuda", True)):
            if item.get_closest_marker(marker):
                item.add_marker("gpu")
                item.add_marker(pytest.mark.skipif(not present, reason="there is no GPU"))
    # The two long trainings go first, so that parallel workers finish together.
    items.sort(key=lambda item: "accuracy_floor" not in item.name)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    targets.running_test = item


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Fixtures that outlive a test use this cache, and not the user's."""
    folder = tmp_path_factory.mktemp("cache")
    (folder / "backbones").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMNET_CACHE", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def feature_cache(request, shared_cache, tmp_path_factory, monkeypatch):
    """Each test has its own. Tests of photos share the converted backbones, which take seconds to make."""
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("SYMNET_CACHE", str(folder))
    if "photos" in request.fixturenames:
        folder.mkdir(parents=True)
        (folder / "backbones").symlink_to(shared_cache / "backbones")
    return folder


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


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    """Generated classes with several attributes each. Tests must not change these files."""
    return write_animals(tmp_path_factory.mktemp("animals"))


@pytest.fixture(scope="session")
def animal_symnet(animals):
    path, options = animals.labels.with_name("model.safetensors"), {"epochs": 8, "settings": animals.settings}
    with pytest.warns(symnet_fast.SymNetWarning, match="held out"):
        symnet_fast.train(animals.labels, classes=animals.classes, features=animals.features, out=path, **options)
    return path


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Generated pictures, their table and a tiny backbone. Tests must not change these files."""
    from tiny_backbones import save_backbone

    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    (root / "images").mkdir()
    rows = []
    for number in range(48):
        colour, shape, split = number % 3, number // 3 % 2, ["train", "train", "val", "test"][number // 12]
        split = "val" if (colour, shape, split) == (2, 1, "train") else split  # an unseen pair
        pixels = random.integers(80, size=(20, 30, 3), dtype=np.uint8)
        pixels[: 10 + 10 * shape, :, colour] += 170
        Image.fromarray(pixels).save(root / "images" / f"{number:03}.png")
        rows.append((f"{number:03}", f"images/{number:03}.png", "rgb"[colour], ["half", "full"][shape], split))
    header = ("id", "image", "attribute", "object", "split")
    return SimpleNamespace(
        folder=root / "images",
        rows=rows,
        header=header,
        labels=write_table(root / "labels.csv", rows, header),
        features_of=save_backbone("dinov2", root / "backbone"),
        backbone=str(root / "backbone"),
    )


@pytest.fixture
def symnet(monkeypatch, capsys, tmp_path):
    """Runs a command in a fresh folder, and returns its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["symnet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
