"""Fetches s3 URLs through s3fs, which signs the requests, finds each bucket's region, and tries again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from symnet_fast import storage
from symnet_fast.downloads import download
from symnet_fast.downloads.download import Download, Failure, read_body, version_of
from symnet_fast.errors import SymNetError
from symnet_fast.limits import requests_per_host

_TRIES = 3  # of a body that breaks off. s3fs repeats only the request


class Buckets:
    def __init__(self) -> None:
        self._s3 = storage.s3()
        self._places = asyncio.Semaphore(requests_per_host())

    async def fetch(self, url: str) -> Download:
        for _ in range(_TRIES):
            async with self._answer("get_object", url) as answer:
                body = answer["Body"]
                try:
                    return Download(await read_body(body.read, answer["ContentLength"]), version_of(answer.get("ETag")))
                except Failure:
                    raise
                except Exception as error:  # each layer has errors of its own for this
                    cause = type(error).__name__
                finally:
                    body.close()
        raise Failure("was not sent whole", cause)

    async def version(self, url: str) -> str:
        async with self._answer("head_object", url) as answer:
            return version_of(answer.get("ETag"))

    @asynccontextmanager
    async def _answer(self, method: str, url: str) -> AsyncIterator[Any]:
        """fsspec's `cat_file` would ask twice, and tell neither the size beforehand nor the version."""
        bucket, _, key = url.partition("://")[2].partition("/")
        if "@" in bucket or ":" in bucket or not (bucket and key):
            raise Failure("is not a valid URL", "it must be s3://BUCKET/KEY, with no keys in it")
        try:
            async with self._places, asyncio.timeout(download.TOTAL_SECONDS):
                yield await self._s3._call_s3(method, Bucket=bucket, Key=key)
        except (Failure, MemoryError):
            raise
        except FileNotFoundError:
            raise Failure("does not exist") from None
        except TimeoutError:
            raise Failure("timed out") from None
        except Exception as error:  # s3fs turns the server's answers into OSErrors, and lets botocore's own errors pass
            if type(error).__name__ == "NoCredentialsError":  # which is no fault of this photo
                raise SymNetError(f"{url} cannot be read: {storage.s3_failure(error)}") from None
            raise Failure("cannot be read", storage.s3_failure(error)) from None
