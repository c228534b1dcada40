"""Distilling, from a tiny teacher into a tiny student."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import read_records, relative_error, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones import text_tower
from symnet_fast.cli.distilling_report import distilling_report
from symnet_fast.distilling import schooling
from symnet_fast.distilling.comparison import objections_to
from symnet_fast.distilling.fast_steps import fast_forward, spare_slow_convolutions
from symnet_fast.distilling.lookalikes import Lookalikes, thumbnails_of
from symnet_fast.training.batches import Taught, TaughtBatches
from symnet_fast.workflows import distill_photos

COLOURS = {"red": (210, 40, 40), "green": (40, 190, 60), "blue": (40, 60, 210)}
SHAPES = ("wide", "tall")


def picture(colour, shape, random):
    """A bar of the colour, on a coarse grey pattern of its own."""
    ground = Image.fromarray(random.integers(60, 200, (6, 6), dtype=np.uint8)).resize((48, 48), Image.BICUBIC)
    pixels, start = np.array(ground.convert("RGB")), random.integers(12, 20)
    bar = (slice(start, start + 16), slice(None))
    pixels[bar if shape == "wide" else bar[::-1]] = COLOURS[colour]
    return Image.fromarray(pixels)


class Shop:
    """Blue tall bars are in no train row, but among the photos that have no labels."""

    def __init__(self, root):
        from tiny_backbones import save_backbone

        random, self.rows = np.random.default_rng(0), []
        self.root, self.photos, self.student = root, root / "stock", str(root / "student")
        (root / "labelled").mkdir()
        self.photos.mkdir()
        for number in range(96):
            colour, shape, split = list(COLOURS)[number % 3], SHAPES[number // 3 % 2], number // 24
            split = (
                "val" if (colour, shape) == ("blue", "tall") and split < 2 else ["train", "train", "val", "test"][split]
            )
            picture(colour, shape, random).save(root / "labelled" / f"{number}.png")
            self.rows.append((f"labelled/{number}.png", colour, shape, split))
            if number < 48:
                picture(colour, shape, random).save(self.photos / f"{number}.png")
        self.labels = write_table(root / "labels.csv", self.rows, ("image", "attribute", "object", "split"))
        save_backbone("timm", root / "student")
        self.teacher = root / "teacher.safetensors"
        self.train(self.labels, self.teacher)

    def train(self, labels, out, **options):
        settings = {"patience": 0, "batch_size": 8}
        return symnet_fast.train(
            labels, backbone=self.student, stages=True, out=out, epochs=15, settings=settings, **options
        )

    def distill(self, out, photos=None, teacher=None, **options):
        comparison = {}
        options = {"labels": self.labels, "student": self.student, "image_size": 32, "epochs": 2} | options
        model = symnet_fast.distill(
            teacher or self.teacher, photos or self.photos, out=out, on_comparison=comparison.update, **options
        )
        return model, comparison


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """Only the first test converts its student for the default engine."""
    monkeypatch.setattr("symnet_fast.distilling.comparison._MOST_TIMED_PHOTOS", 0)
    monkeypatch.setattr("symnet_fast.distilling.symnet_on_top._CHANGES", {"epochs": 8, "text_prior": False})
    monkeypatch.setenv("SYMNET_ENGINE", "torch")


@pytest.fixture
def lessons(monkeypatch):
    """The pixels of all that the student's backbone learns from."""
    learnt, add = [], distill_photos.Gathering._add_lessons
    monkeypatch.setattr(
        distill_photos.Gathering, "_add_lessons", lambda self, *given: learnt.extend(given[0]) or add(self, *given)
    )
    return learnt


def pixels_of(path):
    return np.asarray(Image.open(path).resize((32, 32), Image.BICUBIC)).tobytes()


