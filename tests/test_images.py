"""The workflows that start from images."""

import copy
import csv
import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import assert_same_model, relative_error, write_table
from tiny_backbones import save_backbone

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.pretrained import NAMED_CHOICES, Choice
from symnet_fast.features import images
from symnet_fast.features.cache import FeatureCache

SMALL = {"epochs": 2, "settings": {"embedding_dim": 8, "hidden_dim": 8, "attention_dim": 8, "classifier_dim": 8}}


@pytest.fixture(scope="module")
def model(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "model"
    return symnet_fast.train(photos.labels, out=out, backbone=photos.backbone, cache=False, **SMALL)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that get decoded."""
    names, decode = [], images.squared
    monkeypatch.setattr(images, "squared", lambda *given: names.append(given[1].name) or decode(*given))
    return names


def extract(photos, out, source=None, **options):
    symnet_fast.extract(source or photos.labels, out=out, **{"backbone": photos.backbone} | options)
    return np.load(out), json.loads(out.with_suffix(".json").read_text())


def records(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda_device, pytest.mark.job])])
def test_extract_gives_the_backbones_features_with_ids(photos, tmp_path, device):
    features, notes = extract(
        photos, tmp_path / "f.npy", device=device, precision="fp32" if device == "cpu" else "auto"
    )
    pixels = np.stack([Image.open(path).resize((16, 16), Image.BICUBIC) for path in sorted(photos.folder.iterdir())])
    exact = photos.features_of(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).double()
    assert relative_error(torch.from_numpy(features), exact) < (1e-5 if device == "cpu" else 1e-2)
    assert notes["ids"][:2] == ["000", "001"] and notes["backbone"]["name"] == photos.backbone


def test_the_cache_goes_by_content_and_backbone(photos, tmp_path, decoded):
    first, _ = extract(photos, tmp_path / "f.npy")
    folder = shutil.copytree(photos.folder, tmp_path / "copy")
    Image.new("RGB", (9, 9), "red").save(folder / "005.png")
    decoded.clear()
    second, notes = extract(photos, tmp_path / "f.npy", folder)
    assert decoded == ["005.png"] and notes["ids"][5] == "005.png"
    assert (first != second).any(axis=1).tolist() == [row == 5 for row in range(48)]
    extract(photos, tmp_path / "f.npy", resize="crop")
    extract(photos, tmp_path / "f.npy", cache=False)
    assert len(decoded) == 1 + 2 * 48


@pytest.mark.parametrize("width", [384, 512, 768, 1344])
def test_the_cache_takes_little_more_than_four_bytes_a_feature(width, feature_cache):
    entries = [(np.random.default_rng(row).bytes(32), np.full(width, row, np.float32)) for row in range(200)]
    with closing(FeatureCache(["backbone"], width).connect()) as cache:
        cache.put(entries)
    with closing(FeatureCache(["backbone"], width).connect()) as cache:
        assert all(np.array_equal(cache.get([digest])[digest], features) for digest, features in entries)
    (file,) = feature_cache.iterdir()
    assert file.stat().st_size < 4.6 * width * len(entries)


def test_new_weights_under_an_old_name_miss_the_cache(photos, tmp_path):
    features = []
    for seed in (1, 2):
        save_backbone("dinov2", tmp_path / "backbone", seed)
        features.append(extract(photos, tmp_path / "f.npy", backbone=str(tmp_path / "backbone"))[0])
    assert not np.allclose(*features, atol=0.1)


def test_a_killed_extraction_keeps_the_earlier_file_and_resumes(photos, tmp_path, decoded):
    extract(photos, out := tmp_path / "f.npy", photos.folder / "001.png", cache=False)
    earlier = out.read_bytes()
    program = """
import os, signal, sys, symnet_fast, threading, torch
from symnet_fast.features import cache
torch.set_num_threads(1)
is_saved = threading.Event()
cache._prune, cache._LEAST_REST_SECONDS = lambda _: is_saved.set(), 60
kill = lambda done, total: done and is_saved.wait(60) and os.kill(os.getpid(), signal.SIGKILL)
symnet_fast.extract(sys.argv[1], out=sys.argv[2], backbone=sys.argv[3], progress=kill)
"""
    run = subprocess.run([sys.executable, "-P", "-c", program, photos.labels, out, photos.backbone], check=False)
    assert run.returncode == -signal.SIGKILL and out.read_bytes() == earlier
    resumed, _ = extract(photos, out)
    assert 1 < len(decoded) < 1 + 48 and "047.png" in decoded
    np.testing.assert_allclose(resumed, extract(photos, out, cache=False)[0], atol=1e-5)


def test_training_on_images_or_on_their_features_gives_the_same_model(photos, tmp_path):
    extract(photos, tmp_path / "f.npy", resize="crop")
    symnet_fast.train(photos.labels, out=tmp_path / "a", backbone=photos.backbone, resize="crop", **SMALL)
    symnet_fast.train(photos.labels, features=tmp_path / "f.npy", out=tmp_path / "b", **SMALL)
    assert_same_model(tmp_path / "a", tmp_path / "b")
    assert symnet_fast.load(tmp_path / "b").backbone.resize == "crop"


def test_score_and_predict_agree_from_images_and_from_features(photos, model, tmp_path):
    features, _ = extract(photos, tmp_path / "f.npy")
    symnet_fast.score(model, photos.labels, out=tmp_path / "a.csv", top_k=2)
    symnet_fast.score(model, tmp_path / "f.npy", out=tmp_path / "b.csv", top_k=2)
    got, wanted = records(tmp_path / "a.csv"), symnet_fast.Scorer(model).top_pairs(features, 2).scores
    assert [r["id"] for r in got] == [r["id"] for r in records(tmp_path / "b.csv")] and got[14]["id"] == "007"
    assert [float(r["score"]) for r in got] == pytest.approx(wanted.flatten().tolist(), abs=1e-5)
    (result,) = symnet_fast.predict(model, photos.folder / "007.png", top_k=3)
    assert result["pairs"][0]["attribute"] == got[14]["attribute"]
    assert result["pairs"][0]["score"] == pytest.approx(float(got[14]["score"]), abs=1e-5)
    assert sum(entry["score"] for entry in result["attributes"]) == pytest.approx(1)


def test_odd_file_names_stay_harmless_ids(photos, model, tmp_path):
    (folder := tmp_path / "odd" / ".hidden").mkdir(parents=True)
    for name in ("=sum.PNG", "caf\udce9.png", "._resource.png", ".hidden/a.png"):
        shutil.copy(photos.folder / "000.png", folder.parent / name)
    symnet_fast.score(model, folder.parent, out=tmp_path / "t.csv", top_k=1)
    assert [record["id"] for record in records(tmp_path / "t.csv")] == ["'=sum.PNG", "caf\\xe9.png"]


def test_scoring_cannot_differ_from_training(photos, model, tmp_path):
    extract(photos, tmp_path / "f.npy", resize="crop")
    with pytest.raises(SymNetError, match=r"crop to 16.*trained on .*stretch to 16"):
        symnet_fast.score(model, tmp_path / "f.npy", out=tmp_path / "t.csv")
    with pytest.raises(SymNetError, match="which `resize` cannot change"):
        symnet_fast.train(photos.labels, features=tmp_path / "f.npy", out=tmp_path / "m", resize="stretch")
    save_backbone("dinov2", tmp_path / "other", seed=1)
    with pytest.raises(SymNetError, match="does not give the features that the model was trained on"):
        symnet_fast.predict(model, photos.folder / "000.png", backbone=str(tmp_path / "other"))
    moved = str(shutil.copytree(photos.backbone, tmp_path / "moved"))
    assert symnet_fast.predict(model, photos.folder / "000.png", backbone=moved) == symnet_fast.predict(
        model, photos.folder / "000.png"
    )


def test_bad_images_stop_the_run_or_are_listed(photos, model, tmp_path):
    folder, labels = shutil.copytree(photos.folder, tmp_path / "images"), shutil.copy(photos.labels, tmp_path)
    (folder / "003.png").unlink()
    (folder / "040.png").write_text("<html>")
    with pytest.raises(SymNetError, match=r"labels\.csv, line 5: .*003\.png does not exist.*on_error='skip'"):
        symnet_fast.score(model, labels, out=tmp_path / "t.csv")
    assert not (tmp_path / "t.csv").exists()
    with pytest.warns(SymNetWarning) as warned:
        features, notes = extract(photos, tmp_path / "f.npy", labels, on_error="skip")
    assert [str(w.message).partition(", ")[2].partition(":")[0] for w in warned] == ["line 5", "line 42"]
    assert (len(features), notes["skipped"], notes["ids"][3]) == (46, ["003", "040"], "004")
    with pytest.warns(SymNetWarning, match="2 rows of .* are left out"):
        from_features = symnet_fast.evaluate(model, labels, features=tmp_path / "f.npy")
    with pytest.warns(SymNetWarning, match=r"040\.png is not an image"):
        assert symnet_fast.evaluate(model, labels, on_error="skip") == from_features
    assert from_features["seen_images"] + from_features["unseen_images"] == 11


def test_images_of_one_name_in_two_folders_are_not_confused(photos, model, tmp_path):
    extract(photos, tmp_path / "f.npy", photos.folder)
    rows = [(f"{folder}/000.png", "r", "half", "test") for folder in ("images", "elsewhere")]
    with pytest.raises(SymNetError, match=r"line 3: .* no features for the image 'elsewhere/000\.png'"):
        symnet_fast.evaluate(
            model, write_table(tmp_path / "t.csv", rows, photos.header[1:]), features=tmp_path / "f.npy"
        )


def test_mistakes_about_ids(photos, model, tmp_path):
    features, _ = extract(photos, out := tmp_path / "f.npy")
    table = write_table(tmp_path / "t.csv", [photos.rows[0], ("7", "x.png", "r", "half", "test")], photos.header)
    with pytest.raises(SymNetError, match=r"line 3: .* has no features for the id '7'"):
        symnet_fast.evaluate(model, table, features=out)
    with pytest.raises(SymNetError, match="line 3: the id 'a' is that of another image, on line 2"):
        extract(photos, out, write_table(table, [("a", "1.png"), ("a", "2.png")], ("id", "image")))
    np.save(out, features[::-1])
    with pytest.raises(SymNetError, match="describes other features"):
        symnet_fast.evaluate(model, photos.labels, features=out)
    out.with_suffix(".json").write_text('{"mine": 1}')
    with pytest.warns(SymNetWarning, match="trained on 10 of these 12 rows"):  # the rows are still reversed
        assert symnet_fast.evaluate(model, photos.labels, features=out)["seen_images"] == 10
    out.unlink()
    with pytest.raises(SymNetError, match="would be overwritten"):
        extract(photos, out)


@pytest.mark.parametrize(
    ("name", "file", "tolerance"),
    [
        ("resnet18.a1_in1k", "resnet18", 1e-3),
        ("facebook/dinov2-small", "dinov2-small", 1e-3),
        ("google/siglip-base-patch16-224", "siglip-base", 3e-2),  # these were made in bf16
    ],
)
def test_real_photos_give_their_published_features(test_data, symnet, name, file, tolerance):
    folder = test_data / "fashion"
    photos = sorted((folder / "photos").iterdir())[:6]
    table = write_table(Path("t.csv"), [[path] for path in photos], ["image"])
    assert symnet("extract", table, "--out", "f.npy", "--backbone", name, "--precision", "fp32")[0] == 0
    ids = [record["id"] for record in records(folder / "labels.csv")]
    wanted = np.load(folder / f"{file}.npy")[[ids.index(path.stem) for path in photos]]
    assert relative_error(torch.from_numpy(np.load("f.npy")), torch.from_numpy(wanted).double()) < tolerance
    assert json.loads(Path("f.json").read_text())["backbone"]["jpeg_margin"] == 1


@pytest.mark.parametrize("choices", [{}, {"resize": "crop"}, {"stages": True}])
def test_extract_makes_the_features_that_a_model_takes(photos, tmp_path, choices):
    save_backbone("resnet", folder := tmp_path / "backbone")
    symnet_fast.train(photos.labels, out=tmp_path / "m", backbone=str(folder), **choices, **SMALL)
    wanted, wanted_notes = extract(photos, tmp_path / "f.npy", backbone=str(folder), **choices)
    got, notes = extract(photos, tmp_path / "f.npy", backbone=None, like=tmp_path / "m", cache=False)
    assert np.array_equal(got, wanted) and notes == wanted_notes
    other = {"resize": "stretch"} if "resize" in choices else {"resize": "crop"} if choices else {"stages": True}
    with pytest.raises(SymNetError, match=f"the model was trained on .*which `{next(iter(other))}` cannot change"):
        extract(photos, tmp_path / "f.npy", like=tmp_path / "m", **other)


def test_only_new_models_decode_a_large_jpeg_at_the_least_size(photos, model, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    Image.fromarray(noise).save(photo := tmp_path / "large.jpg")
    released = copy.deepcopy(model)
    released.backbone = replace(model.backbone, jpeg_margin=2)
    for like, side in ((model, 16), (released, 32)):
        with Image.open(photo) as image:
            image.draft(None, (side, side))
            pixels = torch.tensor(np.asarray(image.resize((16, 16), Image.BICUBIC))).permute(2, 0, 1)[None] / 255
        got, _ = extract(photos, tmp_path / "f.npy", photo, like=like, precision="fp32")
        assert relative_error(torch.from_numpy(got), photos.features_of(pixels).double()) < 1e-5


def test_photos_get_the_fast_choice_by_default_even_beside_a_folder_of_that_name(photos, tmp_path, monkeypatch):
    save_backbone("resnet", tmp_path / "usual")
    monkeypatch.setitem(NAMED_CHOICES, "fast", Choice(str(tmp_path / "usual"), stages=True))
    monkeypatch.chdir(tmp_path)
    _, named = extract(photos, tmp_path / "named.npy", backbone="fast")
    (tmp_path / "fast").mkdir()
    assert extract(photos, tmp_path / "f.npy", backbone=None)[1] == named and named["backbone"]["stages"]
