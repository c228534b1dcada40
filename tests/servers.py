"""Servers of photos that the tests start on loopback addresses."""

import hashlib
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from urllib.parse import unquote, urlsplit


class PhotoServer(ThreadingHTTPServer):
    """It serves `files` by name. A name's `scripts` answer first, one for each request, given its handler."""

    request_queue_size = 128

    def __init__(self, files, address):
        super().__init__((address, 0), _Handler)
        self.url = f"http://{address}:{self.server_port}"
        self.files, self.scripts, self.requests = dict(files), defaultdict(list), []
        self.states_versions = True

    def handle_error(self, request, client_address):
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers, monotonic()))
        self.name = unquote(urlsplit(self.path).path[1:])
        with suppress(IndexError):
            return self.server.scripts[self.name].pop(0)(self)
        return self.serve()

    do_HEAD = do_GET

    def serve(self):
        if (content := self.server.files.get(self.name)) is None:
            return self.answer(404)
        version = {"ETag": hashlib.sha256(content).hexdigest()} if self.server.states_versions else {}
        return self.answer(200, content, version)

    def answer(self, status, content=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | dict(headers)).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(files, address="127.0.0.1"):
    with PhotoServer(files, address) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def status(code, **headers):
    return lambda handler: handler.answer(code, b"", {name.replace("_", "-"): own for name, own in headers.items()})
