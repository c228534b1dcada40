"""A web service that tags photos.

python examples/tag_service.py model.safetensors 8000 0.9
curl --data-binary @photo.jpg localhost:8000

The reply has every field of the photo's Tag. The last argument is the target precision; without it, `accepted` is null.
"""

import dataclasses
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import symnet_fast

MOST_BYTES = 50 << 20

target_precision = float(sys.argv[3]) if len(sys.argv) > 3 else None
tagger = symnet_fast.Tagger(sys.argv[1], target_precision=target_precision)  # every request's thread shares it
tagger.load_backbone()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > MOST_BYTES:
            return self.reply(400, {"error": f"send one image of at most {MOST_BYTES >> 20} MiB, with its length"})
        try:
            (tag,) = tagger([self.rfile.read(int(size))], top_k=None)
        except symnet_fast.SymNetError as error:
            return self.reply(400, {"error": str(error)})
        return self.reply(200, dataclasses.asdict(tag))

    def reply(self, status: int, body: dict[str, object]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
