"""A failure ends with its cause and a remedy, and Ctrl-C with the status 130."""

import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import run

import symnet_fast
from symnet_fast import SymNetError


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


def test_a_backbone_that_the_hub_does_not_give_names_the_cause(tmp_path):
    pytest.importorskip("timm")
    program = """
import sys, time
from huggingface_hub import constants, hf_hub_download
from symnet_fast import SymNetError
from symnet_fast.backbones.pretrained import loading
time.sleep = lambda _: None  # between the client's tries
for name, endpoint in zip(["x/gated", "x/absent", "x/unreached", "x/offline"], sys.argv[1:]):
    constants.HF_HUB_OFFLINE = name == "x/offline"
    try:
        with loading("backbone", name, "x/y"):
            hf_hub_download(name, "config.json", endpoint=endpoint)
    except SymNetError as error:
        print(error)
"""
    environment = {
        name: value for name, value in os.environ.items() if "proxy" not in name.lower() and name[:3] != "HF_"
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server, socket.socket() as deaf:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        deaf.bind(("127.0.0.1", 0))
        serving, closed = (f"http://127.0.0.1:{port}" for port in (server.server_port, deaf.getsockname()[1]))
        command = [sys.executable, "-P", "-c", program, serving, serving, closed, closed]
        printed = subprocess.check_output(
            command, env=environment | {"HF_HOME": str(tmp_path), "HF_ENDPOINT": closed}, text=True
        )
        server.shutdown()
    gated, absent, unreached, offline = printed.splitlines()
    assert "it is gated; accept its terms at https://huggingface.co/x/gated" in gated and "check the name" in absent
    assert all("the hub cannot be reached" in line and "hf download x/" in line for line in (unreached, offline))


def test_a_backbones_folder_that_has_moved_is_asked_for(photos, tmp_path):
    model = symnet_fast.train(photos.labels, backbone=photos.backbone, epochs=1, out=tmp_path / "m")
    vars(model.backbone)["name"] = str(tmp_path / "gone")
    with pytest.raises(
        SymNetError, match="gone': there is no such folder; if it has moved, give its new place with `backbone`"
    ):
        symnet_fast.predict(model, photos.folder / "000.png")
    assert symnet_fast.predict(model, photos.folder / "000.png", backbone=photos.backbone)


@pytest.mark.parametrize("module", ["typer", "numpy._core.multiarray", "torch.nn"])
def test_ctrl_c_during_an_import_ends_the_command(module):
    program = """
import signal, sys
from symnet_fast.cli import main
class Interrupt:
    def find_spec(self, name, *_):
        if name == module:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:  # as compiled modules do
                pass
module, sys.argv = sys.argv[1], ["symnet", "check"]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupt())
main()
"""
    done = run(sys.executable, "-P", "-c", program, module)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (130, "", "")
