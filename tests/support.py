"""Random models, generated data and comparisons that several test files share."""

import csv
import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet
import torch
from hypothesis import strategies as st

import symnet_fast
from symnet_fast import SymNet
from symnet_fast.model.acceptance import PRECISIONS
from symnet_fast.model.config import Architecture
from symnet_fast.model.novelty import Novelty
from symnet_fast.model.pairs import PairCalibration

EARLIER_TAGS = 'id,rank,attribute,object,score\n0,1,"red","bag",0.5\n'  # an output that `score` may replace

seeds = st.integers(0, 2**31 - 1)


def random_model(seed=0, attributes=5, objects=4, width=20, hidden=24, feature_dim=12, scoring="softmax", **variant):
    """Every weight, BatchNorm statistic and calibration value differs from its default."""
    torch.manual_seed(seed)
    architecture = Architecture(
        embedding_dim=width, hidden_dim=hidden, attention_dim=9, classifier_dim=11, attribute_scoring=scoring, **variant
    )
    names = [f"a{i}" for i in range(attributes)], [f"o{i}" for i in range(objects)]
    model = SymNet(*names, feature_dim, architecture, torch.randn(attributes, 7))
    with torch.no_grad():
        for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm1d)):
            norm.running_mean.normal_(0, 0.5)
            norm.running_var.uniform_(0.2, 2)
            norm.weight.normal_()
            norm.bias.normal_(0, 0.5)
        model.standardize.mean.normal_()
        model.standardize.scale.uniform_(0.5, 2)
        model.gamma.uniform_(0.5, 2)
        model.unseen_bias.normal_()
        model.known_pairs.copy_(torch.rand(attributes, objects) < 0.7)[0] = True
        model.seen_pairs.copy_(model.known_pairs & (torch.rand(attributes, objects) < 0.6))
        model.pair_prior.normal_(0, 0.5)
        if model.standardize.whitening is not None:
            model.standardize.whitening.normal_(0, 0.3)
    return model.eval().requires_grad_(False)


def calibrated(model):
    """Gives a random model of pairs a random calibration, and a way to tell unknown inputs."""
    model.calibration = calibration = PairCalibration(*model.seen_pairs.shape)
    calibration.sharpness.uniform_(0.5, 2)
    calibration.thresholds.copy_(torch.rand_like(calibration.thresholds).mul(0.6).sort().values)
    calibration.bias_fit.uniform_(0.5, 2)
    calibration.log_frequencies.normal_()
    model.novelty = novelty = Novelty(3, model.feature_dim, model.feature_dim)
    novelty.reach.fill_(0.05)
    novelty.prototypes.normal_()
    novelty.weights.fill_(1)
    novelty.usual.fill_(0.8)
    return model


def random_grouped_model(groups=(("colour", 4), ("season", 1)), feature_dim=12):
    """Five attributes in groups, or with `groups=None` each on its own."""
    parts = calibrated(random_model(feature_dim=feature_dim, scoring="softmax" if groups else "sigmoid"))
    names = [f"{group}: a{i}" for group, size in groups or () for i in range(size)] or parts.attributes
    model = SymNet(
        names,
        parts.objects,
        feature_dim,
        parts.architecture,
        parts.words,
        multi_attribute=True,
        groups=dict(groups or ()),
    )
    model.load_state_dict(parts.state_dict(), strict=False)
    model.novelty = parts.novelty
    if groups:
        model.group_thresholds = torch.rand(len(groups) + 2, len(PRECISIONS)).mul(0.5).sort().values
    return model.eval().requires_grad_(False)


def relative_error(got, exact, floor=0.0):
    """The norm of the error over the norm of the whole result, or over `floor` if that is larger."""
    assert got.shape == exact.shape
    return float((got.cpu().double() - exact).norm() / max(float(exact.norm()), float(floor), 1e-300))


def worst_row_error(got, exact):
    """The largest relative error of any one row, which a norm over thousands of rows would hide."""
    assert got.shape == exact.shape
    return float(((got.cpu().double() - exact.cpu()).norm(dim=-1) / exact.cpu().norm(dim=-1)).max())


