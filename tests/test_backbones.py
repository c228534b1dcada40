"""Exports that take images. The backbones are tiny and random, in folders."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import random_model, relative_error
from tiny_backbones import MEAN, VISION, save_backbone, transformers

import symnet_fast
from symnet_fast import Scorer, SymNetError
from symnet_fast.backbones.backbone import Backbone, load_backbone
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.exporting.torchscript import TracedBackbone
from symnet_fast.model.config import BackboneRecord

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.mark.parametrize("kind", ["dinov2", "dinov3", "classifier", "clip", "siglip"])
def test_an_export_with_a_backbone_takes_images(kind, tmp_path):
    features_of, model = save_backbone(kind, tmp_path / "backbone"), random_model(feature_dim=24)
    symnet_fast.export(model, tmp_path / "m.pt", backbone=str(tmp_path / "backbone"))
    extra, images = {"symnet_fast.json": ""}, torch.rand(35, 3, 16, 16)
    module = torch.jit.load(tmp_path / "m.pt", _extra_files=extra)
    assert relative_error(module.rmd(images), model.double().rmd(features_of(images))) < 1e-4
    assert module.rmd(images[:0]).shape == (0, 5)
    facts = json.loads(extra["symnet_fast.json"])
    assert (facts["input"], facts["input_shape"], facts["backbone"]["mean"]) == ("images", [3, 16, 16], MEAN)
    assert 'Device = prim::Constant[value="cpu"]' not in str(module.backbone.inlined_graph)


@pytest.mark.hardware
@pytest.mark.job
@pytest.mark.parametrize("kind", ["dinov2", "dinov3"])
def test_an_export_with_a_backbone_runs_on_a_gpu(kind, tmp_path):
    features_of, model = save_backbone(kind, tmp_path / "backbone"), random_model(feature_dim=24)
    symnet_fast.export(model, tmp_path / "m.pt", backbone=str(tmp_path / "backbone"))
    images = torch.rand(35, 3, 16, 16)
    got = torch.jit.load(tmp_path / "m.pt", "cuda").embed(images)
    assert got.is_cuda and relative_error(got, model.double().embed(features_of(images))) < 1e-2  # cuDNN uses TF32


def test_a_traced_backbone_takes_its_cached_tensors_along():
    cached = torch.arange(3.0)
    record = BackboneRecord("means", 4, [0, 0, 0], [1, 1, 1])
    backbone = Backbone(record, lambda images, _: (images.mean(dim=(2, 3)) + cached, None, []))
    backbone.feature_dim = 3
    traced, images = TracedBackbone(backbone), torch.rand(5, 3, 4, 4)
    images = images.contiguous(memory_format=torch.channels_last)  # as the trace lays them out, and so adds them up
    assert torch.equal(traced(images), backbone(images))
    assert traced.to("meta")(images.to("meta")).is_meta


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


def test_a_checkout_does_not_hide_another_package_named_kernels(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "__init__.py").write_text("from kernels.part import NAME")
    (tmp_path / "kernels" / "part.py").write_text("NAME = 'the other one'")
    command = [sys.executable, "-c", "from kernels import NAME; print(NAME)"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment) == b"the other one\n"


def test_the_wrong_backbone_is_an_error(tmp_path):
    save_backbone("dinov2", tmp_path)
    with pytest.raises(SymNetError, match="gives 24 features an image, but the model takes 12"):
        load_backbone(BackboneSpec(str(tmp_path), 12))
    transformers.Dinov2Config(**VISION | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    with pytest.raises(SymNetError, match="is incomplete: it has no weights for"):
        load_backbone(BackboneSpec(str(tmp_path), 24))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(SymNetError, match="cannot load the backbone"):
        load_backbone(BackboneSpec(str(tmp_path), 24))
    (tmp_path / "config.json").unlink()
    with pytest.raises(SymNetError, match="cannot load the backbone"):
        load_backbone(BackboneSpec(str(tmp_path), 24))


def test_a_timm_folder_exports_with_its_pooled_features(tmp_path):
    timm = pytest.importorskip("timm")
    network = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    model, config = random_model(feature_dim=network.num_features), network.pretrained_cfg
    symnet_fast.export(model, tmp_path / "m.pt", backbone=str(tmp_path))
    images = torch.rand(3, *config["input_size"])
    mean, std = (torch.tensor(config[name]).view(3, 1, 1) for name in ("mean", "std"))
    features = network.forward_features((images - mean) / std).mean(dim=(2, 3)).detach()
    assert relative_error(torch.jit.load(tmp_path / "m.pt").embed(images), model.double().embed(features)) < 1e-5


def test_a_torchvision_built_for_another_torch_is_named(tmp_path, monkeypatch):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    with pytest.raises(SymNetError, match=r"^torchvision is installed but fails to load \(operator torchvision::nms"):
        load_backbone(BackboneSpec(str(tmp_path), 24))
