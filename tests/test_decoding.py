import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from profiles import SPACES, profile_of

from symnet_fast import SymNetError
from symnet_fast.features import images

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def halves(top=RED, bottom=BLUE, mode="RGB", size=(64, 48)):
    image = Image.new(mode, size, bottom)
    image.paste(top, (0, 0, size[0], size[1] // 2))
    return image


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def decode(content, resize="stretch"):
    return images.decode(content, Path("photo"), 16, resize)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6  # a camera held upright
    return encoded(halves().transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)


def with_odd_exif():
    """Its resolution is 72 / 0, which Pillow reads and cannot write back."""
    tags = struct.pack("<HHHIHHHHII", 2, 0x0112, 3, 1, 6, 0, 0x011A, 5, 1, 38) + struct.pack("<III", 0, 72, 0)
    return encoded(halves().transpose(Image.Transpose.ROTATE_90), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)


def as_heic():
    pytest.importorskip("pillow_heif").from_pillow(halves()).save(file := io.BytesIO(), quality=95)
    return file.getvalue()


def with_a_clear_palette_entry():
    image = halves(0, 1, "P")
    image.putpalette([*RED, 0, 0, 0])
    return encoded(image, "GIF", transparency=1)


@pytest.mark.parametrize(
    ("content", "top", "bottom"),
    [
        (lambda: encoded(halves()), RED, BLUE),
        (lambda: encoded(halves(size=(2000, 1500)), "JPEG"), RED, BLUE),
        (rotated, RED, BLUE),
        (lambda: encoded(halves(), "WEBP"), RED, BLUE),
        (lambda: encoded(halves().convert("CMYK"), "JPEG"), RED, BLUE),
        (lambda: encoded(halves(40, 180, "L"), "JPEG"), (40,) * 3, (180,) * 3),
        (lambda: encoded(Image.fromarray(np.asarray(halves(40, 180, "L"), np.uint16) * 257)), (40,) * 3, (180,) * 3),
        (lambda: encoded(halves((*RED, 255), (0, 0, 0, 0), "RGBA")), RED, WHITE),
        (lambda: encoded(halves((40, 255), (0, 0), "LA")), (40,) * 3, WHITE),
        (with_a_clear_palette_entry, RED, WHITE),
        (with_odd_exif, RED, BLUE),
        (lambda: encoded(halves(), icc_profile=profile_of(SPACES["sRGB"]) + bytes(3 << 20)), RED, BLUE),
        (lambda: encoded(halves(), "AVIF", quality=95), RED, BLUE),
        (as_heic, RED, BLUE),
    ],
    ids=[
        "plain",
        "large",
        "exif",
        "webp",
        "cmyk",
        "grey",
        "16-bit",
        "alpha",
        "grey-alpha",
        "palette",
        "odd-exif",
        "profile",
        "avif",
        "heic",
    ],
)
def test_every_kind_of_image_comes_out_upright_in_rgb(content, top, bottom):
    pixels = decode(content())
    assert pixels.shape == (16, 16, 3) and pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels[[2, 2, 13, 13], [1, 14, 1, 14]], [top, top, bottom, bottom], atol=6)


def test_crop_keeps_the_middle_and_stretch_keeps_everything():
    image = Image.new("RGB", (300, 100), BLUE)
    image.paste(RED, (100, 0, 200, 100))
    assert (decode(encoded(image), "crop") == RED).all()
    assert decode(encoded(image))[8, [0, 8, 15]].tolist() == [list(BLUE), list(RED), list(BLUE)]


def png_that_claims(side):
    content, header = encoded(halves()), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "not an image"),
        (lambda: encoded(halves(), "EPS"), "not an image"),
        (lambda: encoded(halves(), "JPEG")[:-40], "damaged"),
        (lambda: encoded(halves(0.5, 2.0, "F"), "TIFF"), "floating point"),
        (lambda: png_that_claims(9000), "over the limit of 80 megapixels"),
        (lambda: png_that_claims(100_000), "over the limit of 80 megapixels"),
    ],
)
def test_a_bad_image_is_named(content, message):
    with pytest.raises(SymNetError, match=f"photo .*{message}"):
        decode(content())


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.jpg").open("wb") as file:
        file.truncate(images.MOST_IMAGE_BYTES + (1 << 20))
    with pytest.raises(SymNetError, match="201 MiB, and the limit"):
        images.read_bytes(tmp_path / "big.jpg")


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_and_boxes_follow_every_orientation(kind, orientation):
    stored, exif = (
        Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 40, 3), dtype=np.uint8)),
        Image.Exif(),
    )
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(stored, exif=exif))))
    content = encoded(stored, kind, exif=exif)
    assert np.array_equal(decode(content), decode(encoded(upright)))
    with images.opened(content, Path()) as photo:
        assert images.relative_box(photo, Path(), (0, 0, 10, 10))[2:] == (10 / upright.width, 10 / upright.height)


@pytest.mark.parametrize(("dtype", "most", "kind"), [(np.uint16, 4095, "PNG"), (np.int32, 255, "TIFF")])
def test_a_deep_image_that_comes_out_nearly_black_is_refused(dtype, most, kind):
    with pytest.raises(SymNetError, match="uses little of the range of 16 bits"):
        decode(encoded(Image.fromarray(np.full((8, 8), most, dtype)), kind))


def test_a_box_does_not_hide_that_a_colour_png_is_deep():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0)
    rows = 2 * (b"\0" + 6 * struct.pack(">H", 4095))
    content = b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")
    with pytest.raises(SymNetError, match="uses little of the range of 16 bits"):
        images.preview(content, Path("photo"), 8, (0, 0, 1, 1))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restart_marker_blocks", [0, 1])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(mode, progressive, restart_marker_blocks):
    noise = Image.frombytes(mode, (40, 24), np.random.default_rng(0).bytes(40 * 24 * len(mode)))
    whole = encoded(noise, "JPEG", progressive=progressive, restart_marker_blocks=restart_marker_blocks)
    for lacking in (1, 2):
        assert np.array_equal(decode(whole[:-lacking]), decode(whole))
    for length in range(whole.index(b"\xff\xda"), len(whole) - 2):
        with pytest.raises(SymNetError, match=r"photo is (a damaged|not an) image"):
            decode(whole[:length])


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 140), st.booleans())
def test_the_resizing_kernel_gives_pillows_very_bytes(width, height, side, is_harsh):
    kernels = pytest.importorskip("symnet_fast._C")
    pixels = np.random.default_rng(width).integers(256, size=(height, width, 4), dtype=np.uint8)
    pixels = pixels // 128 * 255 if is_harsh else pixels  # so that the filter overshoots
    wanted = Image.fromarray(pixels[:, :, :3]).resize((side, height)).resize((side, side))
    for isa, facts in kernels.build_info()["instruction_sets"].items():
        if facts["automatic"] and facts["supported"]:
            np.testing.assert_array_equal(kernels.stretch(pixels, side, isa=isa), wanted)


@pytest.mark.parametrize("size", [(224, 224), (33, 70), (2600, 1900)])  # Pillow keeps the last in several blocks
def test_decoding_gives_the_same_pixels_without_the_kernels(size, monkeypatch):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    got = decode(photo)
    monkeypatch.setattr(images, "_kernels", lambda: None)
    np.testing.assert_array_equal(got, decode(photo))
