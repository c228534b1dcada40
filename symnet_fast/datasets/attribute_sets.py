"""The folders of the benchmarks whose images have several attributes: aPY, SUN, CUB, AwA and xlsa17."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.classes import class_table
from symnet_fast.datasets.dataset import SEPARATOR, Labels
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import in_folder
from symnet_fast.files import require_file
from symnet_fast.formats.folders import file_names, image_names
from symnet_fast.formats.matlab import read_variables, shape_of, texts_in
from symnet_fast.formats.text import number_in, text_lines, with_slashes
from symnet_fast.tables.table import Table

_SUN_TEST_SHARE = 4020 / 14340  # the paper's

_Reader = Callable[[Path, Path], Labels]  # takes the user's folder, and the one with the labels


def read_attribute_set(folder: Path) -> Labels | None:
    """None if the folder is none of these."""
    readers: dict[str, _Reader] = {
        "attributeLabels_continuous.mat": _sun,
        "image_class_labels.txt": _cub,
        "predicate-matrix-binary.txt": _awa,
        "att_splits.mat": _xlsa17,
    }
    return read_apy(folder) or _read_marked(folder, readers)


def read_apy(folder: Path) -> Labels | None:
    return _read_marked(folder, {"apascal_train.txt": _apy})


def _read_marked(folder: Path, readers: dict[str, _Reader]) -> Labels | None:
    """Each layout is known by one file, in the folder or one level down."""
    for marker, reader in readers.items():
        found = [folder / marker] if (folder / marker).exists() else sorted(folder.glob(f"*/{marker}"))
        if len(found) > 1:
            raise SymNetError(f"{folder} has the data sets {quoted([path.parent.name for path in found])}; give one")
        if found:
            return reader(folder, found[0].parent)
    return None


def _apy(root: Path, folder: Path) -> Labels:
    """The annotations give bare file names, and the two sets' archives unpack into folders of any name."""
    attributes, of_yahoo = _names(folder / "attribute_names.txt"), folder / "ayahoo_test.txt"
    paths = {name.rpartition("/")[2]: name for name in image_names(file_names(root))}
    train, test = (_apy_boxes(folder / f"apascal_{part}.txt", attributes) for part in ("train", "test"))
    yahoo = _apy_boxes(of_yahoo, attributes) if of_yahoo.exists() else []
    # aYahoo's images are a download of their own. A folder with no images at all is for use with features.
    has_pascal_images, has_yahoo_images = (any(image in paths for image, *_ in rows) for rows in (train, yahoo))
    if yahoo and (has_yahoo_images or not has_pascal_images):
        train, test = train + test, yahoo
    else:
        lacking = f"none of the images that {of_yahoo.name} names" if of_yahoo.exists() else f"no {of_yahoo.name}"
        warn(f"{root} has {lacking}, so aYahoo is left out, and aPascal's own test part is the test split")
    rows = [(paths.get(image, image), *labels) for image, *labels in train + test]
    names = ("image", "object", *BOX_COLUMNS, "attributes")
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    columns["split"] = ["train"] * len(train) + ["test"] * len(test)
    return Labels(_numbered(root, columns, "box"), attributes=attributes)


def _apy_boxes(path: Path, attributes: list[str]) -> list[list[str]]:
    """Each one's image, class, four sides and attributes."""
    boxes = []
    for where, words in _words(path):
        if len(words) != 6 + len(attributes) or not set(words[6:]) <= {"0", "1"}:
            raise SymNetError(f"{where}: expected an image, a class, a box and {len(attributes)} flags of 0 or 1")
        boxes.append([*words[:6], _joined(attributes, [flag == "1" for flag in words[6:]])])
    return boxes


