"""Files and figures about a class table itself."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from symnet_fast.datasets.classes import MISSING, ClassTable, read_class_table
from symnet_fast.datasets.labels import read_class_labels
from symnet_fast.errors import require_choice, without_library_noise
from symnet_fast.file_kinds import PLOT_MARK, FileKind
from symnet_fast.files import StrPath, replacing
from symnet_fast.formats.tensor_files import kind_of
from symnet_fast.options.configs import LabelledData
from symnet_fast.outputs import require_output
from symnet_fast.reporting import charts
from symnet_fast.tables.writers import write_labels
from symnet_fast.zsl.attributes import entropies, expand, filled
from symnet_fast.zsl.model import load_zero_shot

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def table_in(source: StrPath, encoding: str | None) -> ClassTable:
    """Of a data set's folder, a zero-shot model, or a class table."""
    if Path(source).is_dir():
        return read_class_labels(LabelledData(source))
    return load_zero_shot(source).description.table if kind_of(source) else read_class_table(source, encoding)


def write_classes(path: Path, table: ClassTable, source: StrPath) -> None:
    """In the form that the option `classes` takes."""
    _write_matrix(path, table.classes, table.attributes, np.nan_to_num(table.values, nan=MISSING), source)


def write_expanded(path: Path, table: ClassTable, source: StrPath) -> None:
    names = [*table.attributes, *(f"not {name}" for name in table.attributes)]
    _write_matrix(path, table.classes, names, expand(_complete(table)), source)


def entropy_rows(table: ClassTable) -> list[dict[str, Any]]:
    columns = (entropies(_complete(table), complementary).tolist() for complementary in (False, True))
    return [{"class": c, "entropy": a, "with_complements": b} for c, a, b in zip(table.classes, *columns, strict=True)]


def plot_entropies(path: Path, rows: list[dict[str, Any]]) -> None:
    require_choice("plot format", path.suffix.lower(), PLOT_SUFFIXES)
    require_output(path, FileKind.PLOT)
    figure = charts.new_figure(10, 4.5)
    axes = figure.subplots()
    for key, label in (("entropy", "original attributes"), ("with_complements", "with complements")):
        axes.plot([row[key] for row in rows], "o", markersize=4, label=label)
    charts.name_ticks(axes.xaxis, [row["class"] for row in rows], rotation=90)
    axes.set(xlabel="class", ylabel="entropy, bits")
    axes.legend()
    with without_library_noise(), replacing(path) as partial:
        figure.savefig(partial, format=path.suffix.lower()[1:], dpi=120, metadata={"Creator": PLOT_MARK})


def _complete(table: ClassTable) -> np.ndarray:
    return filled(table, table.means(np.arange(len(table.classes))))


def _write_matrix(path: Path, classes: list[str], attributes: list[str], values: np.ndarray, source: StrPath) -> None:
    rows = zip(classes, values.tolist(), strict=True)
    records = [{"class": name, **dict(zip(attributes, row, strict=True))} for name, row in rows]
    write_labels(path, pa.Table.from_pylist(records), FileKind.CLASSES, [source])
