"""The Tagger: every form of input, every kind of model, and threads, pickles and forks."""

import io
import json
import pickle
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image
from support import random_model, read_records

import symnet_fast
from symnet_fast import SymNetError, Tagger
from symnet_fast.backbones import engines

DATA = Path(__file__).with_name("data")


@pytest.fixture(scope="module")
def model(photos, toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("tagger") / "model.safetensors"
    symnet_fast.train(photos.labels, backbone=photos.backbone, cache=False, out=path, epochs=3, settings=toy.settings)
    return path


@pytest.fixture
def paths(photos):
    return sorted(photos.folder.iterdir())[:12]


def assert_same(got, wanted):
    assert [(tag.attribute, tag.object) for tag in got] == [(tag.attribute, tag.object) for tag in wanted]
    assert [tag.score for tag in got] == pytest.approx([tag.score for tag in wanted], abs=1e-5)


def test_tags_are_the_references_best_pairs_by_name():
    model, features = random_model(), torch.randn(7, 12)
    scores, pairs = model.pair_scores(features, "open").flatten(1).topk(3)
    tags = Tagger(model, world="open")(features, top_k=3)
    assert [[(t.attribute, t.object) for t in tag.ranked] for tag in tags] == [
        [(f"a{pair // 4}", f"o{pair % 4}") for pair in row] for row in pairs.tolist()
    ]
    torch.testing.assert_close(torch.tensor([[t.score for t in tag.ranked] for tag in tags]), scores)
    assert_same(tags, [tag.ranked[0] for tag in tags])
    for other_form in (
        features.numpy().astype(">f8"),
        list(features),
        list(features.numpy()),
        pd.DataFrame(features.numpy()),
    ):
        assert_same(Tagger(model, world="open")(other_form), tags)


@pytest.mark.parametrize("kind", ["pairs", "attributes", "classes"])
def test_each_kind_of_model_gives_what_score_writes(kind, toy_model, animal_symnet, tmp_path):
    model = {"pairs": toy_model, "attributes": animal_symnet, "classes": DATA / "zero_shot_symnet_v1.safetensors"}[kind]
    features = np.random.default_rng(0).normal(size=(9, symnet_fast.load(model).feature_dim))
    symnet_fast.score(model, features, out=tmp_path / "tags.parquet")
    records, tagger = read_records(tmp_path / "tags.parquet"), pickle.loads(pickle.dumps(Tagger(model)))
    wanted = [symnet_fast.Tag(r.get("attribute"), r.get("class", r.get("object")), r["score"]) for r in records]
    assert_same([each for tag in tagger(features, top_k=None) for each in tag.ranked], wanted)
    assert (tagger.backend, tagger.precision, tagger([])) == ("cpu", "fp32", [])


def test_every_form_of_an_image_gives_the_same_tag_from_one_loading(model, paths, photos, monkeypatch, feature_cache):
    loads, load = [], engines.load_backbone
    monkeypatch.setattr(engines, "load_backbone", lambda *a, **k: loads.append(a) or load(*a, **k))
    tagger, pixels = Tagger(model, precision="fp32"), np.stack([Image.open(path) for path in paths])
    squares = np.stack([Image.open(path).resize((16, 16), Image.Resampling.BICUBIC) for path in paths])
    wanted = tagger(photos.features_of(torch.from_numpy(squares).permute(0, 3, 1, 2) / 255).float())
    assert not loads
    forms = [paths, list(map(str, paths)), [p.read_bytes() for p in paths], list(map(Image.open, paths)), list(pixels)]
    for inputs in (*forms, pixels, torch.from_numpy(pixels), pd.Series(forms[1]), iter(paths)):
        assert_same(tagger(inputs), wanted)
    assert_same(tagger([forms[row % 5][row] for row in range(12)]), wanted)
    assert_same([tag for form in forms for tag in tagger(form[0])], wanted[:1] * 5)
    assert_same(tagger([Image.open(paths[0])] * 9), wanted[:1] * 9)
    assert len(loads) == 1 and not list(feature_cache.glob("*.sqlite"))
    (predicted,) = symnet_fast.predict(model, pixels[0], precision="fp32")
    assert predicted["pairs"][0]["score"] == pytest.approx(wanted[0].score, abs=1e-5)


def test_a_pil_image_is_turned_upright_and_left_as_it_was(model, paths):
    upright, exif, saved = Image.open(paths[0]), Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).convert("RGBA").save(saved, "PNG", exif=exif)
    tagger, sideways = Tagger(model), Image.open(saved)
    assert_same(tagger([sideways, saved.getvalue(), sideways]), tagger([upright] * 3))
    assert (sideways.size, sideways.getexif()[ExifTags.Base.Orientation]) == (upright.size[::-1], 6)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["absent.png"], "absent.png does not exist$"),
        ([np.zeros((4, 4, 3), np.uint8), b"text"], "<input 1> is not an image"),
        ([np.zeros((3, 8, 8), np.uint8)], r"<input 0> must be RGB pixels, uint8 \[H, W, 3\], got uint8 \[3, 8, 8\]"),
        ([np.zeros((8, 8, 3))], "must be RGB pixels.*got float64"),
        ([np.zeros((0, 8, 3), np.uint8)], "must be RGB pixels"),
        (np.zeros((2, 24), np.int64), "must be RGB pixels.*got int64"),
        (np.zeros((2, 5)), r"features must have shape \[B, 24\]"),
        (np.array([[0.0] * 24, [np.nan] * 24]), "row 1 .*NaN or infinite"),
        ([None], "<input 0> must be a path, bytes, a PIL image or an array, got NoneType"),
        (io.BytesIO(b"a\nb"), "got BytesIO"),
        ({"image": "a.png"}, "got dict"),
        (3, "got int"),
    ],
)
def test_an_input_that_cannot_be_tagged_is_named(model, inputs, message):
    with pytest.raises(SymNetError, match=message):
        Tagger(model)(inputs)


