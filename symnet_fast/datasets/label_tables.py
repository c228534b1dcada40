"""Finds which form of labels a table has: pairs, one label, groups, tags, flags, or classes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets import tags
from symnet_fast.datasets.dataset import LABEL_HEADINGS, PICKED, SEPARATOR, SUGGESTED, Labels
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.faults import empty_cell
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import KEY_COLUMNS, located, with_image_options
from symnet_fast.file_kinds import tag_columns
from symnet_fast.formats.text import folded
from symnet_fast.options.configs import LabelledData, Vocabulary
from symnet_fast.tables.columns import Columns, MissingColumns
from symnet_fast.tables.filling import FILLED, heading_of_marks
from symnet_fast.tables.opening import OpenTable
from symnet_fast.tables.table import Table

# A column that says whether its row's tag applies, as in Open Images and CUB.
_PRESENCE = re.compile(r"confidence|(is[ _]?)?present|value", re.IGNORECASE)
_TELLING_MATCHES = 5


def read_label_table(opened: OpenTable, data: LabelledData, with_keys: bool, by_class: bool) -> Labels:
    """`with_keys` also reads whatever could name the rows' images. Bad rows stay, with their faults."""
    reader, named = _Reader(opened, data, with_keys), data.columns
    if by_class:
        with suppress(MissingColumns):
            return Labels(reader.read(["object"], {"object": named.object_column or "class"}))
        return Labels(reader.read(["object"]))
    if len(headings := named.attribute_columns) > 1:
        return reader.groups(headings)
    if data.vocabulary is not None:
        return reader.partly_labelled(data.vocabulary)
    if headings:
        return reader.one_column(headings[0])
    try:
        return reader.one_column("attribute")
    except MissingColumns as error:
        with suppress(MissingColumns):
            table = reader.read(["attributes"], needs_keys=True)
            return reader.tagged(table, table.columns["attributes"])
        if labels := reader.flags() or reader.usual_label_column():
            return labels
        raise MissingColumns(
            f"{error}. For one label an image, name the column 'label'. "
            "For several attributes, name it 'attributes', or give `classes`"
        ) from None


def images_of(table: Table) -> list[tuple[str, ...]] | None:
    """What tells each row's image from the others', if anything does."""
    if table.photos is not None or not (
        names := [name for name in ("image", "id") if any(table.columns.get(name, ()))]
    ):
        return None
    keys = [*names[:1], *(name for name in (*BOX_COLUMNS, "box width", "box height", "split") if name in table.columns)]
    cells = zip(*(table.columns[name] for name in keys), strict=True)
    return [key if key[0] else ("", str(line)) for key, line in zip(cells, table.lines, strict=True)]


def one_row_an_image(
    labels: Labels, table: Table, features: NDArray[np.floating] | None = None
) -> tuple[Table, list[int]]:
    """Joins the rows that tag one image, and also gives each one's first row. Rows with other features stay apart."""
    images = images_of(table) if labels.has_tags else None
    if images is None or len(set(images)) == len(images):
        return table, list(range(len(table)))
    first, cells = dict[object, int](), list(table.columns["attributes"])
    for row, key in enumerate(zip(images, map(folded, table.columns["object"]), strict=True)):
        same = first.setdefault(key, row)
        if same != row and features is not None and not np.allclose(features[row], features[same], 1e-3, 1e-3):
            first[row] = row
        elif same != row:
            cells[same] += SEPARATOR + cells[row]
    if len(first) < len(table):
        log.info(
            f"note: the {len(table):,} rows of {table.path} are joined into one for each of its {len(first):,} images"
        )
    rows = list(first.values())
    return replace(table, columns=table.columns | {"attributes": cells}).only(rows), rows


