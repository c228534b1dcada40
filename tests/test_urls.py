"""Photos behind http URLs: the tags of files, whatever the server does, and no secret in anything that is kept."""

import json
import logging
import signal
import threading
import time
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest
from servers import serving, status
from support import calibrated, random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.downloads import addresses, download
from symnet_fast.errors import without_secrets
from symnet_fast.streaming.pipeline import Pipeline

web = pytest.importorskip("symnet_fast.downloads.web")

NAMES = [f"{number:03}.png" for number in range(48)]


@pytest.fixture(autouse=True)
def quick_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(web, "_FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda *_: 10)


@pytest.fixture
def server(photos):
    with serving({name: (photos.folder / name).read_bytes() for name in NAMES}) as started:
        yield started


@pytest.fixture
def score(photos):
    def tags_of(cells, **options):
        """Returns each row's attribute, object and score, or None if it was skipped. None repeats the last table."""
        if cells is not None:
            write_table(Path("t.csv"), [(f"row {row}", cell) for row, cell in enumerate(cells)], ("id", "image"))
        options |= {"backbone": photos.backbone, "wide": True, "precision": "fp32"}
        symnet_fast.score(calibrated(random_model(feature_dim=24)), "t.csv", out="tags.parquet", **options)
        tags = read_records("tags.parquet")
        return [
            tag["score"] and (tag["attribute"], tag["object"], pytest.approx(tag["score"], abs=1e-4)) for tag in tags
        ]

    return tags_of


@pytest.fixture
def wanted(score, photos):
    return [(a, o, score.expected) for a, o, score in score([photos.folder / name for name in NAMES], cache=False)]


def urls(server, names=NAMES):
    return [f"{server.url}/{name}" for name in names]


def interrupt_at(row):
    def progress(done, _):
        if done >= row:
            raise KeyboardInterrupt

    return progress


def test_urls_among_files_get_the_files_tags(server, score, wanted, photos):
    server.files["é b.png"] = server.files["001.png"]
    cells = [photos.folder / NAMES[0], f"{server.url}/é b.png", f"HTTP{server.url[4:]}/002.png#top", *urls(server)[3:]]
    assert score(cells) == wanted
    assert len(server.requests) == 47


def test_a_signed_url_is_sent_as_it_is_written(server, score, wanted):
    query = "?Credential=a%2Fb%3Ac&Signature=x%2By~z+w//"
    assert score([f"{server.url}/000.png{query}".replace("//", "//me:p%40ss@", 1)]) == wanted[:1]
    ((_, path, headers, _),) = server.requests
    assert (path, headers["Authorization"]) == (f"/000.png{query}", "Basic bWU6cEBzcw==")


def test_every_command_that_reads_photos_fetches_them(symnet, server, photos):
    rows = [(id_, f"{server.url}/{Path(image).name}?v=1", *rest) for id_, image, *rest in photos.rows]
    write_table(Path("urls.csv"), rows, photos.header)
    Path("elsewhere").mkdir()
    for table, name in (("urls.csv", "of-urls.npy"), (photos.labels, "of-files.npy")):
        symnet_fast.extract(table, backbone=photos.backbone, out=name, cache=False)
    np.testing.assert_allclose(np.load("of-urls.npy"), np.load("of-files.npy"), atol=1e-5)
    for words in (
        f"train urls.csv --backbone {photos.backbone} --epochs 1 --out m",
        "evaluate m urls.csv --features of-urls.npy",
        "data check urls.csv",
        "data split urls.csv --out elsewhere/split.csv",
        "retrieve m urls.csv --attribute r --sheet sheet.png",
    ):
        code, _, notes = symnet(*words.split())
        assert code == 0 and "blank" not in notes, notes
    assert [row["image"] for row in read_records("elsewhere/split.csv")] == [row[1] for row in rows]
    of_url, of_file = json.loads(symnet("predict", "m", rows[0][1], photos.folder / NAMES[0], "--json")[1])["images"]
    assert of_url | {"image": ""} == of_file | {"image": ""}


def test_a_patterns_cells_are_escaped_and_its_secrets_make_no_ids(server, photos):
    server.files["A#2?.png"] = server.files[NAMES[0]]
    write_table(Path("t.csv"), [("A#2?", "1")], ("sku", "size"))
    pattern = f"{server.url}/{{sku}}.png?key=SECRET&size={{size}}".replace("//", "//me:SECRET@", 1)
    symnet_fast.extract("t.csv", images=pattern, backbone=photos.backbone, out="f.npy")
    assert server.requests[0][1] == "/A%232%3F.png?key=SECRET&size=1" and "SECRET" not in Path("f.json").read_text()
    assert json.loads(Path("f.json").read_text())["ids"] == [f"{server.url}/A%232%3F.png?size=1"]


def test_features_of_urls_serve_only_the_same_photos(server, photos):
    def table(folder, signature, columns=slice(None)):
        rows = [(id_, f"{server.url}/{folder}{id_}.png?s={signature}", *rest) for id_, _, *rest in photos.rows]
        return write_table(Path("t.csv"), [row[columns] for row in rows], photos.header[columns])

    symnet_fast.extract(table("", "SECRET"), backbone=photos.backbone, out="f.npy")
    assert "SECRET" not in Path("f.json").read_text()
    for columns in (slice(None), slice(1, None)):
        assert symnet_fast.check_data(table("", "anew", columns), features="f.npy")["compared_by"] == "features"
    with pytest.raises(SymNetError, match=r"was made from http://.*/000.png"):
        symnet_fast.check_data(table("other/", "anew"), features="f.npy")


def test_a_tagger_fetches_nothing(server, photos):
    tagger = symnet_fast.Tagger(random_model(feature_dim=24), backbone=photos.backbone)
    for inputs in (urls(server)[0], urls(server), ["s3://bucket/000.png"]):
        with pytest.raises(SymNetError, match=r"000\.png is a URL, and a Tagger fetches nothing"):
            tagger(inputs)
    assert not server.requests


def test_a_failed_download_is_a_bad_row(server, score, wanted, monkeypatch):
    monkeypatch.setattr(download, "MOST_IMAGE_BYTES", 10_000)
    monkeypatch.setattr(download, "SILENT_SECONDS", 0.3)

    def break_off(handler):
        handler.answer(200, b"half", {"Content-Length": 8})
        handler.close_connection = True

    with serving({}) as closed:
        pass
    scripts = {
        "gone": ([status(410)], "got the answer HTTP 410"),
        "broken": ([status(500)] * 4, "got the answer HTTP 500"),
        "page": ([lambda handler: handler.answer(200, b"<html>")], "is not an image"),
        "stated": ([status(200, Content_Length=10_001)], "is too large"),
        "endless": ([lambda handler: handler.answer(200, bytes(20_000), {"Content-Length": None})], "is too large"),
        "silent": ([lambda _: time.sleep(0.5)] * 4, "timed out"),
        "cut": ([break_off] * 4, "was not sent whole"),
        "circle": ([status(302, Location="circle")] * 11, "redirects without end"),
        "to-a-file": ([status(302, Location="file:///nothing.png")], "is not a valid URL"),
    }
    server.scripts.update({name: answers for name, (answers, _) in scripts.items()})
    with pytest.warns(SymNetWarning) as said:
        got = score([*urls(server, [*scripts, NAMES[0]]), f"{closed.url}/closed"], on_error="skip")
    assert got == [None] * len(scripts) + [wanted[0], None]
    reasons = [f"{name} {reason}" for name, (_, reason) in scripts.items()] + ["closed cannot be reached"]
    for reason, warning in zip(reasons, said, strict=True):
        assert reason in str(warning.message) and "t.csv, line " in str(warning.message)
    assert not any(server.scripts.values())
    with pytest.raises(SymNetError, match=r"line 3: http://.*/absent got the answer HTTP 404.*on_error"):
        score(urls(server, [NAMES[0], "absent"]))


@pytest.mark.parametrize("as_date", [False, True])
def test_retries_wait_as_the_server_asks(server, score, wanted, as_date):
    def refuse(handler):
        status(429, Retry_After=formatdate(time.time() + 2, usegmt=True) if as_date else 1)(handler)

    server.scripts[NAMES[0]] = [refuse, status(503), status(302, Location=f"/{NAMES[1]}")]
    assert score(urls(server)[:1]) == wanted[1:2]
    assert server.requests[1][-1] - server.requests[0][-1] >= 1


def test_a_pause_of_hours_is_neither_awaited_nor_ignored(server, score):
    server.scripts[NAMES[0]] = [status(429, Retry_After=7200)]
    with pytest.raises(SymNetError, match="asks for a long pause"):
        score(urls(server)[:1])
    assert len(server.requests) == 1


def test_requests_to_a_host_overlap_up_to_their_limit(server, score, wanted, monkeypatch):
    monkeypatch.setenv("SYMNET_REQUESTS_PER_HOST", "4")
    together, under_way, counts = threading.Barrier(4, timeout=20), set(), []

    def wait_for_others(handler):
        under_way.add(handler.name)
        together.wait()
        time.sleep(0.01)
        counts.append(len(under_way))
        under_way.remove(handler.name)
        handler.serve()

    server.scripts.update({name: [wait_for_others] for name in NAMES})
    assert score(urls(server)) == wanted and max(counts) == 4 and not together.broken


def test_a_public_server_cannot_redirect_to_a_private_one(server, score, wanted, monkeypatch):
    """One of the two loopback addresses stands for a public one."""
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.2")
    with serving(server.files, "127.0.0.2") as public:
        server.scripts["out"] = [status(302, Location=f"{public.url}/moved")]
        public.scripts["moved"] = [status(301, Location=NAMES[0])]
        assert score([f"{server.url}/out"]) == wanted[:1]
        server.requests.clear()
        for target in (server.url, server.url.replace("127.0.0.1", "localhost")):
            public.scripts["in"] = [status(307, Location=f"{target}/{NAMES[0]}")]
            with pytest.raises(SymNetError, match="redirects from a public address to a private one"):
                score([f"{public.url}/in"])
    assert not server.requests


def test_a_proxy_serves_and_is_sent_to_no_private_address(server, score, wanted, monkeypatch):
    with serving(server.files) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.url)
        assert score(urls(server)[:1]) == wanted[:1]
        proxy.scripts["in"] = [status(302, Location=urls(server)[0])]
        with pytest.raises(SymNetError, match="to a private one"):
            score([f"{server.url}/in"])
    assert len(proxy.requests) == 2 and not server.requests


