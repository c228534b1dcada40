"""Text files with one JSON object on each line."""

from collections.abc import Iterator

from symnet_fast.errors import SymNetError
from symnet_fast.formats.text import text_lines
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.records import Record, Records, parsed_json


class JsonLines(Records):
    unit = "line"

    def records(self, columns: Columns, numbers_as_text: bool) -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(text_lines(self.path, self.encoding), start=1):
            if not line.strip():
                continue
            try:
                if not isinstance(record := parsed_json(line, numbers_as_text), dict):
                    raise ValueError("is none")
            except ValueError as error:
                raise SymNetError(
                    f"{self.path}, line {number}: expected one JSON object on each line, but this {error}"
                ) from None
            yield number, record
