"""Contact sheets: pictures in a grid, each with a caption."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from symnet_fast.errors import SymNetError, without_secrets
from symnet_fast.faults import FaultError
from symnet_fast.features import images
from symnet_fast.features.listing import Listing
from symnet_fast.features.reading import Photo, each_photo
from symnet_fast.file_kinds import SHEET_MARK, FileKind
from symnet_fast.files import StrPath, replacing
from symnet_fast.outputs import require_output

MOST_TILES = 500

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIDE, _GAP, _LINE, _COLUMNS = 176, 12, 18, 7  # pixels, but for the last

Tile = tuple[Image.Image | None, str]


def require_sheet(path: StrPath, inputs: Sequence[object]) -> None:
    path = require_output(path, FileKind.SHEET, inputs)
    if path.suffix.lower() not in _FORMATS:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(_FORMATS)}")


def thumbnails(listing: Listing | None, rows: Sequence[int | None]) -> list[Image.Image | None]:
    """Returns None for a picture that cannot be read."""
    wanted = sorted({row for row in rows if row is not None})
    found: dict[int | None, Image.Image | None] = {}
    if listing is not None:
        pictures = each_photo(_thumbnail_of, listing.only(wanted).in_parts(1))
        found = dict(zip(wanted, pictures, strict=True))
    return list(map(found.get, rows))


def _thumbnail_of(photo: Photo) -> Image.Image | None:
    boxes, path = photo.listing.boxes, photo.listing.path(photo.row)
    with suppress(FaultError):
        if isinstance(content := photo.content(), bytes):
            return images.preview(content, path, _SIDE, boxes[photo.row] if boxes else None)
    return None


def draw_sheet(path: Path, tiles: list[Tile], title: str = "") -> None:
    """A caption may have several lines."""
    lines = max(caption.count("\n") + 1 for _, caption in tiles)
    across, down, top = _SIDE + _GAP, _SIDE + lines * _LINE + _GAP, _GAP + _LINE * bool(title)
    columns, font = min(len(tiles), _COLUMNS), ImageFont.load_default(13)
    sheet = Image.new("RGB", (_GAP + columns * across, top + -(-len(tiles) // columns) * down), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP - 4), title, "black", font)
    for place, (picture, caption) in enumerate(tiles):
        left, upper = _GAP + place % columns * across, top + place // columns * down
        tile = "lightgrey" if picture is None else ImageOps.pad(picture, (_SIDE, _SIDE), color="whitesmoke")
        sheet.paste(tile, (left, upper, left + _SIDE, upper + _SIDE))
        for number, line in enumerate(without_secrets(caption).split("\n")):
            while draw.textlength(line, font) > _SIDE:  # a path's start and end say the most
                line = f"{line[:4]}...{line[8:]}"
            draw.text((left, upper + _SIDE + 3 + number * _LINE), line, "black", font)
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", SHEET_MARK)  # which lets a later sheet replace it
    with replacing(path) as partial:
        sheet.save(partial, format=_FORMATS[path.suffix.lower()], pnginfo=mark, comment=SHEET_MARK)