def _sun(root: Path, folder: Path) -> Labels:
    images = [with_slashes(name) for name in texts_in(read_variables(folder / "images.mat", ("images",))["images"])]
    attributes = texts_in(read_variables(folder / "attributes.mat", ("attributes",))["attributes"])
    votes = read_variables(path := folder / "attributeLabels_continuous.mat", ("labels_cv",))["labels_cv"]
    if votes.shape != (len(images), len(attributes)):
        raise SymNetError(
            f"{path} has shape {list(votes.shape)}, for {len(images)} images and {len(attributes)} attributes"
        )
    is_test = np.random.default_rng(0).permutation(len(images)) < round(_SUN_TEST_SHARE * len(images))
    warn(f"SUN has no standard split, so a fixed {is_test.sum():,} of its {len(images):,} images are the test split")
    inner = "images/" if (root / "images").is_dir() else ""
    columns = {
        "image": [inner + name for name in images],
        "object": ["/".join(name.split("/")[1:-1]) for name in images],  # as in a/airport/outdoor/1.jpg
        "attributes": [_joined(attributes, row > 0.5) for row in votes],
        "split": ["test" if test else "train" for test in is_test],
    }
    return Labels(_numbered(root, columns, "image"), attributes=attributes)


def _cub(root: Path, folder: Path) -> Labels:
    # The archive leaves the attributes' names beside the folder, not in it.
    places = [parent / "attributes.txt" for parent in (folder, folder / "attributes", folder.resolve().parent)]
    attributes = _by_number(next(filter(Path.exists, places), places[0]))
    images, classes, labels, trained = (
        _by_number(folder / f"{name}.txt") for name in ("images", "classes", "image_class_labels", "train_test_split")
    )
    present: dict[str, list[str]] = {image: [] for image in images}
    for where, words in _words(folder / "attributes/image_attribute_labels.txt"):  # some lines have an extra column
        if len(words) < 3 or words[0] not in images or words[1] not in attributes or words[2] not in ("0", "1"):
            raise SymNetError(f"{where}: expected the numbers of an image and an attribute, then 0 or 1")
        if words[2] == "1":
            present[words[0]].append(attributes[words[1]])
    if unlabelled := [i for i in images if labels.get(i) not in classes or trained.get(i) not in ("0", "1")]:
        raise SymNetError(f"{folder}: the images numbered {quoted(unlabelled)} lack a known class or a split")
    columns = {
        "image": [(folder / "images" / name).relative_to(root).as_posix() for name in images.values()],
        "object": [classes[labels[image]] for image in images],
        "attributes": [SEPARATOR.join(names) for names in present.values()],
        "split": ["train" if trained[image] == "1" else "test" for image in images],
    }
    names, by_class = list(attributes.values()), folder / "attributes/class_attribute_labels_continuous.txt"
    described = class_table(by_class, list(classes.values()), names, _matrix(by_class)) if by_class.exists() else None
    return Labels(_numbered(root, columns, "image"), attributes=names, described=described)


def _awa(root: Path, folder: Path) -> Labels:
    classes, attributes = (_by_number(folder / name) for name in ("classes.txt", "predicates.txt"))
    binary, graded = _matrix(folder / "predicate-matrix-binary.txt"), folder / "predicate-matrix-continuous.txt"
    values = _matrix(graded) if graded.exists() else binary
    described = class_table(folder, list(classes.values()), list(attributes.values()), values, binary > 0)
    test_classes = _names(folder / "testclasses.txt")
    described.rows_of(test_classes)
    if (folder / "JPEGImages").is_dir() and not (folder / "labels.txt").exists():
        images = in_folder(folder / "JPEGImages").names
        paths = [(folder / "JPEGImages" / name).relative_to(root).as_posix() for name in images]
        columns = {"image": paths, "object": [name.split("/")[0] for name in images]}
        table, features = _numbered(root, columns, "image"), []
    else:
        published = [] if (folder / "labels.txt").exists() else sorted(folder.glob("Features/*/*-labels.txt"))[:1]
        numbers = _names(path := next(iter(published), folder / "labels.txt"))
        if unknown := sorted(set(numbers) - set(classes)):
            raise SymNetError(f"{path} has the labels {quoted(unknown)}, which classes.txt does not number")
        table = _numbered(path, {"object": [classes[number] for number in numbers]}, "row")
        features = sorted(path.parent.glob("*-features.txt" if published else "features.npy"))
    table.columns["split"] = ["test" if name in test_classes else "train" for name in table.columns["object"]]
    return Labels(table, cached_features=features, classes=described)


