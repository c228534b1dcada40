"""Builds one self-contained HTML page. All text passes through here, where it is escaped."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

from PIL import Image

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
        self._title, self._parts = escape(title), list[str]()

    def section(self, heading: str, text: str) -> None:
        self._parts.append(f"<h2>{escape(heading)}</h2>")
        self.paragraph(text)

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def figure(self, figure: Any, description: str) -> None:
        """A Matplotlib figure. It goes in as pixels, so no label in it can become markup."""
        figure.savefig(png := io.BytesIO(), format="png", dpi=130)
        self._parts.append(_image(png, description, round(100 * figure.get_figwidth())))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        rows = list(rows)
        kinds = [' class="number"' * isinstance(cell, int | float) for cell in (rows[0] if rows else header)]
        lines = [
            "<tr>"
            + "".join(f"<{tag}{kind}>{_cell(cell)}</{tag}>" for kind, cell in zip(kinds, row, strict=True))
            + "</tr>"
            for tag, row in (("th", header), *(("td", row) for row in rows))
        ]
        self._parts.append(f'<div class="table"><table>{"".join(lines)}</table></div>')

    def cards(self, cards: Iterable[tuple[Image.Image | None, Sequence[str]]]) -> None:
        """Each is a photo, if there is one, above lines of text. The first line names it."""
        self._parts.append('<div class="cards">')
        for photo, (name, *lines) in cards:
            if photo is not None:
                photo.save(png := io.BytesIO(), format="PNG")
            caption = "<br>".join([f"<b>{escape(name)}</b>", *map(escape, lines)])
            picture = "" if photo is None else _image(png, name, max(photo.size))
            self._parts.append(f"<figure>{picture}<figcaption>{caption}</figcaption></figure>")
        self._parts.append("</div>")

    @contextmanager
    def side_by_side(self) -> Iterator[None]:
        self._parts.append('<div class="beside">')
        yield
        self._parts.append("</div>")

    def html(self) -> str:
        return "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{self._title}</title><style>{_STYLE}</style></head><body><h1>{self._title}</h1>",
                *self._parts,
                "</body></html>\n",
            ]
        )


def _cell(cell: Cell) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}"
    return escape(cell or "")


def _image(png: io.BytesIO, description: str, width: int) -> str:
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{data}">'
