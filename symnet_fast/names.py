"""Attribute and object names: their words, and their places in a model's vocabulary."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise, starmap

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.formats.text import folded


def words_of(name: str) -> list[str]:
    """Splits names such as Faux.Leather and navy_blue."""
    return re.findall(r"[^\W_]+", name)


def indices_of(kind: str, names: Sequence[str], vocabulary: Sequence[str], advice: str) -> list[int]:
    """Ignores case: tables merge labels that differ only in it, so two may have settled on different spellings."""
    index = {folded(name): i for i, name in enumerate(vocabulary)}
    if unknown := sorted({name for name in names if folded(name) not in index}):
        raise SymNetError(f"the model knows no {kind} {quoted(unknown)}; {advice}")
    return [index[folded(name)] for name in names]


def in_group(group: str, value: str) -> str:
    """An attribute's name in a model of groups. Two groups may have a value in common, such as Other."""
    return f"{group}: {value}"


def values_of(attributes: Sequence[str], groups: Mapping[str, int]) -> list[str]:
    """Without their groups' names."""
    owners = [group for group, size in groups.items() for _ in range(size)]
    return [name.removeprefix(in_group(group, "")) for group, name in zip(owners, attributes, strict=True)]


def with_group(name: str, attributes: Sequence[str], groups: Mapping[str, int]) -> str:
    """A value's full name, if only one group has it. Any other name stays as it is."""
    full = {in_group(group, name).casefold() for group in groups}
    found = [attribute for attribute in attributes if attribute.casefold() in full]
    if len(found) > 1:
        raise SymNetError(f"several groups have {name!r}; write one of {quoted(found)}")
    return found[0] if found else name


def group_slices(groups: Mapping[str, int]) -> dict[str, slice]:
    """Each group's attributes."""
    return dict(zip(groups, starmap(slice, pairwise(accumulate(groups.values(), initial=0))), strict=True))