def strided(tensor):
    """The same values in memory that is neither contiguous nor at the start of its storage."""
    spread = torch.full([2 * size + 1 for size in reversed(tensor.shape)], -7, device=tensor.device).to(tensor.dtype)
    view = spread[(slice(1, None, 2),) * tensor.ndim].permute(*reversed(range(tensor.ndim)))
    return view.copy_(tensor)


@contextmanager
def torch_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass
class Toy:
    labels: Path
    features: Path
    rows: list
    settings: dict = field(
        default_factory=lambda: {
            "embedding_dim": 16,
            "hidden_dim": 32,
            "attention_dim": 16,
            "classifier_dim": 256,
            "batch_size": 32,
            "learning_rate": 0.005,
        }
    )


def write_table(path, rows, header=("attribute", "object", "split")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_dataset(folder, noise=1.0):
    """Features are an attribute's direction plus an object's, so unseen pairs can be recognised."""
    random = np.random.default_rng(0)
    attributes, objects = ["blue", "green", "red", "white"], ["bag", "cap", "shoe", "sock", "tie"]
    directions = {name: random.normal(size=24) for name in attributes + objects}
    rows = []
    for a, attribute in enumerate(attributes):
        for o, object_ in enumerate(objects):
            splits = {0: ["val"] * 10, 1: ["test"] * 10}.get((o - a) % 5, ["train"] * 20 + ["val", "test"] * 4)
            if (attribute, object_) != ("white", "shoe"):  # leaves the closed world smaller than the open one
                rows += [(attribute, object_, split) for split in splits]
    features = [directions[a] + directions[o] + noise * random.normal(size=24) for a, o, _ in rows]
    np.save(folder / "features.npy", np.array(features, np.float32))
    return Toy(write_table(folder / "labels.csv", rows), folder / "features.npy", rows)


def write_animals(folder):
    """25 classes of 12 attributes, whose directions add up to the features. The last five have only test images."""
    random = np.random.default_rng(0)
    flags, truth = (random.random((25, 12)) < 0.5).astype(int), np.repeat(np.arange(25), 20)
    features = flags[truth] @ random.normal(size=(12, 24)) + 1.5 * random.normal(size=(500, 24))
    np.save(folder / "features.npy", features.astype(np.float32))
    names = [f"a{i}" for i in range(12)]
    rows = [(f"c{c:02}", "test" if c >= 20 or row % 5 == 0 else "train") for row, c in enumerate(truth)]
    multi_rows = [("|".join(np.compress(flags[c], names)), *row) for c, row in zip(truth, rows, strict=True)]
    return SimpleNamespace(
        flags=flags,
        truth=truth,
        rows=rows,
        multi_rows=multi_rows,
        features=folder / "features.npy",
        labels=write_table(folder / "labels.csv", rows, ("class", "split")),
        multi=write_table(folder / "multi.csv", multi_rows, ("attributes", "object", "split")),
        classes=write_table(
            folder / "classes.csv", [(f"c{c:02}", *row) for c, row in enumerate(flags)], ("class", *names)
        ),
        settings=Toy(None, None, None).settings,
    )


def assert_same_model(of_images, of_features):
    """Only the former can also know its training images by their files."""
    first, second = symnet_fast.load(of_images), symnet_fast.load(of_features)
    assert torch.isin(second.trained_rows, first.trained_rows).all()
    first.trained_rows = second.trained_rows
    assert first.fingerprint() == second.fingerprint()


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def cmake_build(project, folder, *options, libraries=""):
    """As an outside project, against the installed package."""
    prefix = run(sys.executable, "-P", "-m", "symnet_fast", "info", "--cmake-prefix").stdout.strip()
    configure = ["-S", project, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix};{libraries}", *options]
    for arguments in (configure, ["--build", folder, "--parallel", 2]):
        done = run("cmake", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


def read_records(path):
    path = Path(path)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines) if path.suffix == ".jsonl" else csv.DictReader(lines))
