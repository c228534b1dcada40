"""Models from names, with few labels or none, and the photos that `review` picks to label."""

import json
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import read_records, write_table
from tiny_backbones import save_backbone

import symnet_fast
from symnet_fast import Scorer, SymNetError, SymNetWarning
from symnet_fast.backbones import text_tower
from symnet_fast.training.name_offsets import name_offsets

COLOURS, PRODUCTS, WIDTH = ["blue", "green", "red", "white"], ["bag", "cap", "shoe"], 24
HEADER = ("id", "attribute", "object")


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    save_backbone("clip", folder := tmp_path_factory.mktemp("tower"))
    return str(folder)


@pytest.fixture
def shop(tower, tmp_path, monkeypatch):
    """Features are a colour's direction plus a product's. The captions know those directions roughly."""
    random = np.random.default_rng(0)
    directions = dict(zip([*COLOURS, *PRODUCTS], np.linalg.qr(random.normal(size=(WIDTH, 7)))[0].T, strict=True))
    known = {name: own + 0.17 * random.normal(size=WIDTH) for name, own in directions.items()} | {"": np.zeros(WIDTH)}
    asked = []

    def captions(_, pairs, __):
        asked.append(pairs)
        return 8 * torch.tensor(np.array([known.get(a, known[""]) + known[o] for a, o in pairs]))

    def draw(count):
        labels = [(COLOURS[random.integers(4)], PRODUCTS[random.integers(3)]) for _ in range(count)]
        features = np.array([directions[a] + directions[o] for a, o in labels]) + 0.27 * random.normal(
            size=(count, WIDTH)
        )
        return labels, features.astype(np.float32)

    monkeypatch.setattr(text_tower, "caption_vectors", captions)
    (labels, features), (truth, fresh) = draw(400), draw(1500)
    np.save(tmp_path / "f.npy", features)
    names = tmp_path / "names.csv"
    names.write_text("attribute,object\nblue,bag\ngreen,cap\nred,shoe\nwhite\n")

    def table(count, keeps=lambda label: True):
        rows = [(row, *(own if row < count and keeps(own) else ("", ""))) for row, own in enumerate(labels)]
        return write_table(tmp_path / "t.csv", rows, HEADER)

    def train(data, **options):
        options = {"names": names, "features": tmp_path / "f.npy", "backbone": tower, "epochs": 1} | options
        return symnet_fast.train(data, out=tmp_path / "m", **options)

    def right(model, **options):
        tags = symnet_fast.Tagger(model, **options)(fresh)
        return np.array([(tag.attribute, tag.object) == own for tag, own in zip(tags, truth, strict=True)]), tags

    return SimpleNamespace(**locals())


def test_names_alone_tag_and_labels_help(shop):
    accuracies = [shop.right(shop.train(shop.table(count)))[0].mean() for count in (0, 40, 400)]
    assert 0.6 < accuracies[0] < accuracies[1] < accuracies[2] and accuracies[2] > 0.93
    assert len(shop.asked) == 1  # the captions come from the cache


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_file_is_an_ordinary_model(shop, tmp_path):
    pytest.importorskip("onnxruntime")
    trained = shop.train(shop.table(60))
    model, features = symnet_fast.load(tmp_path / "m"), torch.from_numpy(shop.fresh[:9])
    wanted = trained.pair_scores(features, "open").flatten(1).topk(3).values
    for precision in ("fp32", "int8"):
        torch.testing.assert_close(Scorer(model, precision=precision).top_pairs(features, 3, "open").scores, wanted)
    assert symnet_fast.export(model, tmp_path / "m.pt", target_precision=0.6).error < 1e-4
    assert symnet_fast.export(model, tmp_path / "m.onnx", wide=True, target_precision=0.6).error < 1e-4


def test_a_name_with_no_labelled_photo_still_wins(shop):
    right, _ = shop.right(shop.train(shop.table(400, keeps=lambda label: label[0] != "red")))
    assert right[[colour == "red" for colour, _ in shop.truth]].mean() > 0.4


def test_names_that_mislead_are_overruled(shop):
    shop.known.update(zip(COLOURS, np.roll([shop.known[name] for name in COLOURS], 1, axis=0), strict=True))
    model = shop.train(shop.table(200))
    assert shop.right(model)[0].mean() > 0.9


def test_a_skewed_collection_keeps_its_common_name():
    random = torch.Generator().manual_seed(0)
    levels = torch.tensor([0.0, 3, -2, 1, 0, -1])
    for share, least in ((1 / 6, 0.9), (0.85, 0.85)):
        truth = torch.multinomial(torch.tensor([share] + [(1 - share) / 5] * 5), 2000, True, generator=random)
        logits = levels + 4 * torch.nn.functional.one_hot(truth) + torch.randn(2000, 6, generator=random)
        assert ((logits + name_offsets(logits)).argmax(dim=1) == truth).float().mean() > least
    assert ((logits - logits.mean(dim=0)).argmax(dim=1) == truth).float().mean() < 0.6


def test_too_few_labels_accept_nothing_and_say_how_many_more(shop):
    for count in (0, 15):
        model = shop.train(shop.table(count))
        with pytest.warns(SymNetWarning, match=r"no pair .* is accepted.*label about \d+ more photos"):
            assert not any(tag.accepted for tag in shop.right(model, target_precision=0.9)[1])
    right, tags = shop.right(shop.train(shop.table(400)), target_precision=0.9)
    accepted = np.array([tag.accepted for tag in tags])
    assert accepted.mean() > 0.5 and right[accepted].mean() > 0.9


