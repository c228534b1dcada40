"""What is tried, and what comes of it. Both cross between processes as JSON."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self


class Shape(NamedTuple):
    """The sizes of a model that its kernels see. An operator that sees only some leaves the others as they are here."""

    attributes: int = 7
    objects: int = 33
    width: int = 20
    hidden: int = 70

    def __str__(self) -> str:
        return f"A={self.attributes}, O={self.objects}, D={self.width}, H={self.hidden}"


@dataclass(frozen=True)
class Trial:
    backend: str
    device: str
    precision: str
    shape: Shape
    instruction_set: str | None = None  # of the "cpu" backend
    timed: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return replace(cls(**fields), shape=Shape(*fields["shape"]))


@dataclass(frozen=True)
class Verdict:
    failure: str | None = None
    conclusive: bool = True  # false if something other than the kernels stopped the trial, such as a lack of memory
    error: float | None = None  # relative, against float64
    images_per_second: float | None = None

    @property
    def passed(self) -> bool:
        return self.failure is None
