"""The rows of Myntra's styles.csv that have features, and models that have learnt from those of 2011."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import symnet_fast
from symnet_fast.options.configs import LabelColumns, LabelledData
from symnet_fast.progress import silent
from symnet_fast.workflows import split_data

Rows = list[dict[str, str]]

COLUMNS = {
    "groups": LabelColumns(["season", "gender", "usage"]),
    "pairs": LabelColumns("baseColour", "articleType"),
}
_HEADINGS = ("id", "season", "gender", "usage", "baseColour", "articleType", "year")


class Catalogue:
    def __init__(self, styles: Path, features: Path, work: Path) -> None:
        self.work = work
        self._features = np.load(features)
        self._place = {Path(id_).stem: row for row, id_ in enumerate(_ids_beside(features))}
        self._source = features
        with styles.open(newline="") as file:
            rows = [{name: row[name] for name in _HEADINGS} for row in csv.DictReader(file) if row["id"] in self._place]
        self._rows = [row for row in rows if all(cell not in ("", "NA") for cell in row.values())]
        work.mkdir(parents=True, exist_ok=True)

    def of_years(self, first: int, last: int) -> Rows:
        return [row for row in self._rows if first <= int(row["year"]) <= last]

    def features_of(self, rows: Rows) -> NDArray[np.float32]:
        return np.asarray(self._features[[self._place[row["id"]] for row in rows]], np.float32)

    def split(self, rows: Rows, kind: str, seed: int) -> Rows:
        out = self.work / "split.csv"
        out.unlink(missing_ok=True)
        split_data.run(LabelledData(pa.Table.from_pylist(rows), columns=COLUMNS[kind]), out, seed, silent)
        with out.open(newline="") as file:
            return list(csv.DictReader(file))

    def model(self, kind: str, seed: int) -> tuple[Path, Rows]:
        """Returns it with its own test rows. It is trained only once for a work folder."""
        rows, path = self.split(self.of_years(2011, 2011), kind, seed), self.work / f"{kind}{seed}.safetensors"
        if not path.exists():
            table = pa.Table.from_pylist(rows)
            symnet_fast.train(table, features=self._source, out=path, min_count=5, seed=seed, **vars(COLUMNS[kind]))
        return path, [row for row in rows if row["split"] == "test"]


def _ids_beside(features: Path) -> list[str]:
    return list(json.loads(features.with_suffix(".json").read_text())["ids"])
