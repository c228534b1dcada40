"""The columns and the pattern of photos that a model remembers from its training table, and their use on another."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from symnet_fast import storage
from symnet_fast.errors import SymNetError, log, quoted
from symnet_fast.features.listing import located, root_of
from symnet_fast.files import folder_of, is_path, name_of
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.text import folded, with_slashes
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import LabelColumns, LabelledData, Reading
from symnet_fast.options.shared import FeaturesOrPath, TableOrPath
from symnet_fast.sources.kinds import holds_features, label_needs, open_folder
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.opening import OpenTable, is_table, open_table

_LABEL_OPTIONS = ("attribute_column", "object_column", "separator")
_READ_ROWS, _SAMPLED_ROWS, _MOST_FOLDERS = 1 << 15, 128, 100


def columns_to_remember(data: LabelledData) -> dict[str, Any]:
    images = data.reading.images
    if images and storage.is_url(images):  # it may hold a secret, and a model must not send its users' ids anywhere
        images = None
    elif images and Path(images).is_absolute():
        images = _without_this_machine(images, root_of(data.name).absolute())
    columns = {"id_column": data.reading.id_column, "images": images, **vars(data.columns)}
    columns["attribute_column"] = data.columns.attribute_columns
    return {option: value for option, value in columns.items() if value}


def with_columns_of(model: SymNet, data: LabelledData) -> LabelledData:
    """Unless the options name them, the columns of the model's training table serve where this table has them."""
    folder = folder_of(data.source)
    if not model.columns or (folder and open_folder(folder, label_needs(data.reading)).label_table is None):
        return data
    remembered = LabelColumns(**{name: model.columns[name] for name in _LABEL_OPTIONS if name in model.columns})
    if remembered.are_named and not data.classes and not data.columns.are_named:
        wanted = [folded(name) for name in (*remembered.attribute_columns, remembered.object_column) if name]
        if model.groups or not wanted or open_table(data.source, data.reading.encoding).has_columns(Columns(wanted)):
            data = replace(data, columns=remembered)
    return replace(data, reading=with_images_of(model.columns, data.source, data.reading))


def with_images_of(remembered: Mapping[str, Any], table: TableOrPath, options: Reading) -> Reading:
    """Likewise for the ids, and for the images if the table has no column of them."""
    id_column, pattern = remembered.get("id_column"), remembered.get("images")
    opened = open_table(table, options.encoding)
    if id_column and not options.id_column and opened.has_columns(Columns([folded(id_column)])):
        options = replace(options, id_column=id_column)
    if not pattern or storage.is_url(pattern) or options.images or opened.has_columns(Columns(["image"])):
        return options
    if holds_features(opened, label_needs(options)) or not opened.has_columns(Columns([], image_pattern=pattern)):
        return options
    if storage.is_on_s3(opened.path):
        log.info(f"note: the photos are found from the table's folder by the model's pattern {pattern!r}")
        return replace(options, images=pattern)
    if opened.is_in_split_folders:  # the pattern starts from each one, so one shows the way for all
        opened = open_table(opened.containers[0].path, options.encoding)
    options = replace(options, images=_for_own_photos(pattern, opened) or pattern)
    folder, file_pattern = _split(str(located(options, table).images))
    folder = os.path.abspath(root_of(name_of(table)) / folder)  # noqa: PTH100  (it also resolves ..)
    log.info(f"note: the photos are {file_pattern!r} in {folder}, by the model's pattern {pattern!r}")
    return options


def _for_own_photos(pattern: str, table: OpenTable) -> str | None:
    """Returns a pattern for the photos in or just below the table's folder, if there are any.

    They come before those that the pattern finds elsewhere, which are probably the ones that the model trained on.
    """
    root, (folder, file_pattern) = root_of(table.path), _split(pattern)
    rows = next(table.pieces(Columns([], image_pattern=file_pattern, keeps_faults=True), _READ_ROWS))
    names = [with_slashes(name) for name in rows.columns["image"] if name]
    names = names[:: len(names) // _SAMPLED_ROWS + 1]  # from all over, because whole runs of rows may have no photo

    def has_photos(start: Path, suffix: str | None = None) -> bool:
        files = names if suffix is None else (os.path.splitext(name)[0] + suffix for name in names)  # noqa: PTH122
        return any(os.path.isfile(root / start / name) for name in files)  # noqa: PTH113  (a name may be too long)

    if start := next(filter(has_photos, _ends_of(folder)), None):
        return pattern if start == Path(folder) else (start / file_pattern).as_posix()
    below = list(islice(_folders_below(root), _MOST_FOLDERS))
    found = [(start / file_pattern).as_posix() for start in below if has_photos(start)]
    if found and not Path(folder).is_absolute() and has_photos(Path(folder)):  # as ../photos may, from this very table
        found.insert(0, pattern)
    if len(found) == 1:
        return found[0]
    stem = os.path.splitext(file_pattern)[0]  # noqa: PTH122  (a pattern is no path)
    starts = dict.fromkeys([*_ends_of(folder), *below])
    found = found or [(at / (stem + suffix)).as_posix() for at in starts for suffix in IMAGES if has_photos(at, suffix)]
    if found:
        raise SymNetError(
            f"the model finds photos by {pattern!r}, but those beside {table.path} fit {quoted(found)}; "
            "say which are meant with `images`"
        )
    return None


def _split(pattern: str) -> tuple[str, str]:
    """Returns the folder that is the same for every row, and the rest."""
    pattern = with_slashes(pattern)
    end = pattern.rfind("/", 0, pattern.index("{")) + 1
    return pattern[:end], pattern[end:]


def _ends_of(folder: str) -> Iterator[Path]:
    """Yields a/b, b and . for /a/b or ../a/b."""
    parts = [part for part in Path(folder).parts if part not in ("/", "..")]
    return (Path(*parts[start:]) for start in range(len(parts) + 1))


def _folders_below(root: Path) -> Iterator[Path]:
    """Yields those one level down, and then those two levels down, relative to the root."""
    for depth in ("[!.]*/", "[!.]*/[!.]*/"):
        yield from sorted(folder.relative_to(root) for folder in islice(root.glob(depth), _MOST_FOLDERS))


def _without_this_machine(pattern: str, table_folder: Path) -> str:
    """A model is passed on, so it must not spell out where its photos lay."""
    folder, file_pattern = _split(pattern)
    shares_a_folder = os.path.commonpath([folder, table_folder]) != table_folder.anchor
    kept = os.path.relpath(folder, table_folder) if shares_a_folder else Path(folder).name
    return Path(kept, file_pattern).as_posix()


def with_remembered_images(remembered: Mapping[str, Any], given: FeaturesOrPath, reading: Reading) -> Reading:
    """Applies `with_images_of` to an input that is one table's file, unless that may hold features."""
    is_table_file = is_path(given) and is_table(str(given)) and storage.is_file(Path(given))
    if not is_table_file or has_suffix(str(given), ".parquet"):
        return reading
    return with_images_of(remembered, given, reading)
