"""Retrieval, few-shot recognition and the report."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from support import calibrated, random_model, read_records, write_table
from torch.nn import functional as F

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.runtime.kernels import BackendKernels
from symnet_fast.streaming.pipeline import Pipeline


@pytest.fixture
def collection(tmp_path, monkeypatch):
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda *_, **__: 16)
    np.save(tmp_path / "f.npy", features := np.random.default_rng(0).normal(size=(70, 12)).astype(np.float32))
    return tmp_path / "f.npy", torch.from_numpy(features)


def assert_best(found, scores, count=6):
    best = scores.topk(count)
    assert [match["id"] for match in found.matches] == best.indices.tolist()
    assert [match["score"] for match in found.matches] == pytest.approx(best.values.tolist(), abs=1e-4)


def test_a_search_ranks_by_the_probability_that_tagging_gives(collection):
    (path, x), model = collection, calibrated(random_model(head_share=0.4))
    closed, everything = model.pair_scores(x), model.pair_scores(x, "open")
    assert_best(
        symnet_fast.retrieve(model, path, attribute="a0", object="o2", world="closed", top_k=6), closed[:, 0, 2].log()
    )
    assert_best(symnet_fast.retrieve(model, path, attribute="a3", top_k=6), everything[:, 3].sum(dim=1).log())
    assert_best(symnet_fast.retrieve(model, path, object="o1", world="open", top_k=6), everything[:, :, 1].sum(1).log())
    a, o = (~model.known_pairs).nonzero()[0].tolist()
    assert_best(
        symnet_fast.retrieve(model, path, attribute=f"a{a}", object=f"o{o}", top_k=6), everything[:, a, o].log()
    )
    with pytest.raises(SymNetError, match="is no candidate pair"):
        symnet_fast.retrieve(model, path, attribute=f"a{a}", object=f"o{o}", world="closed")


def test_a_search_for_independent_attributes_computes_only_those(collection, monkeypatch):
    (path, x), model = collection, random_model(scoring="sigmoid", head_share=0.4)
    model.multi_attribute = True
    widths, distances = set(), BackendKernels.distances
    monkeypatch.setattr(BackendKernels, "distances", lambda *a: widths.add((d := distances(*a))[0].shape[1]) or d)
    attributes, objects = model(x)
    assert_best(symnet_fast.retrieve(model, path, attribute="A3", top_k=6), attributes[:, 3])
    assert_best(
        symnet_fast.retrieve(model, path, attribute="a1", object="o2", top_k=6), attributes[:, 1] + objects[:, 2]
    )
    assert_best(symnet_fast.retrieve(model, path, object="o1", top_k=6), objects[:, 1])
    assert widths == {1}
    assert_best(symnet_fast.retrieve(model, path, attribute=["a4", "a0"], top_k=6), attributes[:, 4] + attributes[:, 0])


@pytest.mark.parametrize("multi_attribute", [False, True])
def test_an_edit_searches_near_the_moved_embedding_and_leaves_out_its_own_image(collection, tmp_path, multi_attribute):
    (path, x), model = collection, random_model(scoring="sigmoid")
    model.multi_attribute = multi_attribute
    f = model.embed(x)
    target = model.couple(model.decouple(f[40:41], torch.tensor([2])), torch.tensor([0]))
    query, gaps = {"like": 40, "remove": "a2", "add": "a0", "top_k": 6}, (f - target).norm(dim=1)
    gaps[40] = torch.inf
    assert_best(symnet_fast.retrieve(model, path, distance_only=True, **query), -gaps)
    found, pairs = symnet_fast.retrieve(model, path, out=tmp_path / "r.parquet", **query), model.pair_scores(x, "open")
    has, shows = map(torch.exp, model(x)) if multi_attribute else (pairs.sum(dim=2), pairs.sum(dim=1))
    assert_best(found, (has[:, 0] * (1 - has[:, 2]) * (shows @ shows[40]) / gaps).log())
    assert read_records(tmp_path / "r.parquet") == found.matches
    assert len(symnet_fast.retrieve(model, path, like=40, top_k=500).matches) == 69


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "search either by"),
        ({"attribute": "a0", "like": 3}, "search either by"),
        ({"attribute": "a0", "add": "a1"}, "search either by"),
        ({"attribute": "teal"}, "no attribute 'teal'; it has 'a0'"),
        ({"like": "photo.jpg"}, "neither an image file nor an id"),
        ({"attribute": "a0", "sheet": "s.png"}, "`sheet` needs `images`"),
    ],
)
def test_a_bad_query_is_a_clear_error(collection, query, message):
    with pytest.raises(SymNetError, match=message):
        symnet_fast.retrieve(random_model(), collection[0], **query)


def test_a_row_whose_distance_overflows_is_a_bad_row(collection):
    (path, x), query = collection, {"like": "0", "distance_only": True, "top_k": 70}
    x[5] *= 1e25
    np.save(path, x.numpy())
    with pytest.raises(SymNetError, match="row 5"):
        symnet_fast.retrieve(random_model(), path, **query)
    with pytest.warns(SymNetWarning, match="row 5"):
        found = symnet_fast.retrieve(random_model(), path, on_error="skip", **query)
    assert {match["id"] for match in found.matches} == set(range(70)) - {0, 5}


def test_the_contact_sheet_shows_the_query_and_its_matches(photos, tmp_path):
    model = symnet_fast.train(photos.labels, out=tmp_path / "m", backbone=photos.backbone, epochs=1)
    example, options = photos.folder / "007.png", {"top_k": 2, "sheet": tmp_path / "s.png"}
    found = symnet_fast.retrieve(model, photos.folder, like=example, **options)
    assert found.matches[0]["id"] == "007.png"
    sheet = np.asarray(Image.open(tmp_path / "s.png"))
    tiles = [sheet[42:158, 12 + 188 * place :][:, :176] for place in range(3)]
    assert np.array_equal(tiles[0], tiles[1]) and not np.array_equal(tiles[0], tiles[2])
    assert tiles[0][:50].mean(axis=(0, 1)).argmax() == 1  # it is green
    symnet_fast.extract(photos.labels, out=tmp_path / "f.npy", backbone=photos.backbone)
    symnet_fast.retrieve(model, tmp_path / "f.npy", like=example, images=photos.folder, **options)
    assert np.array_equal(np.asarray(Image.open(tmp_path / "s.png"))[:188], sheet[:188])


@pytest.mark.filterwarnings("ignore:scoring on the slower")
@pytest.mark.parametrize("variant", [{}, {"operator": "linear"}])
def test_mean_transforms_match_the_grid(variant):
    model, x = random_model(**variant), torch.randn(1030, 12)
    expected = tuple(network.grid(model.embed(x), model.words).mean(dim=1) for network in (model.con, model.decon))
    torch.testing.assert_close(symnet_fast.Scorer(model).mean_transforms(x), expected, atol=1e-4, rtol=1e-4)


def test_few_shot_learns_novel_classes_and_never_trains_the_symnet_on_them(animals, monkeypatch):
    from symnet_fast.training.trainer import Trainer

    models, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda *arguments: models.append(fit(*arguments)) or models[-1])
    options = {"features": animals.features, "shots": [1, 5], "episodes": 4}
    with pytest.warns(SymNetWarning, match="held out"):
        result = symnet_fast.few_shot(animals.multi, epochs=2, settings=animals.settings, **options)
    assert models[0].seen_pairs.any(dim=0).tolist() == [True] * 20 + [False] * 5
    one, five = (result["shots"][count]["novel"] for count in "15")
    assert 0.4 < one["plain"]["mean"] < five["plain"]["mean"] and one["symnet"]["mean"] > 0.4
    assert (
        one["gain"]["mean"] == pytest.approx(one["symnet"]["mean"] - one["plain"]["mean"])
        and one["plain"]["interval"] > 0
    )
    with pytest.warns(SymNetWarning, match="trained on the novel classes"):
        symnet_fast.few_shot(animals.multi, model=models[0], novel=10, **options | {"shots": [1], "episodes": 2})
    with pytest.raises(SymNetError, match="need more than 40 images"):
        symnet_fast.few_shot(animals.multi, **options | {"shots": [40]})


def test_a_cosine_classifier_separates_what_mean_directions_do_not():
    from symnet_fast.training.cosine import train_cosine

    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    x = F.normalize(torch.stack([0.3 * (2 * labels - 1), 2 * labels - 1 + 2 * torch.randn(400), torch.ones(400)], 1))
    before, after = (
        ((x @ train_cosine(x, labels, n, torch.Generator()).T).argmax(1) == labels).float().mean() for n in (0, 200)
    )
    assert before < 0.85 and after > 0.95


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.filterwarnings("ignore:.*is one attribute")  # the hostile label has a slash
def test_the_report_is_self_contained_and_escapes_labels(toy, toy_model, tmp_path):
    pytest.importorskip("matplotlib")
    hostile, model = '<script>alert("$\\frac$ 猫")</script>', symnet_fast.load(toy_model)
    model.attributes[0] = hostile
    table = write_table(tmp_path / "<i>.csv", [(a.replace("blue", hostile), o, split) for a, o, split in toy.rows])
    symnet_fast.report(model, table, features=toy.features, out=tmp_path / "r.html")
    page = Parsed(tmp_path / "r.html")
    assert not page.tags & {"script", "i", "link"} and hostile in page.texts
    assert len(page.sources) == 9 and all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert f"{symnet_fast.evaluate(model, table, features=toy.features)['auc']:.3f}" in page.texts
    top = symnet_fast.Scorer(model).top_pairs(
        np.load(toy.features),
        1,
        candidates=model.pair_mask((a.replace("blue", hostile), o) for a, o, split in toy.rows if split != "val"),
    )
    trained = {(a, o) for a, o, split in toy.rows if split == "train"}
    right = [
        (model.attributes[a].replace(hostile, "blue"), model.objects[o]) == row[:2]
        for row, a, o in zip(toy.rows, top.attributes[:, 0], top.objects[:, 0], strict=True)
        if row[2] == "test" and row[:2] not in trained
    ]
    assert re.search(f"{np.mean(right):.3f} on unseen ones", "".join(page.texts))


def test_the_report_of_a_multi_attribute_model(animals, animal_symnet, tmp_path):
    pytest.importorskip("matplotlib")
    symnet_fast.report(animal_symnet, animals.multi, features=animals.features, out=tmp_path / "r.html")
    auc = symnet_fast.evaluate(animal_symnet, animals.multi, features=animals.features)["attributes"]["a2"]["auc"]
    texts = Parsed(tmp_path / "r.html").texts
    assert texts[texts.index("a2") + 1] == f"{auc:.3f}" and {"Axioms", "Correlation", "Sample predictions"} < set(texts)
