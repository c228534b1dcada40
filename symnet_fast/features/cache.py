"""Features on disk, by an image's content and the backbone. It is also what lets an interrupted run go on."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from symnet_fast.cache import cache_folder
from symnet_fast.errors import SymNetError

_SCHEMA = "CREATE TABLE IF NOT EXISTS features (sha256 BLOB PRIMARY KEY, float32 BLOB NOT NULL)"


class FeatureCache:
    """One SQLite file for each backbone. Threads and processes may share it."""

    def __init__(self, backbone_key: str) -> None:
        self.path = cache_folder() / f"features-v1-{backbone_key}.sqlite"
        self._lock = threading.Lock()
        with self._guarded():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._database.execute(_SCHEMA)

    def get(self, digest: bytes) -> NDArray[np.float32] | None:
        with self._guarded():
            row = self._database.execute("SELECT float32 FROM features WHERE sha256 = ?", (digest,)).fetchone()
        return None if row is None else np.frombuffer(row[0], "<f4")

    def put(self, entries: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        rows = [(digest, features.astype("<f4").tobytes()) for digest, features in entries]
        with self._guarded(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            raise SymNetError(
                f"cannot use the feature cache {self.path} ({error}); "
                "delete it, name another folder in SYMNET_CACHE, or pass `cache=False`"
            ) from error
