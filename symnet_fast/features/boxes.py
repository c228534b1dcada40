"""The columns of a table that give each row a region of its image."""

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.table import Table
from symnet_fast.formats.text import number_in, with_slashes

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")

Box = tuple[float, float, float, float]

WHOLE_IMAGE: Box = (0.0, 0.0, 1.0, 1.0)  # as shares of its sides


def boxes_in(table: Table) -> list[Box | None] | None:
    """None without all four columns. A row that leaves them empty means the whole image."""
    if lacking := [name for name in BOX_COLUMNS if name not in table.columns]:
        if len(lacking) < len(BOX_COLUMNS):
            warn(f"{table.path} has no boxes, because it lacks the columns {quoted(lacking)}; whole images are used")
        return None
    rows = zip(*(table.columns[name] for name in BOX_COLUMNS), strict=True)
    return [_box(cells, table.where(row)) if any(cells) else None for row, cells in enumerate(rows)]


def ids_in(table: Table) -> list[str] | None:
    """The table's own ids; or else, since one image may have several boxes, each path with its box."""
    if "id" in table.columns or "image" not in table.columns or (boxes := boxes_in(table)) is None:
        return table.columns.get("id")
    suffixes = ("" if box is None else "#" + ",".join(f"{side:g}" for side in box) for box in boxes)
    return [with_slashes(image) + suffix for image, suffix in zip(table.columns["image"], suffixes, strict=True)]


def _box(cells: tuple[str, ...], where: str) -> Box:
    left, top, right, bottom = (number_in(cell, f"{where}, box") for cell in cells)
    if right < left or bottom < top:
        raise SymNetError(f"{where}: the box ends before it starts; xmax and ymax are corners, not sizes")
    if right <= 1 and bottom <= 1 and any(side % 1 for side in (left, top, right, bottom)):
        raise SymNetError(f"{where}: the box is smaller than a pixel; give it in pixels, not in shares of the image")
    return left, top, right, bottom