def _xlsa17(_: Path, folder: Path) -> Labels:
    needed = ("att", "trainval_loc", "test_unseen_loc")
    optional = ("allclasses_names", "original_att", "val_loc", "test_seen_loc")
    found = read_variables(path := folder / "att_splits.mat", needed, optional)
    values, names = found.get("original_att", found["att"]).T, found.get("allclasses_names")
    classes = [f"class_{i + 1}" for i in range(len(values))] if names is None else texts_in(names)
    described = class_table(path, classes, [f"attribute_{i + 1}" for i in range(values.shape[1])], values)
    labels = read_variables(features := folder / "res101.mat", ("labels",))["labels"].ravel().astype(np.int64)
    if not len(labels) or labels.min() < 1 or labels.max() > len(classes):
        raise SymNetError(f"the labels in {features} must be from 1 to {len(classes)}, the classes in {path}")

    if (shape := shape_of(features, "features"))[1:] != (len(labels),) and shape[:1] == (len(labels),):
        raise SymNetError(
            f"the features in {features} have a row for each image, {list(shape)}, where this layout has a column for "
            "each; transpose them"
        )

    def rows(name: str) -> NDArray[np.int64]:
        places = found.get(name, np.empty(0)).ravel().astype(np.int64) - 1
        if len(places) and not 0 <= places.min() <= places.max() < len(labels):
            raise SymNetError(f"{name} in {path} must be from 1 to {len(labels):,}, the images in {features}")
        return places

    split = np.full(len(labels), "", "U5")
    split[rows("trainval_loc")] = "train"
    split[np.intersect1d(rows("val_loc"), rows("trainval_loc"))] = "val"  # AWA1's includes seen test images
    split[np.concatenate([rows("test_seen_loc"), rows("test_unseen_loc")])] = "test"
    if unused := np.count_nonzero(split == ""):
        raise SymNetError(f"{path} gives no split to {unused:,} images of {features}; are they of one data set?")
    columns = {"object": [classes[label - 1] for label in labels], "split": split.tolist()}
    return Labels(_numbered(features, columns, "image"), cached_features=[features], classes=described)


def _numbered(path: Path, columns: dict[str, list[str]], unit: str) -> Table:
    if not columns["object"]:
        raise SymNetError(f"{path} lists no images")
    return Table(path, list(range(1, len(columns["object"]) + 1)), columns, unit)


def _joined(attributes: list[str], present: Sequence[bool]) -> str:
    return SEPARATOR.join(compress(attributes, present))


def _words(path: Path) -> Iterator[tuple[str, list[str]]]:
    name = str(require_file(path))
    return ((f"{name}, line {n}", words) for n, line in enumerate(text_lines(path), start=1) if (words := line.split()))


def _names(path: Path) -> list[str]:
    return [" ".join(words) for _, words in _words(path)]


def _by_number(path: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for where, (number, *words) in _words(path):
        if not words or not number.isdigit() or number in names:
            raise SymNetError(f"{where}: expected a new number, then a value")
        names[number] = " ".join(words)
    return names


def _matrix(path: Path) -> NDArray[np.float64]:
    rows: list[list[float]] = []
    for where, words in _words(path):
        if rows and len(words) != len(rows[0]):
            raise SymNetError(f"{where}: {len(words)} numbers, but earlier lines have {len(rows[0])}")
        rows.append([number_in(word, where) for word in words])
    return np.array(rows)
