"""Contact sheets: pictures in a grid, each with a caption."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.files import replacing

MOST_TILES = 500

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIDE, _GAP, _LINE, _COLUMNS = 144, 12, 22, 7  # pixels, but for the last

Tile = tuple[Image.Image | None, str]


def require_sheet_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(_FORMATS)}")


def thumbnail(path: Path | None) -> Image.Image | None:
    """The picture as a backbone sees it by default, or None if it cannot be read."""
    with suppress(SymNetError):
        if path is not None:
            return Image.fromarray(images.decode(images.read_bytes(path), path, _SIDE, "stretch"))
    return None


def draw_sheet(path: Path, tiles: list[Tile], title: str = "") -> None:
    across, down, top = _SIDE + _GAP, _SIDE + _LINE + _GAP, _GAP + _LINE * bool(title)
    columns, font = min(len(tiles), _COLUMNS), ImageFont.load_default(13)
    sheet = Image.new("RGB", (_GAP + columns * across, top + -(-len(tiles) // columns) * down), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP - 4), title, "black", font)
    for place, (picture, caption) in enumerate(tiles):
        left, upper = _GAP + place % columns * across, top + place // columns * down
        tile = Image.new("RGB", (_SIDE, _SIDE), "lightgrey") if picture is None else picture.resize((_SIDE, _SIDE))
        sheet.paste(tile, (left, upper))
        while draw.textlength(caption, font) > _SIDE:  # a path's start and end say the most
            caption = f"{caption[:4]}...{caption[8:]}"
        draw.text((left, upper + _SIDE + 4), caption, "black", font)
    with replacing(path) as partial:
        sheet.save(partial, format=_FORMATS[path.suffix.lower()])
