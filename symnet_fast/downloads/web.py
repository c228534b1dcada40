"""Fetches http and https URLs. Importing this needs aiohttp.

It uses fsspec's client directly, because fsspec's own file system can neither stop a download at a size, nor read
Retry-After, nor look at a redirect before following it.
"""

import asyncio
import random
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

import symnet_fast
from symnet_fast.downloads import addresses, download
from symnet_fast.downloads.download import Download, Failure, read_body, version_of
from symnet_fast.limits import requests_per_host

_TRIES, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 4, 0.5, 300
_MOST_REDIRECTS = 10
_MOST_CONNECTIONS = 256  # to all hosts together, well under a process's usual limit of open files
_REDIRECTS, _PASSING_STATUSES = (301, 302, 303, 307, 308), (408, 425, 429, 500, 502, 503, 504)
_KEPT_AS_WRITTEN = "%/:=&?~+!$,;'@()*[]"  # a signature covers a URL's exact spelling


class _PassingFailure(Failure):
    """Another try may succeed."""

    is_throttled = False  # the server has asked for patience


class _Host:
    def __init__(self) -> None:
        self.places = asyncio.Semaphore(requests_per_host())
        self.resumes_at = 0.0  # as Retry-After has asked, which holds for all requests
        self.served = 0

    async def rest(self) -> None:
        while (left := self.resumes_at - time.monotonic()) > 0:
            if left > _LONGEST_WAIT_SECONDS:
                raise Failure("is on a server that asks for a long pause", f"it asks for {left:,.0f} s more")
            await asyncio.sleep(left)


class _Response(aiohttp.ClientResponse):
    peer: str | None = None  # the address that answered

    async def start(self, connection: Any) -> aiohttp.ClientResponse:
        if connection.transport and (name := connection.transport.get_extra_info("peername")):
            self.peer = name[0]
        return await super().start(connection)


class Web:
    """It is made, used and closed on one event loop."""

    def __init__(self) -> None:
        self._hosts = defaultdict[str, _Host](_Host)
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)  # waiting here does not count towards a timeout
        self._anywhere = _session()
        self._in_public = _session(socket_factory=addresses.public_socket)
        self._proxy_for = cache(_proxy_for)

    async def close(self) -> None:
        await self._anywhere.close()
        await self._in_public.close()

    async def fetch(self, url: str) -> Download:
        return await self._followed("GET", url)

    async def version(self, url: str) -> str:
        """It spares the download where it can. Some servers state no version, and a signature may cover only GET."""
        with suppress(Failure):
            if version := (await self._followed("HEAD", url)).version:
                return version
        return (await self.fetch(url)).version

    async def _followed(self, method: str, url: str) -> Download:
        has_been_public = False
        for _ in range(1 + _MOST_REDIRECTS):
            answer = await self._with_retries(method, _parsed(url), has_been_public)
            if isinstance(answer, Download):
                return answer
            location, is_public = answer
            has_been_public |= is_public
            try:
                url = urljoin(url, location)
            except ValueError:
                url = ""
        raise Failure("redirects without end")

    async def _with_retries(self, method: str, url: URL, must_be_public: bool) -> Download | tuple[str, bool]:
        host, failures = self._hosts[url.raw_host or ""], 0
        while True:
            served_before = host.served
            try:
                async with host.places:
                    await host.rest()
                    async with self._connections:
                        return await self._once(method, url, host, must_be_public)
            except _PassingFailure as failure:
                # A server that limits its rate turns some requests away again and again, while it serves others.
                if not (failure.is_throttled and host.served > served_before):
                    failures += 1
                if failures == _TRIES:
                    raise
            await asyncio.sleep(_FIRST_WAIT_SECONDS * 2**failures * random.uniform(0.25, 0.75))

    async def _once(self, method: str, url: URL, host: _Host, must_be_public: bool) -> Download | tuple[str, bool]:
        """Returns the photo, or else where it has moved to, and whether a public address has said so."""
        proxy = self._proxy_for(url.scheme, url.raw_host)
        if must_be_public and proxy:
            await addresses.require_public_name(url.raw_host or "")
        session = self._in_public if must_be_public and not proxy else self._anywhere
        try:
            async with session.request(method, url, allow_redirects=False, proxy=proxy) as response:
                assert isinstance(response, _Response)
                if response.status in _REDIRECTS and "Location" in response.headers:
                    is_public = bool(proxy) or response.peer is None or addresses.is_public(response.peer)
                    return response.headers["Location"], is_public
                _require_success(response, host)
                host.served += 1
                if method == "HEAD":
                    stated = _stated_version(response, response.content_length)
                    return Download(b"", version_of(stated) if stated else "")
                content = await read_body(response.content.read, response.content_length)
                return Download(content, version_of(_stated_version(response, len(content)), content))
        except TimeoutError:
            raise _PassingFailure("timed out") from None
        except aiohttp.ClientSSLError as error:
            raise Failure("has no secure connection", str(error)) from None
        except aiohttp.ClientConnectorError as error:
            raise _PassingFailure("cannot be reached", str(error)) from None
        except (aiohttp.InvalidURL, ValueError):
            raise Failure("is not a valid URL") from None
        except (aiohttp.ClientError, OSError) as error:  # whose text may hold the URL
            raise _PassingFailure("was not sent whole", type(error).__name__) from None


def _session(**of_connector: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **of_connector),
        timeout=aiohttp.ClientTimeout(
            download.TOTAL_SECONDS, sock_connect=download.CONNECT_SECONDS, sock_read=download.SILENT_SECONDS
        ),
        headers={"User-Agent": f"symnet_fast/{symnet_fast.__version__}", "Accept-Encoding": "identity"},
        cookie_jar=aiohttp.DummyCookieJar(),
        response_class=_Response,
    )


def _parsed(url: str) -> URL:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and (origin := URL(f"{parts.scheme}://{parts.netloc}")).raw_host:
            path, query = (quote(part, _KEPT_AS_WRITTEN, errors="surrogateescape") for part in parts[2:4])
            return URL(f"{origin}{path or '/'}" + (f"?{query}" if query else ""), encoded=True)
    raise Failure("is not a valid URL", "it must be an http or https URL with a host, as must any that it redirects to")


def _proxy_for(scheme: str, host: str) -> str | None:
    """aiohttp can read the environment too, but does so for every request, on another thread."""
    proxy = urllib.request.getproxies().get(scheme)
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _require_success(response: aiohttp.ClientResponse, host: _Host) -> None:
    if response.status in (200, 203):
        return
    reason = f"got the answer HTTP {response.status}"
    if response.status not in _PASSING_STATUSES:
        raise Failure(reason)
    pause = _seconds_in(response.headers.get("Retry-After", ""))
    host.resumes_at = max(host.resumes_at, time.monotonic() + pause)
    failure = _PassingFailure(reason)
    failure.is_throttled = response.status == 429
    raise failure


def _seconds_in(retry_after: str) -> float:
    """It is a number of seconds, or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


def _stated_version(response: aiohttp.ClientResponse, size: int | None) -> str | None:
    modified = response.headers.get("Last-Modified")
    return response.headers.get("ETag") or (f"{modified} {size}" if modified and size else None)