def test_mistakes_in_the_options_show_at_once(model, animal_symnet):
    with pytest.raises(SymNetError, match="the 'cpu' backend is unavailable"):
        Tagger(model, precision="fp64", backend="cpu")
    with pytest.raises(SymNetError, match="`shortlist` does not apply"):
        Tagger(animal_symnet, shortlist=5)
    with pytest.raises(SymNetError, match="`top_k` must be from 1 to 6"):
        Tagger(model)(["absent.png"], top_k=7)


def test_threads_share_one_and_its_pickle_is_a_snapshot_with_no_backbone(model, paths):
    tagger = Tagger(opened := symnet_fast.load(model))
    before = len(pickle.dumps(tagger))
    with ThreadPoolExecutor(6) as pool:
        shared = [tag for tags in pool.map(tagger, paths * 3) for tag in tags]
    assert_same(shared, tagger(paths) * 3)
    opened.gamma.zero_()
    assert len(pickle.dumps(tagger)) == before
    assert_same(pickle.loads(pickle.dumps(tagger))(paths), shared[:12])


FORKING = """
import multiprocessing, os, signal, sys, numpy, torch, symnet_fast
torch.set_num_threads(2)
tagger = symnet_fast.Tagger(sys.argv[1], precision="fp32")
features = numpy.random.default_rng(0).normal(size=(2000, 24))

def scores(_):
    return [tag.score for inputs in (sys.argv[2:], features) for tag in tagger(inputs)]

wanted = scores(0)  # which starts OpenMP's threads
with tagger.extractor.loading, multiprocessing.get_context("fork").Pool(2) as pool:
    numpy.testing.assert_allclose(pool.map_async(scores, range(2)).get(timeout=60), [wanted] * 2, atol=1e-5)
assert torch.get_num_threads() == 2
if not os.fork():  # as a web server's worker, which frees everything when it ends
    signal.alarm(60)
    sys.exit(len(scores(0)) != len(wanted))
assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("engine", ["torch", "auto"])
def test_it_works_after_a_fork(model, paths, engine, monkeypatch):
    monkeypatch.setenv("SYMNET_ENGINE", engine)
    subprocess.run([sys.executable, "-P", "-c", FORKING, model, *paths], check=True)


def test_the_web_service(model, paths):
    script = Path(__file__).parents[1] / "examples" / "tag_service.py"
    with subprocess.Popen([sys.executable, script, model, "0", "0.3"], stdout=subprocess.PIPE, text=True) as service:
        try:
            address, direct = (
                service.stdout.readline().split()[-1],
                urllib.request.build_opener(urllib.request.ProxyHandler({})),
            )

            def post(content):
                with direct.open(address, content, timeout=60) as reply:
                    return json.load(reply)

            with ThreadPoolExecutor(4) as pool:
                replies = list(pool.map(post, map(Path.read_bytes, paths)))
            tags = Tagger(model, target_precision=0.3)(paths, top_k=None)
            for reply, tag in zip(replies, tags, strict=True):
                assert [entry["attribute"] for entry in reply.pop("ranked")] == [own.attribute for own in tag.ranked]
                assert reply.pop("groups") == {} and None not in (reply["accepted"], reply["unknown"])
                assert reply == pytest.approx({name: getattr(tag, name) for name in reply}, abs=1e-4)
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                post(b"text")
            assert "is not an image" in json.load(refusal.value)["error"]
        finally:
            service.kill()
