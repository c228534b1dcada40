"""Builds one self-contained HTML page. All text passes through here, where it is escaped."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from html import escape
from typing import Any

from PIL import Image

_DOCUMENT = """<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 1240px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dde6 }
img { max-width: 100% }
.table { max-height: 80em; margin: 1em 0; overflow: auto; width: fit-content; max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .9em; text-align: left; border-bottom: 1px solid #eceff4; overflow-wrap: anywhere }
th { position: sticky; top: 0; background: #f3f5f9 }
.number { text-align: right }
.beside, .cards { display: flex; flex-wrap: wrap; gap: 1em 2em; align-items: flex-start }
figure { width: 176px; margin: 0; font-size: 13px; overflow-wrap: anywhere }
figure img { height: 176px; object-fit: contain; background: #f3f5f9 }
"""

Cell = str | int | float | None


class Page:
    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def section(self, heading: str, text: str) -> None:
        self._parts.append(f"<h2>{escape(heading)}</h2>")
        self.paragraph(text)

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def figure(self, figure: Any, description: str) -> None:
        """Adds a Matplotlib figure. It goes in as pixels, so no label in it can become markup."""
        self._parts.append(_image(partial(figure.savefig, dpi=130), description, round(100 * figure.get_figwidth())))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        rows = list(rows)
        first_row = rows[0] if rows else header
        classes = [' class="number"' if isinstance(cell, int | float) else "" for cell in first_row]
        lines = [_row("th", header, classes), *(_row("td", row, classes) for row in rows)]
        self._parts.append(f'<div class="table"><table>{"".join(lines)}</table></div>')

    def cards(self, cards: Iterable[tuple[Image.Image | None, Sequence[str]]]) -> None:
        """Each is a photo, if there is one, above lines of text. The first line names it."""
        self._parts.append('<div class="cards">')
        for photo, (name, *lines) in cards:
            caption = "<br>".join([f"<b>{escape(name)}</b>", *map(escape, lines)])
            picture = "" if photo is None else _image(photo.save, name, max(photo.size))
            self._parts.append(f"<figure>{picture}<figcaption>{caption}</figcaption></figure>")
        self._parts.append("</div>")

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        self._parts.append('<div class="beside">')
        yield
        self._parts.append("</div>")

    def html(self) -> str:
        return _DOCUMENT.format(title=self._title, style=_STYLE, body="\n".join(self._parts))


def _row(tag: str, cells: Sequence[Cell], classes: list[str]) -> str:
    elements = (f"<{tag}{class_}>{_cell(cell)}</{tag}>" for class_, cell in zip(classes, cells, strict=True))
    return f"<tr>{''.join(elements)}</tr>"


def _cell(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}"
    return escape(cell or "")


def _image(save: Callable[..., None], description: str, width: int) -> str:
    png = io.BytesIO()
    save(png, format="png")
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{data}">'