def test_test_rows_have_no_influence_and_half_labelled_rows_count(shop, tmp_path):
    def trained(of_test):
        rows = [(row, own[0], "", "") if row < 300 else (row, *of_test, "test") for row, own in enumerate(shop.labels)]
        return shop.train(write_table(tmp_path / "t.csv", rows, (*HEADER, "split")))

    model = trained(("red", "bag"))
    assert model.fingerprint() == trained(("pink", "hat")).fingerprint()
    tags = shop.right(model)[1]
    assert np.mean([tag.attribute == own[0] for tag, own in zip(tags, shop.truth, strict=True)]) > 0.93


def test_picked_rows_come_back_to_train_and_only_random_ones_calibrate(shop, symnet, tmp_path):
    def label(path):
        records = read_records(tmp_path / path)
        for row in (row for row in records if row["review_pick"]):
            row["attribute"], row["object"] = shop.labels[int(row["id"])]
        return write_table(tmp_path / path, [row.values() for row in records], list(records[0])), records

    first = shop.train(shop.table(0))
    assert symnet("review", "m", "t.csv", "--features", "f.npy", "--top-k", 60, "--out", "a.csv")[0] == 0
    table, records = label("a.csv")
    is_picked = np.array([row["review_pick"] == "hard" for row in records])
    scores = np.array([tag.score for tag in symnet_fast.Tagger(first)(shop.features)])
    assert is_picked.sum() == 60 and scores[is_picked].mean() < scores[~is_picked].mean()
    assert all(bool(row["suggested_attribute"]) == picked for row, picked in zip(records, is_picked, strict=True))
    model = shop.train(table)
    assert (model.training_record["from_names"]["labelled_photos"], model.training_record["sample"]["rows"]) == (60, 0)

    assert (
        symnet("review", "m", "a.csv", "--features", "f.npy", "--pick", "random", "--top-k", 90, "--out", "b.csv")[0]
        == 0
    )
    table, records = label("b.csv")
    assert [sum(row["review_pick"] == manner for row in records) for manner in ("hard", "random")] == [60, 90]
    assert not any(row["suggested_attribute"] for row in records)
    assert shop.train(table).training_record["sample"]["rows"] == 90
    assert symnet("review", "m", "a.csv", "--features", "f.npy", "--out", "b.csv")[0] == 2  # it holds labels


def test_hard_rows_do_not_validate_an_ordinary_model(toy, tmp_path):
    rows = [(*row, "hard" if row[2] == "val" else "") for row in toy.rows]
    table = write_table(tmp_path / "t.csv", rows, ("attribute", "object", "split", "review_pick"))
    with pytest.raises(SymNetError, match="picked for being hard"):
        symnet_fast.train(table, features=toy.features, out=tmp_path / "m", epochs=1)


def test_one_list_of_names_gives_single_labels(shop, tmp_path):
    rows = [(row, own[0] if row < 50 else "") for row, own in enumerate(shop.labels)]
    model = shop.train(write_table(tmp_path / "t.csv", rows, ("id", "Class")), names={"label": COLOURS})
    tags = symnet_fast.Tagger(model)(shop.fresh)
    assert (
        model.has_one_label and np.mean([tag.label == own[0] for tag, own in zip(tags, shop.truth, strict=True)]) > 0.8
    )


def test_a_folder_of_photos_takes_labels_from_the_folders_that_have_a_name(shop, photos, symnet, tmp_path):
    for number, folder in product(range(6), ("Red_Bag", "cap", "2026")):
        (tmp_path / "p" / folder).mkdir(parents=True, exist_ok=True)
        source = photos.folder / f"{number + 6 * len(folder):03}.png"
        (tmp_path / "p" / folder / source.name).symlink_to(source)
    status, _, said = symnet(
        "train", "p", "--names", "names.csv", "--backbone", shop.tower, "--epochs", 1, "--out", "m"
    )
    assert status == 0 and "18 photos, of which 12 have labels" in said and "'2026'" in said and "label about" in said
    assert symnet("review", "m", "p", "--top-k", 4, "--out", "next.xlsx")[0] == 0
    assert (tmp_path / "next.xlsx.sheet.png").exists()
    status, _, said = symnet(
        "train", "next.xlsx", "--names", "names.csv", "--backbone", shop.tower, "--epochs", 1, "--out", "m"
    )
    assert status == 0 and "18 photos, of which 12 have labels" in said
    assert json.loads(symnet("predict", "m", source, "--json")[1])["images"][0]["pairs"][0]["object"] in PRODUCTS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": None}, "give that as `backbone`"),
        ({"names": {"colour": COLOURS}}, "needs the columns 'attribute' and 'object'"),
        ({"names": {"attribute": COLOURS, "product": COLOURS}}, "needs the columns 'attribute' and 'object'"),
        ({"names": {"attribute": ["red"], "object": ["bag"]}}, "at least two"),
        ({"preset": "ut-zappos"}, "leave out `preset`"),
        ({"attribute_column": ["a", "b"]}, "one `attribute_column`"),
    ],
)
def test_mistakes_are_named(shop, options, message):
    with pytest.raises(SymNetError, match=message):
        shop.train(shop.table(10), **options)


def test_labels_under_another_heading_or_spelling_are_not_lost(shop, photos, tmp_path):
    rows = [(row, *own) for row, own in enumerate(shop.labels)]
    table = write_table(tmp_path / "t.csv", [*rows[:-1], (399, "gren", "BAG")], ("id", "colour", "object"))
    with pytest.raises(SymNetError, match=r"'colour' of .* seems to hold labels"):
        shop.train(table)
    with pytest.warns(SymNetWarning) as said:
        assert "gren" in shop.train(table, attribute_column="colour").attributes
    assert any("'gren' are not among" in str(warning.message) for warning in said)
    with pytest.raises(SymNetError, match="reads text too"):
        shop.train(photos.folder, features=None, backbone=photos.backbone)
