"""Why a row or a photo cannot be used, and the account of those that a command skips."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from symnet_fast.errors import SymNetError, log, warn, without_secrets

_NAMED_ONE_BY_ONE, _COUNTED_REASONS = 10, 5


@dataclass(frozen=True)
class Fault:
    reason: str  # the same for every fault of its kind, so that they can be counted
    message: str  # with the particulars, and any remedy
    place: str = ""  # in the user's files, unless the message names a photo that no table lists

    def __str__(self) -> str:
        return without_secrets(f"{self.place}: {self.message}" if self.place else self.message)

    def at(self, place: str) -> "Fault":
        return replace(self, place=place)


class FaultError(SymNetError):
    """Raised where a fault is met. A caller that may skip the input catches it."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault

    def __reduce__(self) -> tuple[type[Self], tuple[Fault]]:
        return type(self), (self.fault,)


def empty_cell(heading: str) -> Fault:
    return Fault(f"the {heading} is empty", f"the {heading} is empty; fill it in or remove the row")


def require_skipping(on_error: str, fault: Fault, inputs: str) -> None:
    """Stops at a bad input, unless the user chose to skip such ones."""
    if on_error != "skip":
        raise SymNetError(f"{fault}. To go on without such {inputs}, use `on_error='skip'`")


class Skips:
    """It warns of the first few, and at the end of its block counts them all by reason. The log has every one."""

    def __init__(self, on_error: str, has_photos: bool = False) -> None:
        self._on_error = on_error
        self._reasons = Counter[str]()
        self._one, self._several = ("an image", "images") if has_photos else ("a row", "rows")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None and len(self) > _NAMED_ONE_BY_ONE:
            counts = [f"{count:,} with '{reason}'" for reason, count in self._reasons.most_common(_COUNTED_REASONS)]
            if len(self._reasons) > _COUNTED_REASONS:
                counts.append("and others")
            warn(f"skipped {len(self):,} {self._several} in all: {'; '.join(counts)}")

    def __len__(self) -> int:
        return self._reasons.total()

    def add(self, *faults: Fault) -> None:
        for fault in faults:
            require_skipping(self._on_error, fault, self._several)
            self._reasons[fault.reason] += 1
            report = warn if len(self) <= _NAMED_ONE_BY_ONE else log.debug
            report(f"skipped {self._one}: {fault}")
