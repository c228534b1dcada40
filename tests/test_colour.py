"""A photo's colours are those that its profile says, whatever holds it."""

import hashlib
import io
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from profiles import CYAN_PRINTS_RED, LINEAR_GREY, SPACES, adobe_rgb_mark, in_space, profile_of
from support import random_model, read_records

import symnet_fast
from symnet_fast import SymNetWarning
from symnet_fast.features import images

RED = (200, 30, 30)
WIDE = [name for name in SPACES if name != "sRGB"]


def red_in(space):
    return in_space(Image.new("RGB", (32, 32), RED), SPACES[space])


def saved(image, kind="PNG", profile=None):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    image.save(file := io.BytesIO(), kind, icc_profile=profile or image.info.get("icc_profile"), quality=100)
    return file.getvalue()


def colour_of(content):
    return images.decode(content, Path("photo"), 8, "stretch")[4, 4].tolist()


@pytest.mark.parametrize("space", WIDE)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", None])
def test_one_colour_is_the_same_in_every_space_and_format(space, kind):
    photo = red_in(space)
    assert np.abs(np.subtract(photo.getpixel((0, 0)), RED)).max() > 10
    assert colour_of(photo if kind is None else saved(photo, kind)) == pytest.approx(
        RED, abs=2 if kind in (None, "PNG") else 7
    )


def test_palettes_transparency_greys_and_inks():
    photo = red_in("ProPhoto")
    profile = photo.info["icc_profile"]
    assert colour_of(saved(photo.quantize(2), profile=profile)) == pytest.approx(RED, abs=2)
    photo.save(tiff := io.BytesIO(), "TIFF", icc_profile=profile)
    assert colour_of(tiff.getvalue()) == pytest.approx(RED, abs=2)
    photo.putalpha(128)  # over white, after the conversion
    assert colour_of(saved(photo)) == pytest.approx((227, 142, 142), abs=2)
    for grey in (Image.new("L", (8, 8), 128), Image.fromarray(np.full((8, 8), 128 * 257, np.uint16))):
        assert colour_of(saved(grey, profile=LINEAR_GREY)) == pytest.approx([188] * 3, abs=1)
    assert colour_of(saved(Image.new("L", (8, 8), 128), "JPEG", profile)) == pytest.approx([146] * 3, abs=1)
    assert colour_of(saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", CYAN_PRINTS_RED)) == pytest.approx(
        RED, abs=2
    )


def test_a_space_that_is_declared_without_a_profile():
    def png(photo, space, gamma):
        numbers = PngImagePlugin.PngInfo()
        numbers.add(b"cHRM", (np.array([space.white, *space.primaries]) * 1e5).round().astype(">u4").tobytes())
        numbers.add(b"gAMA", round(1e5 / gamma).to_bytes(4))
        photo.save(file := io.BytesIO(), "PNG", pnginfo=numbers, icc_profile=None)
        return file.getvalue()

    red_in("Adobe RGB").save(jpeg := io.BytesIO(), "JPEG", exif=adobe_rgb_mark(), quality=100)
    assert colour_of(jpeg.getvalue()) == pytest.approx(RED, abs=3)
    assert colour_of(png(red_in("ProPhoto"), SPACES["ProPhoto"], 1.8)) == pytest.approx(RED, abs=2)
    assert colour_of(png(red_in("sRGB"), SPACES["sRGB"], 2.2)) == list(RED)


def test_pictures_in_a_table_keep_their_profiles(photos, tmp_path):
    table = {"image": [red_in("sRGB"), red_in("ProPhoto")]}
    symnet_fast.score(random_model(feature_dim=24), table, backbone=photos.backbone, top_k=1, out=tmp_path / "t.jsonl")
    usual, wide = (record["score"] for record in read_records(tmp_path / "t.jsonl"))
    assert wide == pytest.approx(usual, abs=2e-3)


def test_a_profile_of_srgb_changes_no_pixel():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))
    assert np.array_equal(images.decode(saved(noise, profile=profile_of(SPACES["sRGB"])), Path(), 8, "stretch"), noise)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (b"no profile at all", "is damaged"),
        (profile_of(SPACES["ProPhoto"])[:150], "is damaged"),
        (CYAN_PRINTS_RED, "is for CMYK"),
    ],
    ids=["text", "cut", "of other pixels"],
)
def test_a_profile_that_cannot_serve_is_named(profile, cause):
    with pytest.warns(SymNetWarning, match=f"photo is read without its colour profile.*{cause}"):
        assert colour_of(saved(Image.new("RGB", (8, 8), RED), profile=profile)) == list(RED)


def test_features_that_were_cached_without_the_conversion_are_not_reused(photos, tmp_path, feature_cache):
    def extract():
        symnet_fast.extract(folder, out=tmp_path / "f.npy", backbone=photos.backbone)
        return np.load(tmp_path / "f.npy")

    (folder := tmp_path / "photos").mkdir()
    contents = {"1-wide.png": saved(red_in("ProPhoto")), "2-usual.png": saved(red_in("sRGB"))}
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    wide, usual = extract()
    assert np.linalg.norm(wide - usual) < 0.02 * np.linalg.norm(usual)
    with sqlite3.connect(next(feature_cache.glob("*.sqlite"))) as database:  # as release 0.1.0 left it
        database.executescript("DELETE FROM features; DELETE FROM checks")
        entries = [(hashlib.sha256(content).digest(), np.ones(24, "<f4").tobytes()) for content in contents.values()]
        database.executemany("INSERT INTO features VALUES (?, ?)", entries)
    np.testing.assert_allclose(extract(), [wide, np.ones(24)], atol=1e-5)