def test_a_student_is_an_ordinary_model_that_has_learnt(shop, symnet, monkeypatch):
    monkeypatch.delenv("SYMNET_ENGINE")
    monkeypatch.setattr("symnet_fast.distilling.symnet_on_top._CHANGES", {"epochs": 30, "text_prior": False})
    student = shutil.copytree(shop.student, "network")
    options = ["--labels", shop.labels, "--student", student, "--image-size", 32, "--epochs", 30, "--out", "s"]
    status, printed, notes = symnet("distill", shop.teacher, shop.photos, *options, "--json")
    assert status == 0, notes
    comparison = json.loads(printed)
    assert sorted(path.name for path in Path().iterdir()) == ["network", "s"]
    shutil.rmtree(student)

    figures = symnet_fast.evaluate("s", shop.labels)
    assert figures["deployed"]["accuracy"] == comparison["student"]["accuracy"] > 0.7
    assert figures["trained_images"] == 0 and figures["unseen_images"] == 4
    assert comparison["teacher"]["accuracy"] == symnet_fast.evaluate(shop.teacher, shop.labels)["deployed"]["accuracy"]
    assert (comparison["split"], comparison["images"], comparison["against"]) == ("test", 24, "labels")
    model, teacher = symnet_fast.load("s"), symnet_fast.load(shop.teacher)
    assert torch.equal(model.seen_pairs, teacher.seen_pairs) and model.novelty is not None
    assert model.training_record["distilled"] == {
        "student": "network",
        "epochs": 30,
        "photos": 88,
        "labelled_photos": 40,
    }
    assert symnet("score", "s", shop.photos, "--out", "t.csv", "--wide", "--target-precision", 0.6)[0] == 0
    assert {row["accepted"] for row in read_records("t.csv")} >= {"true"}
    assert symnet("export", "s", "--out", "s.pt", "--input", "pixels")[0] == 0


def test_held_out_pictures_are_never_learnt_under_any_name(shop, lessons, tmp_path):
    stock = shutil.copytree(shop.photos, tmp_path / "stock")
    for number, (image, *_, split) in enumerate(shop.rows):
        shutil.copy(shop.root / image, stock / f"copy{number}.png")
        if split != "train":
            Image.open(shop.root / image).resize((72, 72), Image.LANCZOS).save(stock / f"big{number}.jpg", quality=90)
    first_test_row = next(row for row in shop.rows if row[3] == "test")
    rows = [(shop.root / image, *rest) for image, *rest in shop.rows]
    rows.append((stock / f"big{shop.rows.index(first_test_row)}.jpg", *first_test_row[1:3], "train"))
    labels = write_table(tmp_path / "labels.csv", rows, ("image", "attribute", "object", "split"))
    shop.distill(tmp_path / "s", stock, labels=labels)
    wanted = [shop.root / image for image, *_, split in shop.rows if split == "train"] + list(shop.photos.iterdir())
    assert sorted(pixels.tobytes() for pixels in lessons) == sorted(map(pixels_of, wanted))


