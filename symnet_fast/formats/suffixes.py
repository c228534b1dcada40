"""The kinds of file, by their names: those that are read, and advice on some that are not."""

from pathlib import Path

from symnet_fast.errors import SymNetError

IMAGES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif")
TARS = (".tar", ".tar.gz", ".tgz")
TORCH_FILES = (".t7", ".pt", ".pth")

_AS_TABLE = "write its labels as a CSV table, with a row for each image or box"
_AS_EITHER = "convert it to Parquet, or features to .npy"
_UNREAD = {
    (".h5", ".hdf5"): ("an HDF5 file", _AS_EITHER),
    (".pkl", ".pickle", ".joblib"): ("a Python pickle, which could run code", _AS_EITHER),
    (".arrow", ".feather", ".orc", ".avro"): ("an Arrow, ORC or Avro file", _AS_EITHER),
    (".tfrecord", ".tfrecords"): ("a TFRecord file", "convert it to Parquet or WebDataset shards"),
    (".db", ".sqlite", ".sqlite3", ".mdb"): ("a database", "export the table as CSV"),
    (".numbers",): ("a Numbers document", "export it as .xlsx or CSV"),
    (".zip", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"): ("a compressed archive", "unpack it"),
    (".xml",): ("XML, such as CVAT's or Pascal VOC's annotations", _AS_TABLE),
    (".json",): (
        "JSON, such as COCO's or Label Studio's annotations",
        f"{_AS_TABLE}, or name it .jsonl if it has one object a line",
    ),
}


def has_suffix(path: Path | str, suffixes: tuple[str, ...] | str) -> bool:
    return str(path).lower().endswith(suffixes)


def refuse_unread_format(path: Path) -> None:
    """For a file that could not be read. Its name may say why."""
    for suffixes, (kind, remedy) in _UNREAD.items():
        if has_suffix(path, suffixes) and not has_suffix(path, TARS):
            raise SymNetError(f"{path} is {kind}. That format is not read; {remedy}")
