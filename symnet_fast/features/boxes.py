"""The columns of a table that give each row a region of its image."""

from collections.abc import Sequence

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.faults import Fault
from symnet_fast.formats.text import number_in, with_slashes
from symnet_fast.tables.table import Table

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")

Box = tuple[float, float, float, float]

WHOLE_IMAGE: Box = (0.0, 0.0, 1.0, 1.0)  # as shares of its sides


def boxes_in(table: Table) -> list[Box | None] | None:
    """None without all four columns. Empty cells mean the whole image, and a bad box is its row's fault."""
    has_sizes = "box width" in table.columns
    names = (*BOX_COLUMNS[:2], "box width", "box height") if has_sizes else BOX_COLUMNS
    if lacking := [name for name in names if name not in table.columns]:
        if "other box" in table.columns:
            cause = f"a box as one list or by its centre is not read; give it as the columns {quoted(BOX_COLUMNS)}"
            use_whole_images(table, table.columns["other box"], cause)
        elif present := [table.columns[name] for name in names if name not in lacking]:
            use_whole_images(table, list(zip(*present, strict=True)), f"a box also needs the columns {quoted(lacking)}")
        return None
    boxes: list[Box | None] = []
    for row, cells in enumerate(zip(*(table.columns[name] for name in names), strict=True)):
        try:
            boxes.append(_box(cells, has_sizes) if any(cells) else None)
        except SymNetError as error:
            table.blame(row, Fault("a bad box", str(error)))
            boxes.append(None)
    return boxes


def use_whole_images(table: Table, regions: Sequence[object], cause: str) -> None:
    """Refuses to, if an image has several `regions`: each would get the same features under another label."""
    first_region: dict[str, object] = {}
    for row, (image, region) in enumerate(zip(table.columns.get("image", ()), regions, strict=False)):
        if image and first_region.setdefault(image, region) != region:
            raise SymNetError(
                f"{table.where(row)}: {image} has several boxes, which cannot be told apart, because {cause}"
            )
    warn(f"{table.path}: whole images are used, because {cause}")


def paths_in(paths: Sequence[str], boxes: Sequence[Box | None] | None) -> list[str]:
    """One image may have several boxes, so each path has its box after it."""
    suffixes = ("#" + ",".join(f"{side:g}" for side in box) if box else "" for box in boxes or [None] * len(paths))
    return [with_slashes(path) + suffix for path, suffix in zip(paths, suffixes, strict=True)]


def _box(cells: Sequence[str], has_sizes: bool) -> Box:
    left, top, right, bottom = numbers = [number_in(cell, "in the box") for cell in cells]
    if max(numbers) <= 1 and any(number % 1 for number in numbers):
        raise SymNetError("the box is smaller than a pixel; give it in pixels, not in shares of the image")
    right, bottom = right + left * has_sizes, bottom + top * has_sizes
    if right < left or bottom < top:
        raise SymNetError("the box ends before it starts; xmax and ymax are corners, not sizes")
    return left, top, right, bottom
