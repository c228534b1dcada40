"""The layouts of aPY, SUN, CUB, AwA and xlsa17, generated or as published, and class x attribute tables."""

import json
import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image
from reading import read_labels
from support import write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.classes import read_class_table
from symnet_fast.datasets.labels import dataset_of, read_class_labels, read_splits
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.workflows.inputs import labelled

NAMES = ["has wing", "metal/steel", "round"]
FLAGS = np.array([[(i >> bit) & 1 for bit in range(3)] for i in range(48)])
CLASSES = [f"kind{i // 8}" for i in range(48)]


def dataset(folder):
    labels = read_labels(folder)
    return dataset_of(labels, labels.table, np.empty((len(labels.table), 0)), read_splits(labels.table, "train"))


def save_pictures(folder, names):
    for name, flags in zip(names, FLAGS, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), tuple(40 + 180 * flags)).save(folder / name)


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def cells(names):
    return np.array(names, object)[:, None]


def write_apy(root):
    save_pictures(root, [f"{'VOC2008/JPEGImages' if i < 32 else 'ayahoo_test_images'}/{i}.jpg" for i in range(48)])
    lines(root / "attribute_data/attribute_names.txt", zip(NAMES))
    for name, start in (("apascal_train", 0), ("apascal_test", 16), ("ayahoo_test", 32)):
        rows = [(f"{i}.jpg", CLASSES[i], 2, 3, 2 + i % 30, 25, *FLAGS[i]) for i in range(start, start + 16)]
        lines(root / f"attribute_data/{name}.txt", rows)


def write_sun(root):
    names = [f"k/{kind}/outdoor/{i}.jpg" for i, kind in enumerate(CLASSES)]
    save_pictures(root / "images", names)
    (folder := root / "SUNAttributeDB").mkdir()
    scipy.io.savemat(folder / "images.mat", {"images": cells(names)})
    scipy.io.savemat(folder / "attributes.mat", {"attributes": cells(NAMES)})
    scipy.io.savemat(folder / "attributeLabels_continuous.mat", {"labels_cv": (1 + FLAGS) / 3})


