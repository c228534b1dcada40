"""RoI pooling over the boxes in a table."""

import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from reading import list_images
from support import random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.backbone import load_backbone, pooled_in_boxes
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.features import images

HEADER = ("image", "xmin", "ymin", "xmax", "ymax")


def extract(photos, folder, boxes, **options):
    table = write_table(folder / "t.csv", [(photos.folder / "000.png", *box) for box in boxes], HEADER)
    symnet_fast.extract(table, out=folder / "f.npy", backbone=photos.backbone, **options)
    return np.load(folder / "f.npy")


def test_a_box_takes_the_mean_of_the_cells_under_it(photos, tmp_path):
    """The picture is 30 by 20, and the backbone's map is 2 by 2."""
    path, backbone = photos.folder / "000.png", load_backbone(BackboneSpec(photos.backbone))
    pixels = torch.tensor(images.decode(path.read_bytes(), path, 16, "stretch")).permute(2, 0, 1)[None] / 255
    cells = backbone.tower.network((pixels - backbone.mean) / backbone.std).last_hidden_state[0, 1:].numpy()
    shares = {
        (15, 0, 30, 10): [0, 1, 0, 0],
        (0, 10, 20, 99): [0, 0, 0.75, 0.25],
        (3, 15, 3, 18): [0, 0, 1, 0],
        ("", "", "", ""): [0.25] * 4,
    }
    for _ in ("computed", "cached"):
        features = extract(photos, tmp_path, shares, precision="fp32")
        assert features == pytest.approx(np.array(list(shares.values())) @ cells, abs=1e-5)
    notes = json.loads((tmp_path / "f.json").read_text())
    assert notes["backbone"]["pooling"] == "box" and notes["ids"][0].endswith("000.png#15,0,30,10")


def test_a_whole_image_box_gives_a_resnets_pooled_features(tmp_path):
    timm = pytest.importorskip("timm")
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    whole, boxed = (load_backbone(BackboneSpec(str(tmp_path), pooling=pooling)) for pooling in ("image", "box"))
    batch = torch.rand(2, 3, 160, 160)
    pooled = pooled_in_boxes(
        boxed.maps(boxed.normalised(batch)), torch.tensor([1, 0]), torch.tensor([[0.0, 0, 1, 1]] * 2), spreads=False
    )
    torch.testing.assert_close(pooled, whole(batch).flip(0))


def test_a_box_is_in_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 10)).save(path := tmp_path / "a.jpg", exif=exif)
    with images.opened(path.read_bytes(), path) as photo:
        assert images.relative_box(photo, path, (0, 10, 5, 40)) == (0, 0.25, 0.5, 1)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((9, 9, 3, 3), "line 2: the box ends before it starts"),
        ((31, 0, 40, 5), "line 2: the box lies outside .* 30 by 20"),
        ((0.1, 0.1, 0.5, 0.9), "give it in pixels"),
        ((1, 1, "", 5), "line 2: in the box: expected a number"),
    ],
)
def test_bad_boxes(photos, tmp_path, box, message):
    with pytest.raises(SymNetError, match=message):
        extract(photos, tmp_path, [box])


def test_a_model_pools_as_it_was_trained(photos, tmp_path):
    rows = [(photos.labels.parent / image, 0, 0, 20, 12, *labels) for _, image, *labels in photos.rows]
    table = write_table(tmp_path / "t.csv", rows, (*HEADER, *photos.header[2:]))
    options = {"backbone": photos.backbone, "epochs": 1, "settings": {"hidden_dim": 8}}
    model = symnet_fast.train(table, out=tmp_path / "m", **options)
    symnet_fast.extract(table, out=tmp_path / "f.npy", backbone=photos.backbone)
    assert symnet_fast.evaluate(model, table) == symnet_fast.evaluate(model, table, features=tmp_path / "f.npy")
    for source in (table, tmp_path / "f.npy"):
        symnet_fast.score(model, source, out=tmp_path / f"{source.stem}.jsonl")
    assert read_records(tmp_path / "t.jsonl") == read_records(tmp_path / "f.jsonl")

    whole = symnet_fast.train(photos.labels, out=tmp_path / "w", **options)
    with pytest.warns(SymNetWarning, match="whole images are used, because the model was not trained on boxes"):
        symnet_fast.score(whole, table, out=tmp_path / "t.jsonl")
    boxes = [(photos.folder / "000.png", left, 0, left + 9, 9) for left in (0, 9)]
    with pytest.raises(SymNetError, match=r"line 3: .*000\.png has several boxes, which cannot be told apart"):
        header = ("image", "xmin", "ymin", "xmax", "ymax")
        symnet_fast.score(whole, write_table(tmp_path / "two.csv", boxes, header), out=tmp_path / "t.jsonl")
    with pytest.raises(SymNetError, match="pooled over boxes"):
        symnet_fast.score(whole, tmp_path / "f.npy", out=tmp_path / "t.jsonl")
    with pytest.raises(SymNetError, match="would cut boxes off"):
        symnet_fast.train(table, out=tmp_path / "c", resize="crop", **options)


def test_boxes_of_one_photo_are_refused_however_far_apart(photos, tmp_path):
    rows = [(path, left, 0, left + 9, 9) for left in (0, 9) for path in sorted(photos.folder.iterdir())]
    table = write_table(tmp_path / "t.csv", rows, ("image", "xmin", "ymin", "xmax", "ymax"))
    with pytest.raises(SymNetError, match=r"line 50: .*000\.png has several boxes"):
        symnet_fast.extract(table, like=random_model(feature_dim=24), backbone=photos.backbone, out=tmp_path / "f.npy")


def test_some_of_the_box_columns_are_reported(tmp_path):
    (tmp_path / "t.csv").write_text("image,xmin,ymin,xmax,height\na.jpg,1,2,3,4\n")
    with pytest.warns(symnet_fast.SymNetWarning, match="also needs the columns 'ymax'"):
        assert list_images(tmp_path / "t.csv").boxes is None
    (tmp_path / "t.csv").write_text('image,bbox\na.jpg,"[1, 2, 3, 4]"\na.jpg,"[5, 6, 3, 4]"\n')
    with pytest.raises(SymNetError, match=r"line 3: a\.jpg has several boxes"):
        list_images(tmp_path / "t.csv")
