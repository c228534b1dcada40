"""Hands downloads to fsspec's event loop, which has a thread of its own."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

import fsspec.asyn

from symnet_fast.downloads.buckets import Buckets
from symnet_fast.downloads.download import Download, Failure
from symnet_fast.errors import import_extra
from symnet_fast.faults import Fault
from symnet_fast.storage import is_on_s3, shown

if TYPE_CHECKING:
    from symnet_fast.downloads.web import Web

Result = TypeVar("Result")


class Downloader:
    """It keeps its connections until it is closed, which also ends the downloads that are under way."""

    def __init__(self, only_versions: bool = False) -> None:
        self._only_versions = only_versions
        self._loop = fsspec.asyn.get_loop()
        self._web: Web | None = None
        self._buckets: Buckets | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, urls: Sequence[str]) -> Future[list[Download | Fault]]:
        """Several go together, because a hand-over between threads costs half as much as a small download."""
        if self._buckets is None and any(map(is_on_s3, urls)):
            self._buckets = Buckets()
        if self._web is None and not all(map(is_on_s3, urls)):
            import_extra("aiohttp", "images")
            self._web = self._on_the_loop(_open_web()).result()
        return self._on_the_loop(self._all(urls))

    def close(self) -> None:
        self._on_the_loop(self._close()).result()

    def _on_the_loop(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _all(self, urls: Sequence[str]) -> list[Download | Fault]:
        tasks = [asyncio.create_task(self._one(url)) for url in urls]
        for task in tasks:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return await asyncio.gather(*tasks)

    async def _one(self, url: str) -> Download | Fault:
        source = self._buckets if is_on_s3(url) else self._web
        assert source is not None
        try:
            return Download(b"", await source.version(url)) if self._only_versions else await source.fetch(url)
        except Failure as failure:
            particulars = f" ({failure.particulars})" if failure.particulars else ""
            return Fault(failure.reason, f"{shown(url)} {failure.reason}{particulars}")

    async def _close(self) -> None:
        await asyncio.sleep(0)  # so that work which was just handed over has made its tasks
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._web is not None:
            await self._web.close()


async def _open_web() -> "Web":
    from symnet_fast.downloads.web import Web

    return Web()
