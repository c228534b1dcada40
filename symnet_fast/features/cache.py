"""Features on disk, by an image's content and the backbone. It is also what lets an interrupted run go on."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.cache import cache_folder
from symnet_fast.errors import SymNetError

_SCHEMA = "CREATE TABLE IF NOT EXISTS features (sha256 BLOB PRIMARY KEY, float32 BLOB NOT NULL)"


class FeatureCache:
    """One SQLite file for each backbone. Threads and processes may share it."""

    def __init__(self, backbone_key: str, *also_read: str) -> None:
        """The files of the other keys are only read, where they exist."""
        own, *others = (cache_folder() / f"features-v1-{key}.sqlite" for key in (backbone_key, *also_read))
        self._own, self._lock = own, threading.Lock()
        self._databases: dict[Path, sqlite3.Connection] = {}
        for path in (own, *filter(os.path.exists, others)):
            with self._guarded(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._databases[path] = sqlite3.connect(path, timeout=60, check_same_thread=False)
                self._databases[path].execute(_SCHEMA)

    def get(self, digest: bytes) -> NDArray[np.float32] | None:
        for path, database in self._databases.items():
            with self._guarded(path):
                row = database.execute("SELECT float32 FROM features WHERE sha256 = ?", (digest,)).fetchone()
            if row is not None:
                return np.frombuffer(row[0], "<f4")
        return None

    def put(self, entries: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        rows = [(digest, features.astype("<f4").tobytes()) for digest, features in entries]
        with self._guarded(self._own), self._databases[self._own] as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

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
