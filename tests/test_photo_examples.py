"""Builds the two C++ examples that go from JPEG files to CSV, ships them, and compares their output with Python's."""

import csv
import os
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from profiles import CYAN_PRINTS_RED, LINEAR_GREY, SPACES, adobe_rgb_mark, in_space
from support import calibrated, cmake_build, random_grouped_model, random_model, read_records, run

import symnet_fast

EXAMPLES = Path(__file__).parents[1] / "examples" / "cpp"
LIBRARIES = os.environ.get("SYMNET_CPP_LIBRARIES")
SCORES = ("score", "attribute_score", "object_score")
pytestmark = [
    pytest.mark.skipif(not LIBRARIES, reason="SYMNET_CPP_LIBRARIES does not name the examples' libraries"),
    pytest.mark.filterwarnings("ignore:.*torch.jit"),
]


def with_stray_bytes(jpeg):
    """The decoder warns of these before it meets any other fault."""
    return jpeg.replace(b"\xff\xdb", b"stray\xff\xdb", 1)


def write_jpegs(folder):
    """Every orientation, scale of decoding and kind of JPEG."""
    random = np.random.default_rng(0)

    def picture(width, height):
        return Image.fromarray(random.integers(256, size=(5, 7, 3), dtype=np.uint8)).resize((width, height))

    folder.mkdir()
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian, exif[ExifTags.Base.Orientation] = "<>"[orientation % 2], orientation
        picture(45, 27).save(folder / f"turned-{orientation}.jpg", exif=exif)
    for width, height in [(1, 1), (16, 16), (33, 70), (131, 67), (1001, 751)]:
        picture(width, height).save(folder / f"{width}.jpg", progressive=width > 100)
    for width in (33, 131):
        (folder / f"no-end-{width}.jpg").write_bytes((folder / f"{width}.jpg").read_bytes()[:-2])
    picture(45, 27).save(folder / "turned-by-xmp.jpg", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    turned = (folder / "turned-6.jpg").read_bytes()
    (folder / "comment-first.jpg").write_bytes(turned[:2] + b"\xff\xfe\0\x07hello" + turned[2:])
    (folder / "stray-no-end.jpg").write_bytes(with_stray_bytes((folder / "no-end-33.jpg").read_bytes()))
    for factors in ("4x2", "3x1"):  # which Pillow cannot write
        picture(50, 35).save(plain := folder.with_name("plain.ppm"))
        cjpeg = Path(LIBRARIES, "bin", "cjpeg")
        assert run(cjpeg, "-sample", factors, "-outfile", folder / f"{factors}.jpg", plain).returncode == 0
    for mode in ("L", "CMYK"):
        picture(30, 40).convert(mode).save(folder / f'{mode}, "é".jpg')
    picture(40, 30).save(folder / "camera.jpg", exif=adobe_rgb_mark())
    for name, space in SPACES.items():
        photo = in_space(picture(40, 30), space)
        photo.save(folder / f"{name}.jpg", icc_profile=photo.info["icc_profile"] + bytes(70_000))  # in two segments
    for number, (mode, profile) in enumerate(
        [("L", LINEAR_GREY), ("L", photo.info["icc_profile"]), ("CMYK", CYAN_PRINTS_RED)]
    ):
        picture(30, 40).convert(mode).save(folder / f"profile-{number}.jpg", icc_profile=profile)


@pytest.fixture(scope="module", params=["torchscript", "onnx"])
def example(request, photos, tmp_path_factory):
    folder, format = tmp_path_factory.mktemp("example"), request.param
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", "-DCMAKE_BUILD_TYPE=None", "-DSYMNET_CUDA=OFF"
    program = cmake_build(EXAMPLES / format, folder / "build", *flags, libraries=LIBRARIES) / "tag_photos"
    if format == "onnx":
        assert run("cmake", "--install", program.parent, "--prefix", folder / "shipped").returncode == 0
        program = folder / "shipped" / "tag_photos"
        assert not any(word in run("ldd", program).stdout for word in ("libtorch", "libsymnet", LIBRARIES))
    model = calibrated(random_model(feature_dim=24))
    model.attributes[:] = "=1+1", 'navy, "deep"', "\t@A1", "\u00a0\u0085\u2003\u202f\u2060\uff1d1", "plain"
    options = {"backbone": photos.backbone, "target_precision": 0.5}
    symnet_fast.export(model, folder / "m", format=format, input="pixels", wide=format == "onnx", **options)
    write_jpegs(folder / "photos")

    def assert_same_tags(jpegs, tolerance):
        symnet_fast.score(model, jpegs, out=folder / "python.csv", wide=True, precision="fp32", **options)
        done, wanted = (
            run(program, folder / "m", jpegs),
            {row["id"]: row for row in read_records(folder / "python.csv")},
        )
        got = {Path(row.pop("id")).name: row for row in csv.DictReader(done.stdout.splitlines())}
        assert (done.returncode, done.stderr, list(got)) == (0, "", sorted(wanted))
        for name, row in got.items():
            scores = [float(row.pop(column)) for column in SCORES]
            assert scores == pytest.approx([float(wanted[name][column]) for column in SCORES], abs=tolerance), name
            assert row.items() <= wanted[name].items(), name

    return SimpleNamespace(format=format, program=program, folder=folder, assert_same_tags=assert_same_tags)


def test_every_kind_of_jpeg_gets_pythons_tag(example):
    example.assert_same_tags(example.folder / "photos", 1e-3)


def test_real_photos_get_pythons_tags(example, test_data):
    example.assert_same_tags(test_data / "fashion" / "photos", 1e-3)


def test_each_groups_line_has_its_own_acceptance(example, photos, tmp_path):
    model = random_grouped_model(feature_dim=24)
    model.novelty, model.group_thresholds[:] = None, torch.tensor([2, 2, 0, 0])[:, None]  # only the season is accepted
    options = {"backbone": photos.backbone, "target_precision": 0.5, "wide": example.format == "onnx"}
    with warnings.catch_warnings(action="ignore", category=symnet_fast.SymNetWarning):
        symnet_fast.export(model, tmp_path / "m", format=example.format, input="pixels", **options)
    rows = csv.DictReader(
        run(example.program, tmp_path / "m", example.folder / "photos" / "16.jpg").stdout.splitlines()
    )
    assert [(row["attribute"][:6], row["accepted"]) for row in rows] == [("colour", "false"), ("season", "true")]


def test_a_bad_file_is_named_and_the_others_are_tagged(example, tmp_path):
    whole = (example.folder / "photos" / "1001.jpg").read_bytes()
    contents = {"cut.jpg": whole[: len(whole) // 2], "empty.jpg": b"", "good.jpg": whole, "notes.txt": b"no picture"}
    contents |= {"no-last-scan.jpg": whole[: whole.rindex(b"\xff\xc4")], "no-last-bytes.jpg": whole[:-4]}
    contents["cut-baseline.jpg"] = (example.folder / "photos" / "33.jpg").read_bytes()[:-4]
    contents["stray-and-cut.jpg"] = with_stray_bytes(contents["cut.jpg"])
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    done = run(example.program, example.folder / "m", tmp_path, "absent.jpg")
    assert done.returncode == 1 and done.stdout.count("\n") == 2 and "good.jpg" in done.stdout
    assert all(f"{name}: " in done.stderr for name in {*contents, "absent.jpg"} - {"good.jpg"})
    assert run(example.program, tmp_path / "notes.txt", tmp_path).returncode == 2
