"""Exports that take images. The transformers models are tiny and random, in folders; the timm model is the hub's."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import random_model, relative_error

import symnet_fast
from symnet_fast import Scorer, SymNetError
from symnet_fast.model.backbone import load_backbone

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]


def tiny_network(kind):
    """A model, and how its makers get an image's features from it."""
    if kind == "dinov2":
        return transformers.Dinov2Model(transformers.Dinov2Config(**VISION)), lambda m, x: m(x).pooler_output
    if kind == "classifier":
        network = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))
        return network, lambda m, x: m.vit(x).last_hidden_state[:, 0]
    network = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SIZES, vision_config=VISION, projection_dim=24)
    )
    return network, lambda m, x: m.visual_projection(m.vision_model(x).pooler_output)


def save_backbone(kind, folder):
    network, pool = tiny_network(kind)
    network.eval().save_pretrained(folder)
    size = {"height": 16, "width": 16}
    transformers.ViTImageProcessor(size=size, image_mean=MEAN, image_std=STD).save_pretrained(folder)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    return lambda images: pool(network, (images - mean) / std).detach()


@pytest.mark.parametrize("kind", ["dinov2", "classifier", "clip"])
def test_an_export_with_a_backbone_takes_images(kind, tmp_path):
    features_of, model = save_backbone(kind, tmp_path / "backbone"), random_model(feature_dim=24)
    symnet_fast.export(model, tmp_path / "m.pt", backbone=str(tmp_path / "backbone"))
    extra, images = {"symnet_fast.json": ""}, torch.rand(35, 3, 16, 16)
    module = torch.jit.load(tmp_path / "m.pt", _extra_files=extra)
    assert relative_error(module.rmd(images), model.double().rmd(features_of(images))) < 1e-4
    assert module.rmd(images[:0]).shape == (0, 5)
    facts = json.loads(extra["symnet_fast.json"])
    assert (facts["input"], facts["input_shape"], facts["backbone"]["mean"]) == ("images", [3, 16, 16], MEAN)


def test_a_model_keeps_its_backbones_preprocessing(toy, tmp_path):
    features_of, folder = save_backbone("dinov2", tmp_path / "backbone"), str(tmp_path / "backbone")
    options = {"features": toy.features, "epochs": 1, "settings": toy.settings}
    model = symnet_fast.train(toy.labels, out=tmp_path / "m", backbone=folder, **options)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    symnet_fast.export(tmp_path / "m", tmp_path / "m.pt", format="torchscript-portable", with_backbone=True)
    images = torch.rand(3, 3, 16, 16)
    assert (
        relative_error(
            torch.jit.load(tmp_path / "m.pt").rmd(images), Scorer(model, precision="fp64").rmd(features_of(images))
        )
        < 1e-4
    )


def test_the_wrong_backbone_is_an_error(tmp_path):
    save_backbone("dinov2", tmp_path)
    with pytest.raises(SymNetError, match="gives 24 features an image, but the model takes 12"):
        load_backbone(str(tmp_path), 12)
    transformers.Dinov2Config(**VISION | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    with pytest.raises(SymNetError, match="is incomplete: it has no weights for"):
        load_backbone(str(tmp_path), 24)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(SymNetError, match="cannot load the backbone"):
        load_backbone(str(tmp_path), 24)
    (tmp_path / "config.json").unlink()
    with pytest.raises(SymNetError, match="cannot load the backbone"):
        load_backbone(str(tmp_path), 24)


def test_photos_score_as_their_published_features_do(test_data, tmp_path):
    pytest.importorskip("timm")
    folder, model = test_data / "fashion", random_model(feature_dim=512)
    ids = [line.partition(",")[0] for line in (folder / "labels.csv").read_text().splitlines()[1:]]
    photos = sorted((folder / "photos").iterdir())[:6]
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC) for path in photos])
    features = np.load(folder / "resnet18.npy")[[ids.index(path.stem) for path in photos]]
    symnet_fast.export(model, tmp_path / "m.pt", backbone="timm/resnet18.a1_in1k")
    embeddings = torch.jit.load(tmp_path / "m.pt").embed(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    assert relative_error(embeddings, Scorer(model, precision="fp64").embed(features)) < 1e-3  # they are float16
