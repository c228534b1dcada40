"""Tiny random transformers models, saved in folders."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]


def tiny_network(kind, blocks=1):
    """A model, and how its makers get an image's features from it."""
    vision = VISION | {"num_hidden_layers": blocks}
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12, 24], depths=[1, 1, 1])
        return transformers.ResNetModel(config), lambda m, x: m(x).pooler_output.flatten(1)
    if kind == "dinov2":
        return transformers.Dinov2Model(transformers.Dinov2Config(**vision)), lambda m, x: m(x).pooler_output
    if kind == "dinov3":
        network = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**vision))
        return network, lambda m, x: m(x).pooler_output
    if kind == "classifier":
        network = transformers.ViTForImageClassification(transformers.ViTConfig(**vision))
        return network, lambda m, x: m.vit(x).last_hidden_state[:, 0]
    if kind == "siglip":
        network = transformers.SiglipModel(transformers.SiglipConfig(text_config=SIZES, vision_config=vision))
        return network, lambda m, x: m.vision_model(x).pooler_output
    network = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=SIZES, vision_config=vision, projection_dim=24)
    )
    return network, lambda m, x: m.visual_projection(m.vision_model(x).pooler_output)


def save_backbone(kind, folder, seed=0, blocks=1):
    torch.manual_seed(seed)
    if kind == "timm":
        timm, steps = pytest.importorskip("timm"), {"input_size": (3, 64, 64), "mean": MEAN, "std": STD}
        network, pool = timm.create_model("test_resnet", pretrained_cfg_overlay=steps, num_classes=0), lambda m, x: m(x)
        timm.models._hub.save_for_hf(network.eval(), folder, safe_serialization=True)
    else:
        network, pool = tiny_network(kind, blocks)
        network.eval().save_pretrained(folder)
        size = {"height": 16, "width": 16}
        transformers.ViTImageProcessor(size=size, image_mean=MEAN, image_std=STD).save_pretrained(folder)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    return lambda images: pool(network, (images - mean) / std).detach()
