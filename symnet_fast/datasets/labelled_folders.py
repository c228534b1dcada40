"""Reads photos' labels from the names of their folders, which may lie in a folder for each split."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.features.listing import in_folder
from symnet_fast.formats.folders import split_of_folder
from symnet_fast.formats.text import clean
from symnet_fast.names import words_of
from symnet_fast.options.configs import Vocabulary
from symnet_fast.sources.kinds import Folder
from symnet_fast.storage import is_folder
from symnet_fast.tables.table import Table

_Labels = dict[str, tuple[str, str]]  # each folder's attribute and object


def labelled_by_folders(opened: Folder, vocabulary: Vocabulary | None) -> Table:
    inner = "images/" if is_folder(opened.path / "images") else ""
    root = opened.path / inner
    images = in_folder(root, [name.removeprefix(inner) for name in opened.names if name.startswith(inner)]).names
    splits = list(map(split_of_folder, images))
    if vocabulary is not None:  # a train may be a class
        names = set(map(_words, [*vocabulary.attributes, *vocabulary.objects]))
        splits = [
            "" if _words(split) in names and name.count("/") == 1 else split
            for name, split in zip(images, splits, strict=True)
        ]
    elif any(splits) and not all(splits):
        _refuse_some_splits(root, images, splits)
    has_splits = any(splits) if vocabulary else all(splits)
    below = [
        name.partition("/")[2] if has_splits and split else name for name, split in zip(images, splits, strict=True)
    ]
    folders = [name.partition("/")[0] if "/" in name else "" for name in below]
    if vocabulary is not None:
        labels = _named(root, set(folders), vocabulary)
    else:
        _require_folders(root, below, has_splits)
        labels = _pairs_or_classes(root, sorted(set(folders)))
        if nested := sorted({name.rpartition("/")[0] for name in below if name.count("/") > 1}):
            log.info(f"note: only the outer folders of {root} are labels, not those in them: {quoted(nested, 3)}")
    columns = {
        "attribute": [labels[folder][0] for folder in folders],
        "object": [labels[folder][1] for folder in folders],
        "image": [inner + name for name in images],
    }
    if has_splits:
        columns["split"] = splits
    return Table(opened.path, list(range(1, len(images) + 1)), columns, unit="image")


def _refuse_some_splits(root: Path, images: list[str], splits: list[str]) -> None:
    """Or else train and test would be taken for classes. A lone train may be a class, among trucks and ships."""
    if len({split.casefold() for split in splits if split}) > 1 or any(
        name.count("/") > 1 for name, split in zip(images, splits, strict=True) if split
    ):
        others = sorted({name.partition("/")[0] for name, split in zip(images, splits, strict=True) if not split})
        raise SymNetError(f"{root} has folders for the splits, but also {quoted(others)}; move those into a split")


def _require_folders(root: Path, below: list[str], has_splits: bool) -> None:
    loose = [name for name in below if "/" not in name]
    if len(loose) == len(below):
        holds = "a folder of photos for each split" if has_splits else "photos"
        raise SymNetError(
            f"{root} has {holds}, but no labels; give a label table, make a folder for each class or each "
            "<attribute>_<object>, or list what to look for in `names`"
        )
    if loose:
        raise SymNetError(f"{root} has a folder for each label, but {quoted(loose)} lie in none; move them into one")


def _pairs_or_classes(root: Path, folders: list[str]) -> _Labels:
    parts = {folder: clean(folder).split("_" if "_" in folder else " ") for folder in folders}
    pairs = {folder: (words[0], words[1]) for folder, words in parts.items() if len(words) == 2 and all(words)}
    recombined = _count_recombined(pairs.values())
    if len(pairs) == len(folders):
        if not recombined:
            log.info(
                f"note: the folders of {root} are read as <attribute>_<object>, though few of their words recur; "
                "if each is one class, join its words with a hyphen"
            )
        return pairs
    odd = [folder for folder in folders if folder not in pairs]
    if 2 * recombined >= len(folders):
        raise SymNetError(
            f"{root} must hold only folders named <attribute>_<object>, with one underscore, "
            f"but it has {quoted(odd)}; rename them, or give a label table"
        )
    log.info(f"note: each of the {len(folders):,} folders of {root} is a class, so a photo has one label")
    return {folder: (clean(folder), "") for folder in folders}


def _count_recombined(pairs: Collection[tuple[str, str]]) -> int:
    """Counts the pairs that share a word with another. Classes such as golden_retriever seldom do so on both sides."""
    attributes = Counter(attribute for attribute, _ in pairs)
    objects = Counter(object_ for _, object_ in pairs)
    if max(attributes.values(), default=0) < 2 or max(objects.values(), default=0) < 2:
        return 0
    return sum(attributes[attribute] > 1 or objects[object_] > 1 for attribute, object_ in pairs)


def _named(root: Path, folders: set[str], vocabulary: Vocabulary) -> _Labels:
    """A folder gives its photos a pair, an attribute or an object if it has that name, and otherwise no label."""
    attributes, objects = (
        {(): ""} | {_words(name): name for name in names} for names in (vocabulary.attributes, vocabulary.objects)
    )

    def labels_of(words: tuple[str, ...]) -> tuple[str, str]:
        for cut in range(len(words), -1, -1):
            if words[:cut] in attributes and words[cut:] in objects:
                return attributes[words[:cut]], objects[words[cut:]]
        return "", ""

    labels = {folder: labels_of(_words(folder)) for folder in folders}
    if others := sorted(folder for folder, own in labels.items() if folder and not any(own)):
        message = f"the folders {quoted(others)} of {root} have none of the names, so their photos are unlabelled"
        if any(map(any, labels.values())):
            warn(message)
        else:
            log.info(f"note: {message}")
    return labels


def _words(name: str) -> tuple[str, ...]:
    return tuple(words_of(clean(name).casefold()))
