"""Each backbone gets the pixels that its own library would give it, or is refused by name."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import relative_error
from tiny_backbones import VISION, save_backbone, transformers

import symnet_fast
from symnet_fast import SymNetError
from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.preprocessing import of_processor
from symnet_fast.backbones.pretrained import choice_of
from symnet_fast.backbones.spec import BackboneSpec

SQUARE = {"height": 32, "width": 32}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))


def extracted(folder):
    PICTURE.save(folder / "picture.png")
    symnet_fast.extract(folder / "picture.png", out=folder / "f.npy", backbone=str(folder), precision="fp32")
    return torch.from_numpy(np.load(folder / "f.npy"))


@pytest.mark.parametrize(
    ("kind", "switches"),
    [
        ("ViT", {}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ViT", {"image_mean": 0.4, "image_std": 0.3, "rescale_factor": 1 / 127.5}),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
        ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE, "do_flip_channel_order": False}),
        ("EfficientNet", {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.47, 0.46, 0.45]}),
        ("EfficientNet", {"include_top": False}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("CLIP", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
    ],
)
def test_features_are_those_of_the_librarys_own_processor(kind, switches, tmp_path, monkeypatch):
    if kind != "MobileViT":  # which is enough to show that the converted network normalises alike
        monkeypatch.setenv("SYMNET_ENGINE", "torch")
    torch.manual_seed(0)
    network = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])).eval()
    processor = getattr(transformers, f"{kind}ImageProcessor")(**{"size": SQUARE} | switches)
    for part in (network, processor):
        part.save_pretrained(tmp_path)
    wanted = network(processor(PICTURE, return_tensors="pt").pixel_values.float()).pooler_output.flatten(1)
    assert relative_error(extracted(tmp_path), wanted.detach().double()) < 1e-4


def test_timm_features_are_those_of_its_own_transform(tmp_path):
    timm = pytest.importorskip("timm")
    steps = {"input_size": (3, 32, 32), "crop_pct": 1.0, "mean": (0.1, 0.2, 0.3)}
    network = timm.create_model("test_resnet", pretrained_cfg_overlay=steps, num_classes=0).eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert relative_error(extracted(tmp_path), network(transform(PICTURE)[None]).detach().double()) < 1e-4


def test_a_model_keeps_the_preprocessing_that_it_was_trained_with(tmp_path):
    """Release 0.1.0 ignored this switch, and its models have learnt from the features that it made."""
    save_backbone("dinov2", tmp_path)
    record = load_backbone(BackboneSpec(str(tmp_path))).record
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}, do_normalize=False).save_pretrained(tmp_path)
    assert load_backbone(BackboneSpec(str(tmp_path), record=record)).record == record
    assert not load_backbone(BackboneSpec(str(tmp_path))).record.matches(record)
    transformers.ViTImageProcessor(size={"height": 16, "width": 8}).save_pretrained(tmp_path)  # which is now refused
    assert load_backbone(BackboneSpec(str(tmp_path), record=record)).record == record


def test_a_processor_that_pads_the_edges_is_still_measured():
    record = of_processor("any", transformers.MobileViTImageProcessor())
    assert (record.image_size, record.mean, record.std, record.bgr) == (256, [0, 0, 0], [1, 1, 1], True)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (lambda: transformers.Siglip2ImageProcessor(), "takes patches or tiles"),
        (lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 16}), "takes images of 32 by 16 pixels"),
        (lambda: transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)), "is a ViTMAE"),
        (lambda: transformers.SegformerModel(transformers.SegformerConfig(depths=[1] * 4)), "gives no pooled features"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(part, message, tmp_path):
    save_backbone("dinov2", tmp_path)
    transformers.ViTImageProcessor(size=SQUARE).save_pretrained(tmp_path)
    part().save_pretrained(tmp_path)
    with pytest.raises(SymNetError, match=f"^the backbone '{tmp_path}' {message}"):
        load_backbone(BackboneSpec(str(tmp_path)))


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert choice_of("resnet18.tv_in1k") == ("timm/resnet18.tv_in1k", False)
    assert choice_of("mobilenetv3_large_100").name == choice_of("fast").name
    with pytest.raises(SymNetError, match=r"cannot load the backbone 'resnet18\.none'"):
        choice_of("resnet18.none")
    (tmp_path / "fast").mkdir()  # which is what a released script means by that word
    assert choice_of("fast") == (str(tmp_path / "fast"), False)
