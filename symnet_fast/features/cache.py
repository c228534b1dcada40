"""Features on disk, by an image's content and the backbone. It is also what lets an interrupted run go on."""

import math
import os
import socket
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.cache import cache_folder
from symnet_fast.errors import SymNetError, warn

# The checksums have a table of their own, because release 0.1.0 wrote none, and may share the file.
# With SQLite's usual pages of 4 KiB, a row of 512 features takes a whole page. An existing file keeps its page size.
_SCHEMA = """
PRAGMA page_size = 512;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS features (sha256 BLOB PRIMARY KEY, float32 BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS checks (sha256 BLOB PRIMARY KEY, crc32 INTEGER NOT NULL) WITHOUT ROWID;
"""
_LOOK_UP = "SELECT float32, crc32 FROM features LEFT JOIN checks USING (sha256) WHERE sha256 = ?"
_OLDEST = "SELECT sha256 FROM features ORDER BY rowid LIMIT ?"

_USUAL_GB = 10
_PRUNED_TO = 0.95  # of the limit, so that pruning is rare
_WAIT_SECONDS = 60  # for another process's lock
_FAILURES = (OSError, RuntimeError, sqlite3.Error)  # the second is that of a user with no home


class FeatureCache:
    """One SQLite file for each backbone, which threads and processes may share. No fault of it stops a job."""

    def __init__(self, keys: Sequence[str], width: int) -> None:
        """The files of all but the first key are only read, where they exist."""
        self.keys, self.width, self.most_bytes = keys, width, _limit_in_bytes()
        self.unreadable, self.is_writable = set[str](), True  # each fault is met once a job

    def connect(self) -> "Connection":
        return Connection(self)


class Connection:
    def __init__(self, cache: FeatureCache) -> None:
        self._cache, self._lock = cache, threading.Lock()
        self._databases: dict[str, sqlite3.Connection] = {}
        own = cache.keys[0]
        if cache.is_writable:
            with self._writing():
                _path_of(own).parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(_path_of(own), _WAIT_SECONDS)) as database:
                    database.executescript(_SCHEMA)
        for key in (key for key in cache.keys if key not in cache.unreadable):
            with suppress(*_FAILURES):  # the first look-up meets any fault of the file again
                if _path_of(key).exists():
                    self._databases[key] = database = sqlite3.connect(
                        _path_of(key), _WAIT_SECONDS, check_same_thread=False
                    )
                    if not database.execute("PRAGMA table_info(checks)").fetchall():
                        database.execute("CREATE TEMP TABLE checks (sha256, crc32)")

    def get(self, digest: bytes) -> NDArray[np.float32] | None:
        for key in self._databases:
            values, crc = self._look_up(key, digest) or (None, None)
            if isinstance(values, bytes) and len(values) == 4 * self._cache.width and crc in (None, zlib.crc32(values)):
                return np.frombuffer(values, "<f4")
            if values is not None:
                warn(f"an entry of the feature cache {_path_of(key)} is damaged, so its image is read again")
        return None

    def put(self, entries: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        rows = [(digest, features.astype("<f4").tobytes()) for digest, features in entries]
        database = self._databases.get(self._cache.keys[0])
        if not (rows and database and self._cache.is_writable):
            return
        with self._lock, self._writing():
            with database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
                checks = ((digest, zlib.crc32(values)) for digest, values in rows)
                database.executemany("INSERT OR REPLACE INTO checks VALUES (?, ?)", checks)
            _prune(self._cache.most_bytes)

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    def _look_up(self, key: str, digest: bytes) -> tuple[object, int | None] | None:
        with self._lock:
            if key in self._cache.unreadable:
                return None
            try:
                return self._databases[key].execute(_LOOK_UP, (digest,)).fetchone()
            except sqlite3.Error as error:
                self._cache.unreadable.add(key)
                if key != self._cache.keys[0] or self._cache.is_writable:
                    warn(
                        f"going on without the feature cache {_path_of(key)}, which cannot be read ({error}); delete it"
                    )
                self._cache.is_writable &= key != self._cache.keys[0]
                return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self._cache.is_writable = False
            place = "" if isinstance(error, RuntimeError) else f" {_path_of(self._cache.keys[0])}"
            warn(
                f"going on without saving to the feature cache{place} ({error}); "
                "delete it if it is damaged, or name another folder in SYMNET_CACHE"
            )


def _limit_in_bytes() -> float:
    text = os.environ.get("SYMNET_CACHE_GB") or str(_USUAL_GB)
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise SymNetError(f"SYMNET_CACHE_GB must be a number above 0, got {text!r}; to keep nothing, pass `cache=False`")


def _prune(most_bytes: float) -> None:
    """Takes the oldest entries of the file that was written longest ago, then those of the next, and so on."""
    files = {path: path.stat() for path in _folder().glob("features-v1-*.sqlite")}
    total = sum(status.st_size for status in files.values())
    if total <= most_bytes:
        return
    excess = total - _PRUNED_TO * most_bytes
    for path, status in sorted(files.items(), key=lambda entry: entry[1].st_mtime_ns):
        with suppress(sqlite3.Error):  # another backbone's damaged file must not end this one's caching
            _drop_oldest(path, min(excess / max(status.st_size, 1), 1))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # what is left is no younger for this
            if excess < status.st_size:
                return
            excess -= status.st_size


def _drop_oldest(path: Path, share: float) -> None:
    with closing(sqlite3.connect(path, _WAIT_SECONDS)) as database:
        database.executescript(_SCHEMA)
        count = math.ceil(share * database.execute("SELECT count(*) FROM features").fetchone()[0])
        with database:
            database.execute(f"DELETE FROM checks WHERE sha256 IN ({_OLDEST})", (count,))
            database.execute(f"DELETE FROM features WHERE sha256 IN ({_OLDEST})", (count,))
        (free_pages,) = database.execute("PRAGMA freelist_count").fetchone()
        if free_pages:  # a file from before auto_vacuum, which this turns on
            database.execute("VACUUM")


def _path_of(key: str) -> Path:
    return _folder() / f"features-v1-{key}.sqlite"


def _folder() -> Path:
    """Ray's machines often share a home folder, and SQLite is not safe over a network."""
    return cache_folder() / "machines" / socket.gethostname() if "RAY_RAYLET_PID" in os.environ else cache_folder()
