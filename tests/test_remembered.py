"""Which photos a model's remembered pattern finds for another table."""

import shutil
from pathlib import Path

import pytest
from support import read_records, write_table

import symnet_fast


@pytest.fixture
def shop(photos, symnet):
    """Trains in the folder `shop`, with a pattern. `new` has a table whose skus are those of other photos."""

    def train(pattern):
        shutil.copytree(photos.folder, "photos")
        write_table(Path("shop.csv"), [(id_, *labels) for id_, _, *labels in photos.rows], ("sku", *photos.header[2:]))
        symnet_fast.train("shop.csv", images=pattern, backbone=photos.backbone, epochs=1, out="m")
        Path("new").mkdir()
        write_table(Path("new/t.csv"), [("000",), ("001",)], ("sku",))

    return train


def put_photos(photos, folder, suffix=".png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for sku, source in (("000", "004"), ("001", "002")):
        shutil.copy(photos.folder / f"{source}.png", f"{folder}/{sku}{suffix}")


def scores_of(*files):
    return pytest.approx([tag.score for tag in symnet_fast.Tagger("m")(files)], abs=1e-5)


@pytest.mark.parametrize("folder", ["new/photos", "new", "new/pictures", "new/data/large", "photos"])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_tables_own_photos_come_first(shop, photos, symnet, folder, is_absolute):
    shop(f"{Path.cwd()}/photos/{{sku}}.png" if is_absolute else "photos/{sku}.png")
    assert symnet_fast.load("m").columns["images"] == "photos/{sku}.png"
    if folder != "photos":
        put_photos(photos, folder)
    status, _, notes = symnet("score", "m", "new/t.csv", "--wide", "--out", "t.jsonl")
    assert (
        status == 0 and f"'{{sku}}.png' in {Path.cwd() / folder}, by the model's pattern 'photos/{{sku}}.png'" in notes
    )
    assert [row["score"] for row in read_records("t.jsonl")] == scores_of(f"{folder}/000.png", f"{folder}/001.png")


def test_they_also_come_before_the_absolute_pattern_of_an_earlier_model(shop, photos, symnet):
    shop("photos/{sku}.png")
    model = symnet_fast.load("m")
    model.columns["images"] = f"{Path.cwd()}/photos/{{sku}}.png"
    put_photos(photos, "new/photos")
    symnet_fast.score(model, "new/t.csv", wide=True, out="t.jsonl")
    assert [row["score"] for row in read_records("t.jsonl")] == scores_of("new/photos/000.png", "new/photos/001.png")


@pytest.mark.parametrize("places", [{"new/front": ".png", "new/back": ".png"}, {"new/photos": ".jpg"}])
def test_own_photos_that_the_pattern_does_not_settle_are_asked_about(shop, photos, symnet, places):
    shop("photos/{sku}.png")
    for folder, suffix in places.items():
        put_photos(photos, folder, suffix)
    status, _, notes = symnet("score", "m", "new/t.csv", "--out", "t.csv")
    assert status == 2 and "say which are meant with --images" in notes
    assert all(f"'{folder[4:]}/{{sku}}{suffix}'" in notes for folder, suffix in places.items())


def test_own_photos_are_found_although_the_first_rows_have_none(shop, photos):
    shop("photos/{sku}.png")
    write_table(Path("new/t.csv"), [(f"gone-{row}",) for row in range(100)] + [("000",), ("001",)], ("sku",))
    put_photos(photos, "new/pictures")
    with pytest.warns(symnet_fast.SymNetWarning, match="skipped"):
        symnet_fast.score("m", "new/t.csv", wide=True, on_error="skip", out="t.jsonl")
    assert [row["score"] for row in read_records("t.jsonl")][100:] == scores_of(
        "new/pictures/000.png", "new/pictures/001.png"
    )


def test_a_folder_of_masks_does_not_displace_a_pattern_that_fits_the_table(shop, photos):
    shop("photos/{sku}.png")
    (model := symnet_fast.load("m")).columns["images"] = "../photos/{sku}.png"
    put_photos(photos, "new/masks")
    with pytest.raises(symnet_fast.SymNetError, match=r"fit '../photos/{sku}.png', 'masks/{sku}.png'"):
        symnet_fast.score(model, "new/t.csv", out="t.csv")