def write_cub(root):
    folder, names = root / "CUB_200_2011", [f"{kind}/{i}.jpg" for i, kind in enumerate(CLASSES)]
    save_pictures(folder / "images", names)
    lines(root / "attributes.txt", enumerate(NAMES, 1))
    lines(folder / "images.txt", enumerate(names, 1))
    lines(folder / "classes.txt", enumerate(CLASSES[::8], 1))
    lines(folder / "image_class_labels.txt", ((i + 1, i // 8 + 1) for i in range(48)))
    lines(folder / "train_test_split.txt", ((i + 1, int(i % 3 > 0)) for i in range(48)))
    rows = ((i + 1, a + 1, FLAGS[i, a], 3, *[0] * (i == 5), 1.5) for i in range(48) for a in range(3))
    lines(folder / "attributes/image_attribute_labels.txt", rows)


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
@pytest.mark.parametrize(
    ("write", "preset", "tested"), [(write_apy, "apy", 16), (write_sun, "sun", 13), (write_cub, None, 16)]
)
def test_a_benchmark_folder_reads_trains_and_evaluates(write, preset, tested, symnet, photos, tmp_path):
    write(root := tmp_path / "data")
    data = dataset(root)
    assert data.attributes == NAMES and data.present.tolist() == FLAGS.tolist() and len(data.only("test")) == tested
    assert [data.objects[o].removesuffix("/outdoor") for o in data.object] == CLASSES
    assert symnet("extract", root, "--backbone", photos.backbone, "--out", "f.npy")[0] == 0
    options = ["--epochs", 2, "--out", "m", *(["--preset", preset] if preset else [])]
    assert symnet("train", root, "--backbone", photos.backbone, *options)[0] == 0
    model = symnet_fast.load("m")
    assert model.multi_attribute and model.backbone.pooling == ("box" if preset == "apy" else "image")
    direct = json.loads(symnet("evaluate", "m", root, "--json")[1])
    status, output, messages = symnet("evaluate", "m", root, "--features", "f.npy", "--json")
    assert status == 0, messages
    assert direct["images"] == tested and json.loads(output)["mauc"] == pytest.approx(direct["mauc"])
    if preset is None:
        arguments = [
            "--backbone",
            photos.backbone,
            "--novel",
            2,
            "--epochs",
            1,
            "--episodes",
            2,
            "--shots",
            1,
            "--json",
        ]
        assert json.loads(symnet("few-shot", root, *arguments)[1])["novel_classes"] == 2


@pytest.mark.parametrize(
    ("write", "file", "content", "message"),
    [
        (
            write_apy,
            "attribute_data/ayahoo_test.txt",
            "\na.jpg cat 1 2 3 4 1 0",
            r"ayahoo_test.txt, line 2: .* 3 flags",
        ),
        (write_sun, "SUNAttributeDB/images.mat", "text", "images.mat is not a whole MATLAB file"),
        (write_cub, "CUB_200_2011/attributes/image_attribute_labels.txt", "99 1 1 3 0", "labels.txt, line 1: expected"),
        (write_cub, "CUB_200_2011/train_test_split.txt", "1 1", "numbered '2', .* lack a known class or a split"),
    ],
)
def test_a_damaged_benchmark_names_its_file(write, file, content, message, tmp_path):
    write(tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(SymNetError, match=message):
        read_labels(tmp_path)


@pytest.mark.parametrize("lacking", ["attribute_data/ayahoo_test.txt", "ayahoo_test_images/*"])
def test_without_ayahoo_apascal_has_its_own_split(lacking, symnet, photos, tmp_path):
    write_apy(root := tmp_path / "data")
    for path in list(root.glob(lacking)):
        path.unlink()
    with pytest.warns(SymNetWarning, match="aYahoo is left out"):
        table = read_labels(root).table
    assert table.columns["split"] == ["train"] * 16 + ["test"] * 16
    assert table.columns["image"] == [f"VOC2008/JPEGImages/{i}.jpg" for i in range(32)]
    assert symnet("extract", root, "--backbone", photos.backbone, "--out", "f.npy")[0] == 0
    assert symnet("train", root, "--features", "f.npy", "--epochs", 1, "--out", "m")[0] == 0
    assert json.loads(symnet("evaluate", "m", root, "--json")[1])["images"] == 16


def test_ayahoo_stays_the_test_split_when_only_some_of_its_images_are_missing(tmp_path):
    write_apy(tmp_path)
    (tmp_path / "ayahoo_test_images/32.jpg").unlink()
    assert read_labels(tmp_path).table.columns["split"] == ["train"] * 32 + ["test"] * 16


def test_the_published_apy_annotations(test_data):
    data = dataset(test_data / "formats/apy")
    assert (len(data.only("train")), len(data.only("test")), len(data.attributes), len(data.objects)) == (
        12695,
        2644,
        64,
        32,
    )
    assert data.objects[data.object[0]] == "horse" and np.flatnonzero(data.present[0])[:3].tolist() == [5, 6, 8]


def test_the_published_awa_folder(test_data):
    data = dataset(test_data / "awa")
    table, trained = data.classes, data.classes.rows_of([data.objects[o] for o in set(data.only("train").object)])
    assert (len(data.only("test")), len(trained), table.values.shape, np.isnan(table.values).sum()) == (
        6180,
        40,
        (50, 85),
        4,
    )
    assert np.array_equal(table.values > table.thresholds(trained), table.binary)


@pytest.mark.parametrize(("name", "classes", "unseen"), [("AWA1", 50, 10), ("APY", 32, 12), ("CUB", 200, 50)])
def test_the_published_xlsa17_splits(test_data, tmp_path, name, classes, unseen):
    shutil.copy(test_data / "formats/xlsa17" / name / "att_splits.mat", tmp_path)
    found = scipy.io.loadmat(tmp_path / "att_splits.mat")
    parts = {key: found[f"{key}_loc"].ravel().astype(int) - 1 for key in ("trainval", "test_seen", "test_unseen")}
    labels = 1 + np.arange(sum(map(len, parts.values()))) % (classes - unseen)
    labels[parts["test_unseen"]] = classes - parts["test_unseen"] % unseen
    scipy.io.savemat(tmp_path / "res101.mat", {"labels": labels[:, None].astype(np.uint8)})
    data = dataset(tmp_path)
    assert len(data.objects) == classes and "val" in data.split
    assert np.flatnonzero(data.split != "test").tolist() == sorted(parts["trainval"])


def test_a_class_table_has_flags_grades_and_missing_values(tmp_path):
    (tmp_path / "c.csv").write_text("Class;wings;size;same\nbat;1;0,5;0,1\nelk;0;9;0,1\nowl;-1;;0,1\nant;1;7;0,1\n")
    table = read_class_table(tmp_path / "c.csv")
    assert np.isnan(table.values[2, :2]).all() and table.means(np.arange(3)) == pytest.approx([0.5, 4.75, 0.1])
    assert table.present(np.arange(3)).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [1, 1, 0]]


def test_a_class_tables_ids_and_remarks_are_not_attributes(tmp_path):
    (tmp_path / "c.csv").write_text("ID,class,wings,Remarks\n1,bat,1,checked in 2020\n2,elk,0,\n")
    with pytest.warns(symnet_fast.SymNetWarning, match="'Remarks' hold no numbers"):
        assert read_class_table(tmp_path / "c.csv").values.tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,a\nx,1\nX,0\n", "names the class 'x' more than once"),
        ("class,a,b\nx,1,yes\ny,0,1\n", "line 2, b: expected a number, got 'yes'"),
        ("class,a\nx,-2\n", "'a' of 'x' is -2"),
        ("class,a,b\nx,1,-1\ny,-1,1\n", "write 0 for an absent attribute"),
        ("class\nx\n", "a column of numbers for each attribute"),
        ("class,a\nx,1\nTotal,1\n", "line 3: this looks like a row of totals"),
    ],
)
def test_a_bad_class_table_is_a_clear_error(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(SymNetError, match=message):
        read_class_table(tmp_path / "c.csv")


def test_a_column_of_ids_given_as_labels_is_refused_at_once(tmp_path):
    table = write_table(tmp_path / "t.csv", [(f"a{i}", "o", "train") for i in range(10_001)])
    with pytest.raises(SymNetError, match="10,001 attributes and 1 objects, and the limits are"):
        symnet_fast.check_data(table)


def write_xlsa17(folder, vectors, transposed=False):
    labels = np.arange(80) % 8
    features = vectors[:, labels] + 0.05 * np.random.default_rng(1).normal(size=(len(vectors), 80))
    places = {"trainval_loc": np.flatnonzero(labels < 6) + 1, "test_unseen_loc": np.flatnonzero(labels >= 6) + 1}
    scipy.io.savemat(folder / "att_splits.mat", {"att": vectors, **places})
    scipy.io.savemat(folder / "res101.mat", {"features": features.T if transposed else features, "labels": labels + 1})


def test_xlsa17_with_signed_vectors_no_names_or_turned_features(tmp_path):
    write_xlsa17(tmp_path, vectors := np.random.default_rng(0).normal(size=(4, 8)))
    model = symnet_fast.zsl.train(tmp_path, method="eszsl", out=tmp_path / "m")
    assert model.classes[-1] == "class_8" and np.array_equal(model.description.table.values, vectors.T)
    assert symnet_fast.zsl.evaluate(tmp_path / "m", tmp_path)["unseen_accuracy"] == 1
    write_xlsa17(tmp_path, vectors, transposed=True)
    with pytest.raises(SymNetError, match=r"a row for each image, \[80, 4\].*transpose"):
        dataset(tmp_path)


def test_cubs_class_matrix_and_awa2s_text_features(tmp_path):
    write_cub(tmp_path)
    labels = read_labels(tmp_path)
    classes, folder = (
        len(set(labels.table.columns["object"])),
        next(tmp_path.rglob("image_attribute_labels.txt")).parent,
    )
    values = np.arange(classes * len(labels.attributes)).reshape(classes, -1)
    np.savetxt(folder / "class_attribute_labels_continuous.txt", values)
    assert (
        np.array_equal(read_class_labels(LabelledData(tmp_path)).values, values)
        and read_labels(tmp_path).classes is None
    )

    files = {"classes": "1 cat\n2 dog", "predicates": "1 big\n2 furry", "predicate-matrix-binary": "0 1\n1 1"}
    files |= {"testclasses": "dog", "Features/R/AwA2-labels": "2\n1", "Features/R/AwA2-features": "0.5 1\n2 3"}
    (awa := tmp_path / "awa").joinpath("Features/R").mkdir(parents=True)
    for name, text in files.items():
        (awa / f"{name}.txt").write_text(text)
    data = labelled(LabelledData(awa), resolve_backbone(BackboneRequest()))[0]
    assert (data.features.tolist(), data.split.tolist()) == ([[0.5, 1], [2, 3]], ["test", "train"])
