"""Accounts for the inputs that a command cannot use."""

import re
from collections import Counter
from typing import Self

from symnet_fast.errors import SymNetError, log, warn

_NAMED_ONE_BY_ONE = 10
# A fault starts with its place: a file's name, or a line or row.
_PLACE = re.compile(r"^.*(\.\w{2,7}|#\d+|(line|row|sample|record|image|box) \d+( \(counting from 0\))?:) ")


def require_skipping(on_error: str, fault: str, inputs: str) -> None:
    """Stops at a bad input, unless the user chose to skip such ones."""
    if on_error != "skip":
        raise SymNetError(f"{fault}. To go on without such {inputs}, use `on_error='skip'`")


class Skips:
    """It warns of the first few, and at the end of its block counts them all by reason. The log has every one."""

    def __init__(self, on_error: str, of_images: bool = False) -> None:
        self._on_error, self._reasons = on_error, Counter[str]()
        self._one, self._several = ("an image", "images") if of_images else ("a row", "rows")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None and len(self) > _NAMED_ONE_BY_ONE:
            reasons = "; ".join(f"{count:,} with '{reason}'" for reason, count in self._reasons.most_common(5))
            warn(f"skipped {len(self):,} {self._several} in all: {reasons}" + "; and others" * (len(self._reasons) > 5))

    def __len__(self) -> int:
        return self._reasons.total()

    def add(self, fault: str) -> None:
        require_skipping(self._on_error, fault, self._several)
        self._reasons[_PLACE.sub("", re.sub(r" '.*'| \((?!counting).*\)|;.*", "", fault))] += 1
        (warn if len(self) <= _NAMED_ONE_BY_ONE else log.debug)(f"skipped {self._one}: {fault}")
