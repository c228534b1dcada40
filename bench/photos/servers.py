"""Servers on loopback for the photos of a folder. They share the job's cores, so they must cost little."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch


@contextmanager
def slow_web_server(photos: Sequence[Path], seconds: float) -> Iterator[list[str]]:
    """Yields the photos' URLs. Each is answered after so many seconds."""
    port = free_port()
    with running([sys.executable, "-P", __file__, port, seconds], port, text="\n".join(map(str, photos))):
        yield [f"http://127.0.0.1:{port}/{number}" for number in range(len(photos))]


@contextmanager
def minio(program: Path) -> Iterator[Any]:
    """Yields a file system on a new MinIO server with the bucket `bench`. The environment points jobs there."""
    import s3fs

    port = free_port()
    settings = {
        **dict.fromkeys(
            ["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "made-up-key"
        ),
        **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER"], "off"),
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
    }
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, settings):
        command = [
            program,
            "--certs-dir",
            f"{folder}/certs",
            "server",
            "--address",
            f"127.0.0.1:{port}",
            f"{folder}/data",
        ]
        with running(command, port):
            s3 = s3fs.S3FileSystem(skip_instance_cache=True)
            s3.mkdir("bench")
            yield s3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command: Sequence[object], port: int, text: str = "") -> Iterator[None]:
    """Runs a server with `text` as its input, from when it listens to the end of the block."""
    with subprocess.Popen(
        list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as server:
        try:
            assert server.stdin is not None
            with server.stdin:
                server.stdin.write(text)
            while not is_listening("127.0.0.1", port):
                if server.poll() is not None:
                    raise SystemExit(f"{command[0]} ended with the status {server.returncode}")
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def is_listening(address: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((address, port)):
        return True
    return False


async def _serve(port: int, seconds: float, contents: list[bytes]) -> None:
    answers = [b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(content), content) for content in contents]
    loop = asyncio.get_running_loop()

    class Connection(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            self.transport = transport

        def data_received(self, request: bytes) -> None:
            loop.call_later(seconds, self.transport.write, answers[int(request.split(b" ", 2)[1][1:])])

    await (await loop.create_server(Connection, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(
        _serve(
            int(sys.argv[1]), float(sys.argv[2]), [Path(line).read_bytes() for line in sys.stdin.read().splitlines()]
        )
    )