def test_which_addresses_are_public():
    private = "127.0.0.1 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 0.0.0.0 ::1 fd00::1 fe80::1"
    assert not any(map(addresses.is_public, [*private.split(), "::ffff:10.0.0.1", "64:ff9b::a00:1"]))
    assert all(map(addresses.is_public, ["11.0.0.1", "2400::1", "::ffff:11.0.0.1"]))


@pytest.mark.parametrize("states_versions", [True, False])
def test_a_job_resumes_unless_a_scored_photo_changed(server, score, wanted, states_versions):
    server.states_versions = states_versions
    with pytest.raises(KeyboardInterrupt):
        score(urls(server), progress=interrupt_at(20))
    server.files[NAMES[30]] = server.files[NAMES[1]]
    server.requests.clear()
    assert score(None, resume=True) == [*wanted[:30], wanted[1], *wanted[31:]]
    fetched = {path[1:] for method, path, *_ in server.requests if method == "GET"}
    assert fetched == set(NAMES[20:] if states_versions else NAMES)

    with pytest.raises(KeyboardInterrupt):
        score(None, progress=interrupt_at(20))
    server.files[NAMES[19]] = server.files[NAMES[0]]
    with pytest.raises(SymNetError, match="images that were already scored have changed"):
        score(None, resume=True)
    assert score(None)[19] == wanted[0] != wanted[19]


