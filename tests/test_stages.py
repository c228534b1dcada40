"""Features from every stage of a backbone, and how a model scales them."""

import numpy as np
import pytest
import torch
from support import assert_same_model, relative_error, write_table
from tiny_backbones import save_backbone

import symnet_fast
from symnet_fast import Scorer, SymNetError, zsl
from symnet_fast.backbones.backbone import load_backbone, pooled_in_boxes
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.model.config import column_blocks
from symnet_fast.model.layers import Standardize

SMALL = {"epochs": 2, "settings": {"embedding_dim": 8, "hidden_dim": 8, "attention_dim": 8, "classifier_dim": 8}}


def outputs_of(modules, run):
    """By hooks, which the product does not use."""
    found = []
    for module in modules:
        module.register_forward_hook(lambda _, __, output: found.append(output))
    run()
    return found


@pytest.mark.parametrize("kind", ["dinov2", "siglip"])
def test_a_transformer_adds_its_patches_means_at_four_depths(kind, tmp_path):
    features_of, images = save_backbone(kind, tmp_path, blocks=12), torch.rand(2, 3, 16, 16)
    backbone = load_backbone(BackboneSpec(str(tmp_path), stages=True))
    got, network = backbone(images), backbone.tower.network
    blocks = network.encoder.layer if kind == "dinov2" else network.vision_model.encoder.layers
    tokens = outputs_of([blocks[number - 1] for number in (2, 4, 6, 9)], lambda: backbone(images))
    torch.testing.assert_close(got, torch.cat([features_of(images), *(own[:, -4:].mean(1) for own in tokens)], 1))
    assert backbone.record.stage_widths == [24] * 4


def test_a_convolutional_network_adds_each_stages_means_and_spreads_and_drops_its_head(tmp_path):
    timm = pytest.importorskip("timm")
    network = timm.create_model("mobilenetv3_small_050", pretrained_cfg_overlay={"input_size": (3, 64, 64)})
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    backbone, images = load_backbone(BackboneSpec(str(tmp_path), stages=True)), torch.rand(2, 3, 64, 64)
    got, blocks = backbone(images), backbone.tower.network.blocks
    *maps, last = outputs_of([blocks[0], blocks[0], blocks[1], blocks[3], blocks[5]], lambda: backbone(images))
    maps = [backbone.tower.network.bn1(backbone.tower.network.conv_stem(backbone.normalised(images))), *maps[1:]]
    spreads = [values.std(dim=(2, 3), correction=0) for values in maps]
    torch.testing.assert_close(got, torch.cat([*(values.mean(dim=(2, 3)) for values in (last, *maps)), *spreads], 1))


def test_a_box_pools_every_stage(tmp_path):
    save_backbone("timm", tmp_path)
    backbone, images = load_backbone(BackboneSpec(str(tmp_path), stages=True, pooling="box")), torch.rand(2, 3, 64, 64)
    maps = backbone.maps(backbone.normalised(images))
    got = pooled_in_boxes(maps, torch.tensor([1, 0]), torch.tensor([[0.5, 0, 1, 1], [0, 0, 1, 1]]), spreads=True)
    halves = [values[1, :, :, values.shape[3] // 2 :].flatten(1) for values in maps]
    torch.testing.assert_close(
        got[0], torch.cat([*(h.mean(1) for h in halves), *(h.std(1, False) for h in halves[1:])])
    )
    torch.testing.assert_close(got[1], backbone(images)[0])


def test_a_network_of_one_block_has_no_stages(photos):
    with pytest.raises(SymNetError, match="shows no earlier stages"):
        load_backbone(BackboneSpec(photos.backbone, stages=True))


@pytest.mark.parametrize("widths", [[2, 4], [6, 12]], ids=["narrow", "wide"])
@pytest.mark.parametrize("whitening", [0, 0.3])
def test_each_block_has_a_scale_of_its_own(widths, whitening):
    torch.manual_seed(0)
    features, blocks = (
        torch.randn(500, 8 + sum(widths)) * (1 + torch.rand(8 + sum(widths))),
        column_blocks(8 + sum(widths), widths),
    )
    features[:, -1] = 3  # a dead channel
    rescaled, results = features.clone(), []
    for columns, factor in zip(blocks, (1e-2, 1e3, 1e-4), strict=True):
        rescaled[:, columns] *= factor
    for given in (features, rescaled):
        (layer := Standardize(features.shape[1], whitening)).fit(given, widths)
        results.append(layer(given))
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)
    variances = [float(results[0][:, columns].var(dim=0, correction=0).sum()) for columns in blocks]
    assert [variances[0], sum(variances[1:])] == pytest.approx([8, 8], rel=1e-3)
    assert whitening or variances[1] == pytest.approx(4, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_a_model_with_stages_trains_loads_scores_and_exports(kind, photos, tmp_path):
    save_backbone(kind, folder := tmp_path / "backbone", blocks=4)
    options = {"backbone": str(folder), "stages": True}
    symnet_fast.train(photos.labels, out=tmp_path / "a", **options, **SMALL)
    symnet_fast.extract(photos.labels, out=tmp_path / "f.npy", **options)
    symnet_fast.train(photos.labels, features=tmp_path / "f.npy", out=tmp_path / "b", **SMALL)
    assert_same_model(tmp_path / "a", tmp_path / "b")
    model, features = symnet_fast.load(tmp_path / "a"), torch.from_numpy(np.load(tmp_path / "f.npy"))
    assert len(model.standardize.scale[:24].unique()) == 1 < len(model.standardize.scale[24:].unique())
    assert relative_error(Scorer(model).rmd(features), model.double().rmd(features).detach()) < 1e-4
    assert symnet_fast.export(tmp_path / "a", tmp_path / "m.pt", with_backbone=True).error < 1e-3

    symnet_fast.extract(photos.labels, out=tmp_path / "f.npy", backbone=str(folder))
    with pytest.raises(SymNetError, match="which `stages` cannot change"):
        symnet_fast.train(photos.labels, features=tmp_path / "f.npy", out=tmp_path / "c", stages=True)


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
def test_a_zero_shot_model_scales_the_blocks_too(photos, tmp_path):
    save_backbone("resnet", tmp_path / "backbone")
    rows = [(photos.labels.parent / image, f"{a} {o}", "train") for _, image, a, o, _ in photos.rows]
    classes = [(f"{a} {o}", *(int(a == c) for c in "rgb"), int(o == "full")) for a in "rgb" for o in ("half", "full")]
    model = zsl.train(
        write_table(tmp_path / "t.csv", rows, ("image", "class", "split")),
        classes=write_table(tmp_path / "c.csv", classes, ("class", *"rgb", "full")),
        method="eszsl",
        backbone=str(tmp_path / "backbone"),
        stages=True,
        out=tmp_path / "m",
    )
    assert len(model.tensors["scale"][:24].unique()) == 1 < len(model.tensors["scale"][24:].unique())
    assert [tag.object for tag in symnet_fast.Tagger(tmp_path / "m")([row[0] for row in rows[:6]])] == [
        row[1] for row in rows[:6]
    ]
