"""Features on disk, by an image's content and the backbone. It is also what lets an interrupted run go on."""

import math
import os
import socket
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.cache import cache_folder
from symnet_fast.errors import SymNetError, warn
from symnet_fast.tables.container import batched

# The checksums have a table of their own, because release 0.1.0 wrote none, and may share the file.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS features (sha256 BLOB PRIMARY KEY, float32 BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS checks (sha256 BLOB PRIMARY KEY, crc32 INTEGER NOT NULL) WITHOUT ROWID;
"""
_LOOK_UP = "SELECT sha256, float32, crc32 FROM features LEFT JOIN checks USING (sha256) WHERE sha256 IN ({})"
_OLDEST = "SELECT sha256 FROM features ORDER BY rowid LIMIT ?"

_USUAL_GB = 10
_PRUNED_TO = 0.95  # of the limit, so that pruning is rare
# A commit locks look-ups out. So the writer rests after each, and takes at most a fifth of the time.
_LEAST_REST_SECONDS, _REST_TIMES_WORK = 1.0, 4
_MOST_UNSAVED_BYTES = 32 << 20
_ROWS_A_STATEMENT = 256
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
    """Threads share one. Each look-up borrows handles of its own, and another thread commits, so none takes turns."""

    def __init__(self, cache: FeatureCache) -> None:
        self._cache = cache
        self._lock = threading.Lock()
        self._idle: list[dict[str, sqlite3.Connection]] = []
        self._unsaved: list[tuple[bytes, NDArray[np.float32]]] = []
        self._writer = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._next_save = 0.0
        if cache.is_writable:
            with self._writing():
                own = _path_of(cache.keys[0])
                own.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(own, _WAIT_SECONDS)) as database:
                    database.executescript(f"PRAGMA page_size = {_page_size(cache.width)}; {_SCHEMA}")

    def get(self, digests: Sequence[bytes]) -> dict[bytes, NDArray[np.float32]]:
        """Returns the features of those that it has."""
        found, size = dict[bytes, NDArray[np.float32]](), 4 * self._cache.width
        try:
            databases = self._idle.pop()
        except IndexError:
            databases = self._open_all()
        try:
            for key, database in databases.items():
                for digest, values, crc in self._look_up(key, database, [own for own in digests if own not in found]):
                    if isinstance(values, bytes) and len(values) == size and crc in (None, zlib.crc32(values)):
                        found[digest] = np.frombuffer(values, "<f4")
                    else:
                        warn(f"an entry of the feature cache {_path_of(key)} is damaged, so its image is read again")
            return found
        finally:
            self._idle.append(databases)

    def put(self, entries: Iterable[tuple[bytes, NDArray[np.float32]]]) -> None:
        """Entries that come faster than they can be saved are dropped. Computing those again is as quick as that."""
        with self._lock:
            if self._cache.is_writable and len(self._unsaved) * 4 * self._cache.width < _MOST_UNSAVED_BYTES:
                self._unsaved += entries
            if self._unsaved and time.monotonic() >= self._next_save:
                self._start_saving()

    def close(self) -> None:
        try:
            self._start_saving()
            assert self._saving is not None
            self._saving.result()
        finally:
            self._writer.shutdown()
            for database in chain.from_iterable(databases.values() for databases in self._idle):
                database.close()

    def _start_saving(self) -> None:
        if self._saving is not None:
            self._saving.result()  # a program may have made its warning an error
        entries, self._unsaved, self._next_save = self._unsaved, [], math.inf
        self._saving = self._writer.submit(self._save, entries)

    def _save(self, entries: list[tuple[bytes, NDArray[np.float32]]]) -> None:
        began = time.monotonic()
        rows = [(digest, features.astype("<f4").tobytes()) for digest, features in entries]
        if rows and self._cache.is_writable:
            with self._writing(), closing(sqlite3.connect(_path_of(self._cache.keys[0]), _WAIT_SECONDS)) as database:
                database.execute("PRAGMA cache_spill = OFF")  # or look-ups would be locked out before the commit
                with database:
                    for some in batched(rows, _ROWS_A_STATEMENT):
                        checks = [(digest, zlib.crc32(values)) for digest, values in some]
                        _insert(database, "features", some)
                        _insert(database, "checks", checks)
                _prune(self._cache.most_bytes)
        now = time.monotonic()
        self._next_save = now + max(_LEAST_REST_SECONDS, _REST_TIMES_WORK * (now - began))

    def _open_all(self) -> dict[str, sqlite3.Connection]:
        databases = {}
        for key in (key for key in self._cache.keys if key not in self._cache.unreadable):
            with suppress(*_FAILURES):  # the first look-up meets any fault of the file again
                if _path_of(key).exists():
                    database = sqlite3.connect(_path_of(key), _WAIT_SECONDS, check_same_thread=False)
                    databases[key] = database
                    if not database.execute("PRAGMA table_info(checks)").fetchall():
                        database.execute("CREATE TEMP TABLE checks (sha256, crc32)")
        return databases

    def _look_up(self, key: str, database: sqlite3.Connection, digests: list[bytes]) -> list[tuple[bytes, object, Any]]:
        if key in self._cache.unreadable:
            return []
        try:
            return database.execute(_LOOK_UP.format(", ".join("?" * len(digests))), digests).fetchall()
        except sqlite3.Error as error:
            with self._lock:
                is_own = key == self._cache.keys[0]
                is_news = key not in self._cache.unreadable and (self._cache.is_writable or not is_own)
                self._cache.unreadable.add(key)
                self._cache.is_writable &= not is_own
            if is_news:
                warn(f"going on without the feature cache {_path_of(key)}, which cannot be read ({error}); delete it")
            return []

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


def _page_size(width: int) -> int:
    """Each page is a write of its own, and a row may waste half of one. An existing file keeps its page size."""
    return 4096 if width > 1024 else 512


def _insert(database: sqlite3.Connection, table: str, rows: Sequence[tuple[bytes, object]]) -> None:
    """`executemany` would wait for the GIL after every row."""
    places = ", ".join(["(?, ?)"] * len(rows))
    database.execute(f"INSERT OR REPLACE INTO {table} VALUES {places}", list(chain.from_iterable(rows)))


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