def test_an_interrupted_job_does_not_wait_for_a_silent_server(server, score, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released = threading.Event()

    def press_ctrl_c(_):
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)

    server.scripts[NAMES[40]] = [press_ctrl_c]
    with pytest.raises(KeyboardInterrupt):
        score(urls(server))
    released.set()
    assert [path for _, path, *_ in server.requests].count(f"/{NAMES[40]}") == 1  # or it had timed out


def test_secrets_stay_out_of_messages_models_and_the_cache(symnet, server, photos, feature_cache, caplog):
    caplog.set_level(logging.DEBUG, "symnet_fast")
    pattern = f"{server.url}/{{id}}.png?token=SECRET".replace("//", "//me:SECRET@", 1)
    rows = [(id_, *rest) for id_, _, *rest in photos.rows]
    write_table(Path("labels.csv"), [*rows, ("absent", *rows[0][1:])], ("id", *photos.header[2:]))
    write_table(Path("clash.csv"), [("1", pattern.format(id=id_)) for id_ in ("000", "001")], ("id", "image"))
    options = "--images", pattern, "--on-error", "skip"
    results = [
        symnet("train", "labels.csv", "--backbone", photos.backbone, "--epochs", 1, "--out", "m", *options),
        symnet("data", "check", "labels.csv", "--json", *options[:2]),
        symnet("score", "m", "clash.csv", "--out", "t.csv"),
        symnet("predict", "m", pattern.format(id="000")),
        symnet("retrieve", "m", photos.folder, "--like", pattern.format(id="000")),
        symnet("score", "m", pattern, "--out", "t.csv"),
    ]
    assert results[3][0] == results[4][0] == 0
    assert results[0][0] == 0 and f"{server.url}/absent.png?... got the answer HTTP 404" in results[0][2]
    with pytest.raises(KeyboardInterrupt):
        symnet_fast.score("m", "labels.csv", images=pattern, on_error="skip", out="t.csv", progress=interrupt_at(10))
    kept = [path for path in (*Path().iterdir(), *feature_cache.glob("*.sqlite")) if path.suffix != ".csv"]
    assert {"m", ".t.csv.journal"} < {path.name for path in kept}
    assert "SECRET" not in f"{results} {caplog.text} {[path.read_bytes() for path in kept]}"
    assert "images" not in symnet_fast.load("m").columns


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see 'https://me:a/b@host/x y.jpg?sig=1&b=2', line 3", "see 'https://host/x y.jpg?...', line 3"),
        ("http:/key@host:8080/logo@2x.png", "http://host:8080/logo@2x.png"),
        ("s3:/bucket/t.csv: why?", "s3://bucket/t.csv: why?"),
        ("http://me:a?b@host/x.png#token=c and t.tar#3", "http://host/x.png?... and t.tar#3"),
        ("photos/what?.jpg", "photos/what?.jpg"),
    ],
)
def test_a_message_keeps_all_of_a_url_but_its_secrets(text, shown):
    assert without_secrets(text) == without_secrets(shown) == shown
