import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import random_model

import symnet_fast
from symnet_fast import SymNet, SymNetError
from symnet_fast.formats.tensor_files import TensorFormat
from symnet_fast.model.symnet import MODEL_FILE

DATA = Path(__file__).parent / "data"


def test_the_reference_computes_the_papers_formulas():
    """One image and one attribute, worked through in NumPy."""
    model, x = random_model(scoring="sigmoid").double(), np.linspace(-1, 1, 12)
    w = {name: tensor.numpy() for name, tensor in model.state_dict().items()}

    def mlp(name, v):
        z = w[f"{name}.hidden.weight"] @ v + w[f"{name}.hidden.bias"]
        z = (z - w[f"{name}.norm.running_mean"]) / np.sqrt(w[f"{name}.norm.running_var"] + 1e-5)
        z = np.maximum(z * w[f"{name}.norm.weight"] + w[f"{name}.norm.bias"], 0)
        return w[f"{name}.output.weight"] @ z + w[f"{name}.output.bias"]

    standardized = (x - w["standardize.mean"]) * w["standardize.scale"]
    f, word = w["embedder.weight"] @ standardized + w["embedder.bias"], w["words"][3]
    plus, minus = (
        np.linalg.norm(f - mlp(f"{net}.mlp", np.r_[f / (1 + np.exp(-mlp(f"{net}.attention", word))) + f, word]))
        for net in ("con", "decon")
    )
    attributes, objects = (t[0].exp() for t in model(torch.tensor(x)[None]))
    assert model.rmd(torch.tensor(x)[None])[0, 3] == pytest.approx(minus - plus, rel=1e-12)
    assert attributes[3] == pytest.approx(1 / (1 + np.exp(w["gamma"][0, 3] * plus - w["gamma"][1, 3] * minus)))
    weights = np.exp(mlp("object_head", standardized))
    assert objects.numpy() == pytest.approx(weights / weights.sum())

    product = (
        np.outer(attributes, objects) * np.where(w["seen_pairs"], 1, np.exp(w["unseen_bias"][0])) * w["known_pairs"]
    ) * np.exp(w["pair_prior"])
    assert model.pair_scores(torch.tensor(x)[None])[0].numpy() == pytest.approx(product / product.sum())


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mit-states", (512, 115, 245, 300, 768, 300)),
        ("mit-states-generalized", (512, 115, 245, 300, 768, 300)),
        ("ut-zappos", (512, 16, 12, 300, 768, 16)),
        ("ut-zappos-generalized", (512, 16, 12, 300, 512, 16)),
        ("apy", (2048, 64, 32, 128, 256, 300)),
        ("sun", (2048, 102, 717, 128, 1536, 300)),
        ("cgqa", (512, 413, 674, 300, 768, 300)),
    ],
)
def test_presets_have_the_benchmarks_shapes(name, shape):
    model = SymNet.from_preset(name)
    sizes = (model.feature_dim, len(model.attributes), len(model.objects), *model.con.mlp.output.weight.shape)
    assert (*sizes, model.words.shape[1]) == shape


def test_saving_keeps_everything(tmp_path):
    model = random_model(scoring="sigmoid")
    model.attributes[0] = "Navy Blue / café"
    model.save(tmp_path / "m")
    generator = torch.get_rng_state()
    loaded = symnet_fast.load(tmp_path / "m")
    assert torch.equal(torch.get_rng_state(), generator) and not loaded.training
    assert (loaded.attributes, loaded.objects) == (model.attributes, model.objects)
    assert loaded.architecture == model.architecture
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_model_of_format_1_still_gives_its_results():
    expected = json.loads((DATA / "model_v1.json").read_text())
    model, features = symnet_fast.load(DATA / "model_v1.safetensors"), torch.tensor(expected["features"])
    top = symnet_fast.Scorer(model).top_pairs(features, k=2)
    torch.testing.assert_close(model.rmd(features), torch.tensor(expected["rmd"]))
    torch.testing.assert_close(top.scores, torch.tensor(expected["scores"]))
    assert (top.attributes.tolist(), top.objects.tolist()) == (expected["attributes"], expected["objects"])


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    random_model(1).save(tmp_path / "m")
    before = (tmp_path / "m").read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        random_model(2).save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_saving_to_a_link_replaces_its_target(tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "m")
    random_model().save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and symnet_fast.load(tmp_path / "m").feature_dim == 12


def with_a_nan(path):
    model = random_model()
    model.gamma[0, 0] = torch.nan
    model.save(path)


def without_embedder(path):
    tensors, header = MODEL_FILE.read(path)
    del tensors["embedder.bias"]
    MODEL_FILE.write(path, tensors, header)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: torch.save({}, path), "not a symnet_fast model"),
        (lambda path: safetensors.torch.save_file({"x": torch.ones(1)}, path), "not a symnet_fast model"),
        (lambda path: TensorFormat("model", 99).write(path, {}, {}), "format version 99.*upgrade"),
        (lambda path: TensorFormat("checkpoint", 1).write(path, {}, {}), "checkpoint, not a model"),
        (without_embedder, "damaged"),
        (with_a_nan, "'gamma' hold NaN"),
        (Path.unlink, "does not exist"),
    ],
)
def test_a_bad_file_is_a_clear_error(tmp_path, damage, message):
    random_model().save(tmp_path / "m")
    damage(tmp_path / "m")
    with pytest.raises(SymNetError, match=message):
        symnet_fast.load(tmp_path / "m")