class _Reader:
    def __init__(self, table: OpenTable, data: LabelledData, with_keys: bool) -> None:
        self._data, self._with_keys = data, with_keys
        self._table = table

    def read(
        self,
        required: Sequence[str],
        renamed: dict[str, str] | None = None,
        needs_keys: bool = False,
        optional: Sequence[str] = (),
    ) -> Table:
        """Tags need the keys, to find the rows that share an image."""
        with_keys = self._with_keys or needs_keys
        labels = {name: name for name in ("object", *required, *optional)} | self._renamed(renamed)
        marks = {name: folded(heading_of_marks(heading)) for name, heading in labels.items()}
        optional = [*optional, *marks.values()]
        may_be_empty = {*KEY_COLUMNS, "split", PICKED, "object", *required, *optional}
        columns = Columns(
            required,
            ("object", "split", PICKED, *optional, *(KEY_COLUMNS if with_keys else ())),
            may_be_empty=may_be_empty if self._data.vocabulary else may_be_empty - {"object"},
            with_others=with_keys,
            renamed=self._renamed(renamed),
            keeps_faults=True,
        )
        table = self._table.read(with_image_options(columns, located(self._data.reading, self._data.source)))
        self._refuse_tags_as_labels(table)
        self._without_filled_cells(table, marks)
        for name in {"attribute", "attributes"} & table.columns.keys():
            table.columns[name] = tags.with_choices_as_lists(table.columns[name])
        table.columns.setdefault("object", [""] * len(table))
        table.columns["object"] = tags.single_choices(table, "object")
        return table

    def _renamed(self, others: dict[str, str] | None) -> dict[str, str]:
        object_column = self._data.columns.object_column
        return ({"object": object_column} if object_column else {}) | (others or {})

    def _without_filled_cells(self, table: Table, marks: dict[str, str]) -> None:
        """`score` has put a model's tags there. They count as labels once the user has cleared their marks."""
        for name, heading in marks.items():
            rows = [row for row, mark in enumerate(table.columns.pop(heading, ())) if mark == FILLED]
            if rows and name in table.columns:
                warn(f"{table.path}: {len(rows):,} cells count as empty, since {heading!r} says a model filled them")
                for row in rows:
                    table.columns[name][row] = ""
                    if name == "object" and not self._data.vocabulary:
                        table.blame(row, empty_cell(table.headings[name]))

    def _refuse_tags_as_labels(self, table: Table) -> None:
        """A model agrees with its own tags, so it would seem always right, and would learn its own mistakes."""
        headings = list(map(folded, table.header))
        read = list(map(folded, table.headings.values()))
        if not (tags := [name for name in tag_columns(headings) if name in read]):
            return
        labels = [f"input_{name}" for name in tags if f"input_{name}" in headings]
        if labels:
            remedy = f", and the labels are in {quoted(labels)}; use the table that was scored, or name those columns"
        else:
            remedy = (
                ", not labels; use a table of labels, or name its columns with `attribute_column` and `object_column`"
            )
        raise SymNetError(
            f"{table.path} is from `symnet score`: {quoted(tags)} hold a model's tags{remedy}. "
            "If you have checked the tags, delete the columns of scores and 'unknown'"
        )

    def one_column(self, heading: str) -> Labels:
        """It holds pairs' attributes, or with no objects the only label, unless it has lists or a row for each tag."""
        renamed, separator = {"attribute": heading}, self._data.columns.separator
        table = self.read(["attribute"], renamed)
        has_objects = "object" in table.headings
        is_list = separator is not None or folded(heading) in ("attributes", "tags")
        is_list = is_list or tags.are_lists(table.columns["attribute"])
        if not self._with_keys and (is_list or not has_objects):
            table = self.read(["attribute"], renamed, needs_keys=True)
        cells, images = table.columns["attribute"], images_of(table) or []
        if is_list:
            return self.tagged(table, cells)
        if not has_objects and len(set(images)) < len(set(zip(images, map(folded, cells), strict=False))):
            return self.tagged(table, cells, SEPARATOR)
        for row, cell in enumerate(cells):
            if not cell:
                table.blame(row, empty_cell(heading))
        if not has_objects:
            self._vet_single_label(table, heading)
        elif "image" in table.columns and len(set(images)) < 0.8 * len(images):
            log.info(
                f"note: many images of {table.path} have several rows; `separator='|'` joins those into lists of tags"
            )
        return Labels(table)

    def _vet_single_label(self, table: Table, heading: str) -> None:
        if heading == "attribute" and table.others and not self._data.columns.attribute_columns:
            raise MissingColumns(
                f"{table.path} needs the columns 'object', and has {quoted(list(table.header), 30)}. Name yours with "
                "`object_column`, or if there are no objects, give `attribute_column='attribute'`"
            )
        log.info(f"note: {table.path} has no object column, so an image has one label: its {heading}")

    def usual_label_column(self) -> Labels | None:
        """Returns None unless the table has one of the usual headings for a single label, or only objects."""
        table = self.read([], needs_keys=True)
        if "object" not in table.headings:
            heading = self._label_heading(table)
            return self.one_column(heading) if heading else None
        if table.others and not self._data.columns.object_column:  # one of those may hold the attributes
            return None
        log.info(
            f"note: {table.path} has no attribute column, so an image has one label: its {table.headings['object']}"
        )
        return Labels(_with_objects_as_labels(table))

    def _label_heading(self, table: Table) -> str | None:
        found = [heading for heading in table.others if folded(heading) in LABEL_HEADINGS]
        if len(found) > 1:
            raise SymNetError(f"{table.path} has the columns {quoted(found)}; name the labels with `attribute_column`")
        return next(iter(found), None)

    def partly_labelled(self, vocabulary: Vocabulary) -> Labels:
        """Any label may be empty, and its column missing."""
        heading = next(iter(self._data.columns.attribute_columns), None)
        table = self.read([], {"attribute": heading} if heading else {}, needs_keys=True, optional=["attribute"])
        if vocabulary.objects == [""]:
            if "attribute" not in table.columns and (heading := self._label_heading(table)):
                table = self.read([], {"attribute": heading}, needs_keys=True, optional=["attribute"])
            elif "attribute" not in table.columns:
                table = _with_objects_as_labels(table)
            table.columns["object"] = [""] * len(table)
        table.columns.setdefault("attribute", [""] * len(table))
        for part, names in (("attribute", vocabulary.attributes), ("object", vocabulary.objects)):
            is_named = table.found_with is not None and part in table.found_with.renamed
            if not is_named and not any(table.columns[part]):
                _mind_unread_labels(table, part, names)
        return Labels(table)

    def groups(self, headings: list[str]) -> Labels:
        table = self.read(names := list(map(folded, headings)))
        if all(tags.are_flags(table.columns[name]) for name in names):
            return self._flagged(table, {heading: table.columns[folded(heading)] for heading in headings})
        for heading, name in zip(headings, names, strict=True):
            if tags.with_choices_as_lists(table.columns[name]) != table.columns[name]:
                raise SymNetError(
                    f"{table.path}: some cells of {heading!r} have several choices, but a group takes one"
                )
        return Labels(table, groups=tuple(headings))

    def flags(self) -> Labels | None:
        """None unless the table has two or more columns of flags, and fewer of anything else."""
        table = self.read([], needs_keys=True)
        columns = {heading.rstrip(): cells for heading, cells in table.others.items() if tags.are_flags(cells)}
        others = [heading for heading in table.others if heading.rstrip() not in columns]
        if len(columns) < max(2, len(others) + 1):
            return None
        if len(columns) + len(others) < len(table.others):
            raise SymNetError(f"{table.path} has more than one column of flags with the same name; rename the others")
        if others:
            warn(f"{table.path}: the columns {quoted(others)} are not all 0 or 1, so they are not attributes")
        log.info(
            f"note: the attributes of {table.path} are its columns of flags, {quoted(list(columns), 50)}; "
            "to leave any out, name the others with `attribute_column`"
        )
        return self._flagged(table, columns)

    def tagged(self, table: Table, cells: list[str], separator: str | None = None) -> Labels:
        lists, names = tags.tags_in(table, cells, separator or self._data.columns.separator)
        for heading, flags in table.others.items():
            if _PRESENCE.fullmatch(heading) and tags.are_flags(flags):
                log.info(f"note: a row's tags count only where its {heading} says so")
                present = tags.flagged(table, {heading: flags})
                lists = [row_tags if is_present else [] for row_tags, is_present in zip(lists, present, strict=True)]
        table.columns["attributes"] = list(map(SEPARATOR.join, lists))
        return Labels(table, attributes=names, has_tags=True)

    def _flagged(self, table: Table, columns: dict[str, list[str]]) -> Labels:
        if odd := [name for name in columns if SEPARATOR in name]:
            raise SymNetError(f"{table.path}: an attribute's name cannot have {SEPARATOR}; rename {quoted(odd)}")
        table.columns["attributes"] = list(map(SEPARATOR.join, tags.flagged(table, columns)))
        return Labels(table, attributes=list(columns))


def _with_objects_as_labels(table: Table) -> Table:
    return replace(table, columns=table.columns | {"attribute": table.columns["object"], "object": [""] * len(table)})


def _mind_unread_labels(table: Table, part: str, names: Sequence[str]) -> None:
    """The user's labels must not go unused because their column has another heading."""
    known = set(map(folded, filter(None, names)))
    for heading, cells in table.others.items():
        if not known or heading.startswith(SUGGESTED):
            continue
        filled = list(map(folded, filter(None, cells)))
        matches = sum(cell in known for cell in filled)
        remedy = f"name it with `{part}_column={heading!r}`"
        if 2 * matches > len(filled):
            raise SymNetError(f"the column {heading!r} of {table.path} seems to hold labels; {remedy}, or remove it")
        if matches >= _TELLING_MATCHES:
            warn(f"{table.path}: the column {heading!r} has some of the names, but is not read; to use it, {remedy}")
        elif filled and folded(heading) in LABEL_HEADINGS and not any(table.columns["attribute"]):
            warn(f"{table.path}: the column {heading!r} is not read; pairs need the columns 'attribute' and 'object'")
