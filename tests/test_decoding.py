import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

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
    ],
    ids=["plain", "large", "exif", "webp", "cmyk", "grey", "16-bit", "alpha", "grey-alpha", "palette"],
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
        file.truncate(images.MOST_BYTES + (1 << 20))
    with pytest.raises(SymNetError, match="201 MiB, and the limit"):
        images.read_bytes(tmp_path / "big.jpg")
