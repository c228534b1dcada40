"""How a long job tells its caller how far it is."""

from collections.abc import Callable

# Called with the amount done and the total.
Progress = Callable[[int, int], None]


def silent(*_: object) -> None:
    pass
