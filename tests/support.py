"""Random models, generated data and comparisons that several test files share."""

import csv
import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from hypothesis import strategies as st

from symnet_fast import SymNet
from symnet_fast.model.config import Architecture

seeds = st.integers(0, 2**31 - 1)


def random_model(seed=0, attributes=5, objects=4, width=20, hidden=24, feature_dim=12, scoring="softmax"):
    """Every weight, BatchNorm statistic and calibration value differs from its default."""
    torch.manual_seed(seed)
    architecture = Architecture(
        embedding_dim=width, hidden_dim=hidden, attention_dim=9, classifier_dim=11, attribute_scoring=scoring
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
    return model.eval().requires_grad_(False)


def relative_error(got, exact, floor=0.0):
    """The norm of the error over the norm of the whole result, or over `floor` if that is larger."""
    assert got.shape == exact.shape
    return float((got.cpu().double() - exact).norm() / max(float(exact.norm()), float(floor), 1e-300))


def strided(tensor):
    """The same values in memory that is neither contiguous nor at the start of its storage."""
    spread = tensor.new_full([2 * size + 1 for size in reversed(tensor.shape)], -7)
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


def read_records(path):
    path = Path(path)
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines) if path.suffix == ".jsonl" else csv.DictReader(lines))
