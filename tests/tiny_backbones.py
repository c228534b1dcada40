"""Tiny random transformers models, saved in folders."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]


def tiny_network(kind):
    """A model, and how its makers get an image's features from it."""
    if kind == "dinov2":
        return transformers.Dinov2Model(transformers.Dinov2Config(**VISION)), lambda m, x: m(x).pooler_output
    if kind == "dinov3":
        network = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**VISION))
        return network, lambda m, x: m(x).pooler_output
    if kind == "classifier":
        network = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))
        return network, lambda m, x: m.vit(x).last_hidden_state[:, 0]
    if kind == "siglip":
        network = transformers.SiglipModel(transformers.SiglipConfig(text_config=SIZES, vision_config=VISION))
        return network, lambda m, x: m.vision_model(x).pooler_output
    network = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SIZES, vision_config=VISION, projection_dim=24)
    )
    return network, lambda m, x: m.visual_projection(m.vision_model(x).pooler_output)


def save_backbone(kind, folder, seed=0):
    torch.manual_seed(seed)
    network, pool = tiny_network(kind)
    network.eval().save_pretrained(folder)
    size = {"height": 16, "width": 16}
    transformers.ViTImageProcessor(size=size, image_mean=MEAN, image_std=STD).save_pretrained(folder)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    return lambda images: pool(network, (images - mean) / std).detach()
