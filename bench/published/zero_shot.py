"""Turns the entries of `symnet zsl table` into a benchmark's rows."""

from collections.abc import Iterator
from typing import Any

from bench.record import Row, percent_of

Entry = dict[str, Any]


def by_method(entries: list[Entry]) -> Iterator[tuple[Row, Entry, Entry]]:
    """The start of each method's row, then its entries without complements and with them."""
    for plain, expanded in zip(entries[::2], entries[1::2], strict=True):
        row: Row = {"Method": f"`{plain['method']}`"}
        row |= {"Accuracy": percent_of([plain["unseen_accuracy"]])}
        yield row | {"With complements": percent_of([expanded["unseen_accuracy"]])}, plain, expanded
