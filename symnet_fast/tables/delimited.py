"""Text tables: cells between commas or the like, or CelebA's words between spaces."""

import csv
from collections.abc import Callable
from functools import partial
from itertools import chain, islice

from symnet_fast.errors import SymNetError, warn
from symnet_fast.formats.text import clean, text_lines, unescaped
from symnet_fast.limits import MOST_LINE_CHARACTERS
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.grids import Grid, Misread, Rows

_DELIMITERS = ",;\t|"
_END = "\x03"  # added as a last row, which only an unclosed quote can swallow


class Delimited(Grid):
    unit = "line"

    def readings(self, columns: Columns) -> list[Callable[[], Rows]]:
        first = [line.split() for line in islice(text_lines(self.path, self.encoding), 3)]
        if len(first) == 3 and "".join(first[0]).isdecimal() and len(first[0]) == 1 < len(first[1]) <= len(first[2]):
            return [partial(self._counted_words, has_image_heading=len(first[1]) == len(first[2]))]
        return [partial(self._split_lines, delimiter) for delimiter in _DELIMITERS]

    def _split_lines(self, delimiter: str) -> Rows:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_CHARACTERS))
        lines = chain(text_lines(self.path, self.encoding), [_END])
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        last_line = 0
        try:
            for cells in reader:
                if cells == [_END]:
                    return
                if any(map(clean, cells)):
                    if cells[-1].endswith(_END):
                        break
                    last_line = reader.line_num
                    yield last_line, list(map(unescaped, cells))
        except csv.Error as error:
            raise SymNetError(
                f"{self.path}, line {reader.line_num}: {error}; look for an unclosed quote above"
            ) from error
        raise Misread(f"{self.path}: an unclosed quote in the row after line {last_line} swallows the rest of the file")

    def _counted_words(self, has_image_heading: bool) -> Rows:
        """The file has the number of rows, then the headings, and then each image's name and values."""
        numbered = enumerate(text_lines(self.path, self.encoding), start=1)
        lines = ((number, line.split()) for number, line in numbered if line.strip())
        _, (count,) = next(lines)
        number, header = next(lines)
        yield number, header if has_image_heading else ["image", *header]
        rows = 0
        for row in lines:
            rows += 1
            yield row
        if rows != int(count):
            warn(f"{self.path} has {rows:,} rows, although its first line says {count}")
