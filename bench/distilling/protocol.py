"""A student learns from the train rows and from half of the test photos, unlabelled. The other half measures."""

import argparse
import csv
from pathlib import Path

from symnet_fast.api.training import USUAL_STUDENT


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="NAME.csv, with the columns image, attribute, object and split")
    parser.add_argument("--work", type=Path, default=Path("build/distilling"), help="a folder for models and runs")
    parser.add_argument("--even-names", action="store_true", help="learn from the test photos whose names are even")
    parser.add_argument("--student", default=USUAL_STUDENT)


def halved(table: Path, work: Path, by_name: bool) -> tuple[Path, Path]:
    """Writes the labels without half of their test rows, and a table of that half's photos."""
    work.mkdir(parents=True, exist_ok=True)
    with table.open(newline="") as file:
        rows = [row | {"image": str(table.parent.resolve() / row["image"])} for row in csv.DictReader(file)]
    tested = [row["image"] for row in rows if row["split"] == "test"]
    free = [image for image in tested if int(Path(image).stem) % 2 == 0] if by_name else tested[::2]
    is_free = set(free).__contains__
    tables = {
        "labels.csv": [row for row in rows if not is_free(row["image"])],
        "photos.csv": [{"image": i} for i in free],
    }
    for name, records in tables.items():
        with (work / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    return work / "labels.csv", work / "photos.csv"
