"""Which of a table's columns to read, and under which headings to look for them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.formats.text import clean, folded
from symnet_fast.storage import is_on_s3, is_url, shown

# Where no heading is the name itself, the first of these serves. Spaces, underscores and hyphens do not count.
VAGUE_HEADINGS = ("img", "file", "path", "photo", "picture")
_USUAL_HEADINGS = {
    "image": ["imagepath", "imgpath", "filepath", "filename", "imagefile", "imagename", *VAGUE_HEADINGS, "imageid"],
    "attributes": ["tags", "tag"],
    "review_pick": ["reviewpick"],
}
_CORNERS, _SIZES = ("xmin", "ymin", "xmax", "ymax"), ("xmin", "ymin", "box width", "box height")
BOX_NUMBERS = (*_CORNERS, *_SIZES[2:])
# These count only whole.
_USUAL_BOXES = [
    *((_CORNERS, box) for box in ("xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")),
    *((_SIZES, f"{at} {size}") for at in ("x y", "xmin ymin", "x1 y1", "left top") for size in ("width height", "w h")),
    *((("other box",), box) for box in ("bbox", "xcenter", "centerx", "cx")),
]
_OPTIONS = {"attribute": "`attribute_column`", "object": "`object_column`", "image": "`images='{column}'`"}
_FIELD = re.compile(r"\{([^{}]+)\}")


class MissingColumns(SymNetError):
    """Lets a reader try another kind of table."""


@dataclass(frozen=True)
class Columns:
    """Their names are in lower case, and match a heading in any case."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    may_be_empty: Collection[str] = ()
    with_others: bool = False  # under their headings, as far as they hold single values
    renamed: Mapping[str, str] = field(default_factory=dict)  # the user's heading for a name, which is then required
    image_pattern: str | None = None  # as in photos/{id}.jpg. It makes the column image from others
    keeps_faults: bool = False  # a bad row stays, with its fault noted, and is no error yet
    has_options: bool = False  # whether the user can name other headings

    @property
    def needed(self) -> dict[str, str]:
        """Each required name's heading. A field of the pattern is named with its braces."""
        fields = {f"{{{heading}}}": heading for heading in _FIELD.findall(self.image_pattern or "")}
        required = {name: name for name in self.required if not (name == "image" and fields)}
        return required | dict(self.renamed) | fields

    @property
    def takes_photos_inside(self) -> bool:
        return "image" in (*self.required, *self.optional) and not self.image_pattern

    def places_in(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Of the names that it has. More than one place means a repeated heading."""
        exact = list(map(folded, header))
        taken = set(map(folded, self.renamed.values()))
        loose = ["" if heading in taken else re.sub(r"[ _-]", "", heading) for heading in exact]

        def places(heading: str, among: list[str]) -> list[int]:
            return [place for place, other in enumerate(among) if other == heading]

        found = {}
        for name, heading in ({name: name for name in self.optional} | self.needed).items():
            usual = () if name in self.renamed else _USUAL_HEADINGS.get(name, ())
            matches = [places(folded(heading), exact), *(places(other, loose) for other in usual)]
            if any(matches):
                found[name] = next(filter(None, matches))
        if "xmin" in self.optional and not found.keys() >= set(_CORNERS):
            bare = [re.sub(r"^b?box(?=.)", "", heading) for heading in loose]
            for names, headings in _USUAL_BOXES:
                if all(box := [places(heading, bare) for heading in headings.split()]):
                    return found | dict(zip(names, box, strict=True))
        return found

    def are_in(self, header: Sequence[str]) -> bool:
        return self.places_in(header).keys() >= self.needed.keys()

    def missing_from(self, path: Path, header: Sequence[str], found: Collection[str] | None = None) -> MissingColumns:
        found = self.places_in(header) if found is None else found
        lacking = {name: heading for name, heading in self.needed.items() if name not in found}
        options = [_OPTIONS[name] for name in lacking if self.has_options and name in _OPTIONS]
        headings = list(filter(None, map(clean, header)))
        return MissingColumns(
            f"{path} needs the columns {quoted(list(dict.fromkeys(lacking.values())))}"
            + (f", and has {quoted(headings, 30)}" if headings else " in a header")
            + (f". Name yours with {' and '.join(options)}" if options else "")
        )

    def images_of(self, cells: Mapping[str, Sequence[str]], rows: int) -> list[str]:
        """Returns the pattern for each row, or nothing where one of its fields is empty."""
        return _filled(self.image_pattern or "", cells, rows)

    def ids_without_secrets(self, cells: Mapping[str, Sequence[str]], rows: int) -> list[str] | None:
        """A photo's name is its id by default. So if the pattern is a URL with secrets, this returns other ids."""
        pattern = self.image_pattern or ""
        if shown(pattern) == pattern:
            return None
        address, _, query = pattern.partition("?")
        varying = "&".join(parameter for parameter in query.split("&") if _FIELD.search(parameter))
        return _filled(shown(address) + (f"?{varying}" if varying else ""), cells, rows)


def _filled(pattern: str, cells: Mapping[str, Sequence[str]], rows: int) -> list[str]:
    pieces, columns = list(filter(None, re.split(r"(\{[^{}]+\})", pattern))), []
    for place, piece in enumerate(pieces, start=1):
        column = cells.get(piece, [""] * rows) if _FIELD.fullmatch(piece) else [piece] * rows
        if _FIELD.fullmatch(piece) and is_url(pattern) and not is_on_s3(pattern):
            # A cell must not cut the URL short. Only a path at its very end may bring a query of its own.
            signs = "#" if place == len(pieces) else "#?"
            escapes = {ord(sign): quote(sign) for sign in signs}
            column = [cell.translate(escapes) for cell in column]
        columns.append(column)
    return ["".join(row) if all(row) else "" for row in zip(*columns, strict=True)]
