"""Features on disk, by an image's content and the backbone. It is also what lets an interrupted run go on."""

import os
import socket
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.cache import cache_folder
from symnet_fast.errors import SymNetError, warn

# The checksums have a table of their own, because release 0.1.0 wrote none, and may share the file.
# With SQLite's usual pages of 4 KiB, a row of 512 features takes a whole page. An existing file keeps its page size.
_SCHEMA = """
PRAGMA page_size = 512;
CREATE TABLE IF NOT EXISTS features (sha256 BLOB PRIMARY KEY, float32 BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS checks (sha256 BLOB PRIMARY KEY, crc32 INTEGER NOT NULL) WITHOUT ROWID;
"""
_LOOK_UP = "SELECT float32, crc32 FROM features LEFT JOIN checks USING (sha256) WHERE sha256 = ?"


class FeatureCache:
    """One SQLite file for each backbone. Threads and processes may share it."""

    def __init__(self, backbone_key: str, *also_read: str) -> None:
        """The files of the other keys are only read, where they exist."""
        own, *others = (_folder() / f"features-v1-{key}.sqlite" for key in (backbone_key, *also_read))
        self._own, self._lock = own, threading.Lock()
        self._databases: dict[Path, sqlite3.Connection] = {}
        for path in (own, *filter(os.path.exists, others)):
            with self._guarded(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._databases[path] = sqlite3.connect(path, timeout=60, check_same_thread=False)
                self._databases[path].executescript(_SCHEMA)

    def get(self, digest: bytes) -> NDArray[np.float32] | None:
        for path, database in self._databases.items():
            with self._guarded(path):
                values, crc = database.execute(_LOOK_UP, (digest,)).fetchone() or (None, None)
            if values is not None and crc in (None, zlib.crc32(values)):
                return np.frombuffer(values, "<f4")
            if values is not None:
                warn(f"an entry of the feature cache {path} is damaged, so its image is read again")
        return None

    def put(self, entries: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        rows = [(digest, features.astype("<f4").tobytes()) for digest, features in entries]
        with self._guarded(self._own), self._databases[self._own] as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            checks = ((digest, zlib.crc32(values)) for digest, values in rows)
            database.executemany("INSERT OR REPLACE INTO checks VALUES (?, ?)", checks)

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    @contextmanager
    def _guarded(self, path: Path) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            raise SymNetError(
                f"cannot use the feature cache {path} ({error}); "
                "delete it, name another folder in SYMNET_CACHE, or pass `cache=False`"
            ) from error


def _folder() -> Path:
    """Ray's machines often share a home folder, and SQLite is not safe over a network."""
    return cache_folder() / "machines" / socket.gethostname() if "RAY_RAYLET_PID" in os.environ else cache_folder()
