"""Exports that take photos of any size, for every kind of model, and the tags of a TorchScript file."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import calibrated, random_grouped_model, random_model, seeds, write_table

import symnet_fast
from symnet_fast import SymNetError, Tagger, zsl
from symnet_fast.exporting import torchscript
from symnet_fast.exporting.resizing import Resizer
from symnet_fast.features.images import decode
from symnet_fast.model.config import BackboneRecord

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
FLAGS = ("unseen", "unknown", "accepted", "attribute_accepted", "object_accepted")
sides = st.one_of(st.integers(1, 40), st.integers(41, 400))


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(256, size=(*shape, 3), dtype=np.uint8)


def outputs_of(path, format, name, inputs):
    if format == "aoti":
        compiled = torch._inductor.aoti_load_package(path)
        names = json.loads(compiled.get_metadata()["symnet_fast"])["outputs"]
        return dict(zip(names, compiled(torch.from_numpy(inputs)), strict=True))
    if format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, map(torch.from_numpy, session.run(None, {name: inputs})), strict=True))
    return torch.jit.load(path).tags(torch.from_numpy(inputs), 2)._asdict()


def assert_tags_equal(got, tags, model):
    for row, whole in enumerate(tags):
        wanted = [own for part in whole.groups.values() or [whole] for own in part.ranked]
        filled = got["attributes"][row] >= 0
        own = {
            name: values[row][filled].tolist() for name, values in got.items() if values.shape == got["scores"].shape
        }
        assert [model.attributes[i].split(": ")[-1] for i in own["attributes"]] == [tag.attribute for tag in wanted]
        assert [model.objects[i] for i in own["objects"]] == [tag.object for tag in wanted]
        for field in ("score", "attribute_score", "object_score"):
            assert own[f"{field}s"] == pytest.approx([getattr(tag, field) for tag in wanted], abs=2e-4)
        for flag in FLAGS:
            assert own.get(flag, [None] * len(wanted)) == [getattr(tag, flag) for tag in wanted]


@given(seeds, sides, sides, st.sampled_from([7, 16, 50]), st.sampled_from(["stretch", "crop"]))
def test_the_resizer_gives_pythons_pixels(seed, height, width, side, resize):
    pixels = noise(seed, 2, min(height, 100 * width), width)
    got = Resizer(BackboneRecord("", side, [], [], resize))(torch.from_numpy(pixels)).permute(0, 2, 3, 1) * 255
    wanted = np.stack([decode(Image.fromarray(own), "photo", side, resize) for own in pixels])
    difference = abs(got.round().numpy() - wanted)
    assert difference.max() <= 1 and (difference > 0).sum() <= 2 + 0.02 * difference.size  # ties round either way


@pytest.mark.parametrize(("height", "width"), [(90, 20), (20, 90), (51, 49)])
def test_python_resizes_the_width_first_under_any_pillow(height, width):
    image = Image.fromarray(noise(0, height, width))
    assert np.array_equal(decode(image, "photo", 50, "stretch"), image.resize((50, height)).resize((50, 50)))


@pytest.mark.parametrize("format", ["torchscript", "onnx", "aoti"])
def test_a_file_tags_pixels_of_any_size_as_python_does(photos, tmp_path, format):
    path, model = tmp_path / "m.pt2", calibrated(random_model(feature_dim=24))
    single = {} if format == "torchscript" else {"wide": True, "top_k": 2}
    options = {"backbone": photos.backbone, "target_precision": 0.5}
    symnet_fast.export(model, path, format=format, input="pixels", **single, **options)
    tagger = Tagger(model, precision="fp32", **options)
    for shape in [(1, 1, 1), (2, 16, 16), (19, 9, 31), (1, 700, 500)]:
        pixels = noise(0, *shape) // 2 + noise(1, shape[0], 1, 1) // 2
        assert_tags_equal(outputs_of(path, format, "pixels", pixels), tagger(list(pixels), top_k=2), model)
    if format == "onnx":
        of_one, of_none = (outputs_of(path, format, "pixels", own).values() for own in (pixels, pixels[:0]))
        assert [own.shape for own in of_none] == [own[:0].shape for own in of_one]


def test_the_file_states_its_filter_and_refuses_other_input(photos, tmp_path):
    model, extra = random_model(feature_dim=24), {"symnet_fast.json": ""}
    symnet_fast.export(model, tmp_path / "m.pt", backbone=photos.backbone, input="pixels")
    module, facts = torch.jit.load(tmp_path / "m.pt", _extra_files=extra), json.loads(extra["symnet_fast.json"])
    assert (facts["input"], facts["input_shape"]) == ("pixels", [None, None, 3])
    assert facts["resizing"].items() >= {"side": 16, "filter": "cubic, a = -0.5", "least_jpeg_side": 32}.items()
    assert module.tags(torch.zeros(0, 5, 5, 3, dtype=torch.uint8)).scores.shape == (0, 1)
    for shape in [(1, 3, 16, 16), (16, 16, 3), (1, 0, 5, 3)]:
        with pytest.raises(torch.jit.Error, match=r"uint8 RGB of shape \[B, H, W, 3\]"):
            module.tags(torch.zeros(shape, dtype=torch.uint8))
    with pytest.raises(SymNetError, match="cannot take features"):
        symnet_fast.export(model, tmp_path / "m.pt", with_backbone=True, input="features")
    with pytest.raises(SymNetError, match="backbone"):
        symnet_fast.export(model, tmp_path / "m.pt", input="pixels")


def test_the_check_refuses_a_file_with_another_filter(photos, tmp_path, monkeypatch):
    def bilinear(record):
        resizer = Resizer(record)
        resizer.crops = True
        return resizer

    monkeypatch.setattr(torchscript, "Resizer", bilinear)
    with pytest.raises(SymNetError, match="differs from the scorer"):
        symnet_fast.export(random_model(feature_dim=24), tmp_path / "m.pt", backbone=photos.backbone, input="pixels")


@pytest.mark.parametrize("format", ["torchscript", "onnx"])
@pytest.mark.parametrize("kind", ["attributes", "groups"])
def test_a_multi_attribute_file_gives_the_taggers_tags(tmp_path, format, kind):
    model, options = random_grouped_model(), {"target_precision": 0.5}
    if kind == "attributes":
        model, options = random_grouped_model(groups=None), {}
    single = {} if format == "torchscript" else {"wide": True, "top_k": 2}
    symnet_fast.export(model, tmp_path / "m", format=format, **single, **options)
    features = torch.randn(40, 12).numpy()
    got = outputs_of(tmp_path / "m", format, "features", features)
    assert_tags_equal(got, Tagger(model, **options)(features, top_k=2), model)
    assert kind == "attributes" or got["attribute_accepted"].any()


@pytest.mark.parametrize("share", [None, 0.0, 0.3])
def test_candidates_and_known_objects_give_pythons_tags(tmp_path, share):
    model, features = calibrated(random_model()), torch.randn(30, 12)
    options = {"unseen_share": share, "target_precision": 0.5}
    symnet_fast.export(model, tmp_path / "m.pt", **options)
    module, some = torch.jit.load(tmp_path / "m.pt"), (torch.arange(20) % 3 > 0).view(5, 4)
    for mask in (some, *[some & model.seen_pairs] * (not share)):
        names = [(model.attributes[a], model.objects[o]) for a, o in mask.nonzero().tolist()]
        tagger = Tagger(model, pairs=write_table(tmp_path / "p.csv", names, ("attribute", "object")), **options)
        assert_tags_equal(module.tags(features, 2, candidates=mask)._asdict(), tagger(features, top_k=2), model)
    known = torch.arange(30) % 5 - 1
    wanted = symnet_fast.Scorer(model).top_pairs(features, 2, "open", objects=known, unseen_share=share)
    torch.testing.assert_close(tuple(module.tags(features, 2, "open", known)[:3]), tuple(wanted), equal_nan=True)
    with pytest.raises(torch.jit.Error, match="indices from 0 to 3"):
        module.tags(features, 1, "open", known + 1)
    if share:
        with pytest.raises(torch.jit.Error, match="these candidates cannot have"):
            module.tags(features, 1, candidates=model.seen_pairs)


@pytest.mark.parametrize("method", ["dap", "rank-aggregation"])
def test_a_zero_shot_model_exports_to_onnx(animals, tmp_path, method, capfd):
    options = {"classes": animals.classes, "features": animals.features, "complementary": True}
    model = zsl.train(animals.labels, method=method, out=tmp_path / "m", settings={"hidden_units": 0}, **options)
    symnet_fast.export(model, tmp_path / "m.onnx", top_k=2)
    features = np.load(animals.features)[::10] * np.linspace(1, 20, 50, dtype="f4")[:, None]  # some are very sure
    got, wanted = outputs_of(tmp_path / "m.onnx", "onnx", "features", features), zsl.ClassScorer(model)
    torch.testing.assert_close(got["scores"], wanted.top_classes(features, 2).scores, atol=1e-3, rtol=0)
    assert torch.equal(got["classes"][:, 0], wanted.top_classes(features, 1).classes[:, 0])
    assert "onnxruntime" not in capfd.readouterr().err