def test_photos_that_all_look_alike_are_still_told_apart():
    random = np.random.default_rng(0)
    pixels = np.tile(np.asarray(picture("red", "wide", random)), (60, 1, 1, 1))
    for number, one in enumerate(pixels):
        one[number // 8 * 6 :][:3, number % 8 * 6 :][:, :3] += 32
    found = Lookalikes(thumbnails_of(pixels[:30])).among(thumbnails_of(pixels))
    assert found.tolist() == [True] * 30 + [False] * 30


def test_evaluating_on_photos_that_it_learnt_without_labels_is_warned_of(shop, tmp_path):
    model, _ = shop.distill(tmp_path / "s")
    rows = [(shop.photos / f"{number}.png", *shop.rows[number][1:3], "test") for number in range(12)]
    table = write_table(tmp_path / "t.csv", rows, ("image", "attribute", "object", "split"))
    with pytest.warns(SymNetWarning, match="has trained on 12 of these 12 rows"):
        symnet_fast.evaluate(model, table)


def test_with_no_labels_it_measures_agreement_and_promises_nothing(shop, lessons, symnet):
    options = ["--student", shop.student, "--image-size", 32, "--epochs", 2, "--out", "s"]
    status, printed, notes = symnet("distill", shop.teacher, shop.photos, *options)
    assert status == 0, notes
    assert "Agreement with the teacher" in printed and "promises no precision" in printed and "Accepted" not in printed
    assert len(lessons) == 48 - 10
    model = symnet_fast.load("s")
    assert not (model.seen_pairs & ~symnet_fast.load(shop.teacher).seen_pairs).any()
    assert (model.calibration.thresholds > 1).all()
    status, _, notes = symnet("score", "s", shop.photos, "--out", "t.csv", "--wide", "--target-precision", 0.5)
    assert status == 2 and "distilled with no labels" in notes
    assert symnet("score", "s", shop.photos, "--out", "t.csv", "--wide")[0] == 0


@pytest.mark.filterwarnings("ignore:.*rows have no shape")
@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("kind", ["groups", "attributes"])
def test_other_kinds_of_model(kind, has_labels, shop, tmp_path):
    if kind == "groups":
        rows = [
            (shop.root / image, c, s if number % 7 else "", split)
            for number, (image, c, s, split) in enumerate(shop.rows)
        ]
        header, columns = ("image", "colour", "shape", "split"), {"attribute_column": ["colour", "shape"]}
    else:
        rows = [(shop.root / image, f"{colour}|{shape}", split) for image, colour, shape, split in shop.rows]
        header, columns = ("image", "attributes", "split"), {}
    labels = write_table(tmp_path / "labels.csv", rows, header)
    teacher = shop.train(labels, tmp_path / "t", **columns)
    model, comparison = shop.distill(tmp_path / "s", teacher=teacher, labels=labels if has_labels else None, epochs=15)
    assert (model.kind, model.attributes, model.groups) == (kind, teacher.attributes, teacher.groups)
    assert symnet_fast.evaluate(tmp_path / "s", labels)["mauc"] > 0.75
    assert has_labels or comparison["teacher"]["accuracy"] == 1


def test_labels_with_no_val_rows_lend_some_and_get_them_back(shop, lessons, tmp_path):
    rows = [(shop.root / image, colour, shape, "train") for image, colour, shape, _ in shop.rows]
    labels = write_table(tmp_path / "labels.csv", rows, ("image", "attribute", "object", "split"))
    with pytest.warns(SymNetWarning, match="has no val rows"):
        model, comparison = shop.distill(tmp_path / "s", labels=labels, teacher=shop.train(labels, tmp_path / "t"))
    assert "cannot show whether the student is accurate enough" in distilling_report(comparison)
    assert comparison["split"] == "val" and len(lessons) < 96 + 48 - comparison["images"]
    assert model.seen_pairs.all() and comparison["teacher"]["trained_images"] == comparison["images"]


@pytest.mark.filterwarnings("ignore:.*has no val rows")
def test_a_train_row_that_shows_a_test_photo_is_not_lent_and_then_learnt(shop, tmp_path):
    tested = [(shop.root / image, *rest) for image, *rest in shop.rows if rest[-1] == "test"]
    trained = [(shop.root / image, *rest) for image, *rest in shop.rows if rest[-1] == "train"]
    copies = [(shutil.copy(image, tmp_path), colour, shape, "train") for image, colour, shape, _ in tested]
    labels = write_table(tmp_path / "l.csv", trained + copies + tested, ("image", "attribute", "object", "split"))
    model, comparison = shop.distill(tmp_path / "s", labels=labels)
    assert comparison["student"]["trained_images"] == 0 and not model.seen_pairs.all()


def test_a_val_pair_that_the_teacher_trained_on_is_not_taught(shop, lessons, tmp_path):
    """Blue tall bars stand for new pairs, and this teacher knows them better than it would a new one."""
    teacher = shop.train(shop.labels, tmp_path / "t", refit=True)
    shop.distill(tmp_path / "s", teacher=teacher)
    learnt = {pixels.tobytes() for pixels in lessons}
    is_learnt = [pixels_of(shop.photos / f"{number}.png") in learnt for number in range(48)]
    is_blue_and_tall = [row[1:3] == ("blue", "tall") for row in shop.rows[:48]]
    assert np.mean(np.equal(is_learnt, is_blue_and_tall)) < 0.1


def test_a_transformer_can_learn(shop, tmp_path):
    timm = pytest.importorskip("timm")
    timm.models._hub.save_for_hf(
        timm.create_model("test_vit", num_classes=0), tmp_path / "vit", safe_serialization=True
    )
    model, _ = shop.distill(tmp_path / "s", student=str(tmp_path / "vit"), epochs=1)
    assert (model.backbone.own_architecture, model.backbone.image_size) == ("test_vit", 32)


def test_a_resumed_run_ends_as_an_unbroken_one(shop, tmp_path, monkeypatch):
    def stop(done, total):
        if (done, total) == (3, 6):
            raise KeyboardInterrupt

    shop.distill(tmp_path / "whole", epochs=3)
    monkeypatch.setattr(schooling, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        shop.distill(tmp_path / "s", epochs=3, progress=stop)
    with pytest.raises(SymNetError, match="holds an unfinished run"):
        shop.distill(tmp_path / "s", epochs=3)
    with pytest.raises(SymNetError, match="belongs to a run with another 'set of photos'"):
        shop.distill(tmp_path / "s", shop.root / "labelled", epochs=3, resume=True)
    steps = []
    shop.distill(tmp_path / "s", epochs=3, resume=True, progress=lambda *step: steps.append(step))
    assert [done for done, total in steps if total == 6] == [3, 4, 5, 6]
    assert (tmp_path / "s").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not list(tmp_path.glob("*checkpoint*"))


def test_bad_photos_stop_it_or_are_skipped(shop, lessons, tmp_path):
    stock = shutil.copytree(shop.photos, tmp_path / "stock")
    (stock / "7.png").write_text("no image")
    with pytest.raises(SymNetError, match=r"7\.png is not an image.*on_error='skip'"):
        shop.distill(tmp_path / "s", stock)
    lessons.clear()
    with pytest.warns(SymNetWarning, match=r"skipped an image: .*7\.png"):
        shop.distill(tmp_path / "s", stock, on_error="skip")
    assert len(lessons) == 40 + 47


def test_photos_inside_a_table_serve_as_files_do(shop, lessons, tmp_path):
    import pyarrow.parquet

    paths = sorted(shop.photos.iterdir())
    pyarrow.parquet.write_table(pyarrow.table({"image": [path.read_bytes() for path in paths]}), tmp_path / "p.parquet")
    columns = dict(zip(("image", "attribute", "object", "split"), zip(*shop.rows, strict=True), strict=True))
    columns["image"] = [(shop.root / image).read_bytes() for image in columns["image"]]
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "l.parquet")
    shop.distill(tmp_path / "s", tmp_path / "p.parquet", labels=tmp_path / "l.parquet")
    wanted = [shop.root / image for image, *_, split in shop.rows if split == "train"] + paths
    assert [pixels.tobytes() for pixels in lessons] == list(map(pixels_of, wanted))


def test_mistakes_are_named_before_the_teacher_reads_a_photo(shop, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("symnet_fast.backbones.extractor.choose_engine", lambda *_: pytest.fail("it began"))
    np.save(tmp_path / "f.npy", np.ones((3, 24), np.float32))
    tags = write_table(tmp_path / "t.csv", [(shop.photos / "0.png", "a|b", "train")], ("image", "tags", "split"))
    for options, message in [
        ({"photos": tmp_path / "f.npy"}, "holds features, and a student learns from photos"),
        ({"student": photos.backbone, "image_size": 16}, "must be one of timm's networks"),
        ({"labels": tags}, "another kind of labels"),
        ({"labels": None, "object_column": "shape"}, "need `labels`"),
        ({"labels": None, "photos": shop.photos / "0.png"}, "needs at least 20 photos"),
        ({"epochs": 0}, "`epochs` must be at least 1"),
    ]:
        with pytest.raises(SymNetError, match=message):
            shop.distill(tmp_path / "s", **options)
    with pytest.raises(SymNetError, match="is also an input"):
        shop.distill(shop.teacher)


@pytest.mark.parametrize("groups", [None, {}, {"a": 2, "b": 2}])
def test_drawn_labels_follow_the_teachers_probabilities(groups):
    attributes = np.float32([[0.1, 0.2, 0.3, 0.4] if groups is None else [0.3, 0.7, 0.9, 0.1]] * 4)
    taught = Taught(np.zeros((4, 2), np.float32), attributes, np.float32([[0.25, 0.75]] * 4))
    like = symnet_fast.SymNet("abcd", "xy", 2, multi_attribute=groups is not None, groups=groups)
    torch.manual_seed(0)
    batch = TaughtBatches(taught, like, 2, torch.device("cpu")).of(torch.zeros(20_000, dtype=torch.int64))
    present = torch.nn.functional.one_hot(batch.attribute) if groups is None else batch.attribute
    assert present.float().mean(dim=0).tolist() == pytest.approx(attributes[0], abs=0.015)
    assert float(batch.object.float().mean()) == pytest.approx(0.75, abs=0.015)
    assert not groups or (present.view(-1, 2, 2).sum(dim=2) == 1).all()
    assert groups is not None or (batch.negative != batch.attribute).all()


def test_the_fast_step_gives_the_plain_steps_gradients(monkeypatch):
    timm = pytest.importorskip("timm")
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    torch.manual_seed(0)
    plain = timm.create_model("mobilenetv3_small_050", num_classes=0).eval().double()
    fast, images = copy.deepcopy(plain).float().to(memory_format=torch.channels_last), torch.rand(2, 3, 64, 64)
    spare_slow_convolutions(fast)
    plain(images.double()).sum().backward()
    with fast_forward(images.device):
        features = fast(images)
    features.sum().backward()
    for got, wanted in zip(fast.parameters(), plain.parameters(), strict=True):
        if wanted.shape[1:] == (1, 5, 5):
            assert got.grad is None
        else:
            assert relative_error(got.grad, wanted.grad, floor=1e-12) < 1e-3


def test_a_student_that_is_slow_or_much_worse_is_not_worth_taking():
    teacher = {"photos_a_second": 10, "accuracy": 0.8, "trained_images": 0}
    assert objections_to({"photos_a_second": 500, "accuracy": 0.7}, teacher, True) == []
    assert objections_to({"photos_a_second": 15, "accuracy": 0.4}, teacher, True) == [
        "it runs at only 1.5 times the teacher's speed",
        "it keeps only 50% of the teacher's accuracy",
    ]
    assert objections_to({"photos_a_second": 500, "accuracy": 0.4}, teacher | {"trained_images": 9}, True) == []
    assert objections_to({"photos_a_second": 500, "accuracy": 0.4}, teacher, False) == [
        "it agrees with the teacher only to 40%"
    ]


def test_another_image_size_is_recorded_and_kept(shop, tmp_path):
    model = symnet_fast.train(shop.labels, backbone=shop.student, image_size=32, out=tmp_path / "m", epochs=1)
    symnet_fast.extract(shop.labels, backbone=shop.student, image_size=32, out=tmp_path / "f.npy", cache=False)
    symnet_fast.extract(shop.labels, like=model, out=tmp_path / "g.npy", cache=False)
    assert model.backbone.image_size == 32 and np.array_equal(np.load(tmp_path / "f.npy"), np.load(tmp_path / "g.npy"))
    with pytest.raises(SymNetError, match="which `image_size` cannot change"):
        symnet_fast.extract(shop.labels, like=model, image_size=48, out=tmp_path / "g.npy")
    from tiny_backbones import save_backbone

    save_backbone("classifier", tmp_path / "vit")
    with pytest.raises(SymNetError, match="cannot take images of 48 pixels"):
        symnet_fast.extract(shop.labels, backbone=str(tmp_path / "vit"), image_size=48, out=tmp_path / "g.npy")


@pytest.mark.cuda_device
@pytest.mark.job
def test_it_runs_on_a_gpu(shop, tmp_path):
    model, comparison = shop.distill(tmp_path / "s", device="cuda", epochs=1)
    assert comparison["student"]["engine_precision"] == "fp16"
    assert all(tensor.is_cpu for tensor in model.stored_tensors().values())
    on_cpu = symnet_fast.evaluate(tmp_path / "s", shop.labels)["deployed"]["accuracy"]
    assert on_cpu == pytest.approx(comparison["student"]["accuracy"], abs=0.1)


def test_a_teacher_from_names_teaches_with_its_own_partly_labelled_table(photos, tmp_path, monkeypatch):
    from tiny_backbones import save_backbone

    save_backbone("clip", tmp_path / "tower")
    save_backbone("timm", student_folder := str(tmp_path / "student"))
    monkeypatch.setattr(text_tower, "caption_vectors", lambda _, pairs, __: torch.randn(len(pairs), 24))
    labels = [row[2:4] if number < 36 else ("", "") for number, row in enumerate(photos.rows)]
    rows = [(photos.folder / f"{row[0]}.png", *own) for row, own in zip(photos.rows, labels, strict=True)]
    table = write_table(tmp_path / "t.csv", rows, ("image", "attribute", "object"))
    names = {"attribute": [*"rgb"], "object": ["half", "full", ""]}
    teacher = symnet_fast.train(table, names=names, backbone=str(tmp_path / "tower"), epochs=1, out=tmp_path / "t")
    with pytest.warns(SymNetWarning, match="held out"):
        student = symnet_fast.distill(
            teacher, table, labels=table, student=student_folder, image_size=32, epochs=1, out=tmp_path / "s"
        )
    assert student.training_record["distilled"]["photos"] > student.training_record["distilled"]["labelled_photos"] > 0
    assert not student.unseen_bias.any() and not student.pair_prior.any()
