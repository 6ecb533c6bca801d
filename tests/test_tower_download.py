"""Downloading one tower of a model, from a stand-in for the hub on this machine."""

import re
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants, scan_cache_dir
from test_downloads import COMMIT, Handler, hub  # noqa: F401

from captioner.encoders import downloads, tower_download
from captioner.encoders.table import Origin
from captioner.encoders.weights import read_tower
from captioner.errors import CaptionerError

# The file is in order of precision and then of name, so the text tower splits the other in two.
VISION = {"a": torch.arange(3000).double(), "b": torch.arange(2000.0), "c": torch.ones(5, 200)}
WHOLE = safetensors.torch.save(
    {f"vision.{name}": value for name, value in VISION.items()} | {"text.a": torch.ones(50_000)}
)
DATA = b"".join(value.numpy().tobytes() for value in VISION.values())
CUT = 1001  # bytes that arrive before a connection breaks


class Ranges(Handler):
    """Each of the server's `faults` spoils one answer that holds tensors."""

    def do_GET(self):
        server = self.server
        if not server.ranges:
            return super().do_GET()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        fault = server.faults.pop(0) if first > 8 and server.faults else None
        body = server.content[first : last + 1]
        if isinstance(fault, int):
            return self.send_error(fault)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(server.content)}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        body = {"cut": body[:CUT], "dead": b"", "wrong": bytes(len(body))}.get(fault, body)
        server.sent += len(body) * (first > 8)
        server.requests += 1
        self.wfile.write(body)


@pytest.fixture
def server(hub, monkeypatch):  # noqa: F811
    hub.RequestHandlerClass = Ranges
    hub.content, hub.ranges, hub.faults, hub.sent = WHOLE, True, [], 0
    hub.handle_error = lambda *_: None  # we hang up on a server that sends too much
    for module in ("file_download", "utils._http"):
        clock = SimpleNamespace(sleep=hub.pauses.append)
        monkeypatch.setattr(f"huggingface_hub.{module}.time", clock)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", CUT)  # or a cut would lose all of it
    monkeypatch.setitem(tower_download.CHECKSUMS, (COMMIT, "vision."), zlib.crc32(DATA))
    return hub


def fetch(prefix="vision."):
    return tower_download.HubTower("net", "some/net", COMMIT, prefix).file()


def check():
    weights = read_tower("net", Origin("", "some/net", COMMIT), "vision.")
    torch.testing.assert_close(weights, VISION, rtol=0, atol=0)


def test_only_the_tower_is_sent_and_only_once(server):
    check()
    assert (server.sent, len(safetensors.torch.load_file(fetch()))) == (len(DATA), 3)
    server.requests = 0
    check()
    assert (server.requests, scan_cache_dir(constants.HF_HUB_CACHE).warnings) == (0, [])


def test_the_hubs_tools_list_the_tower_and_delete_it(server):
    path = fetch()
    cache = scan_cache_dir(constants.HF_HUB_CACHE)
    assert cache.size_on_disk == path.stat().st_size
    cache.delete_revisions(COMMIT).execute()
    assert not path.exists()


def test_a_tower_in_an_older_caches_place_serves_offline(server, tmp_path, monkeypatch):
    older = tmp_path / "cache/models--some--net/captioner" / COMMIT / "vision.safetensors"
    older.parent.mkdir(parents=True)
    fetch().rename(older)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    check()


def test_a_server_that_ignores_ranges_gives_the_same(server):
    server.ranges = False
    check()


@pytest.mark.parametrize("faults", [["cut"] * 9, ["cut", "dead", 503, 429]], ids=str)
def test_a_broken_or_refused_request_goes_on_from_where_it_stopped(server, faults):
    server.faults = list(faults)
    check()
    assert (server.sent, len(server.pauses)) == (len(DATA), len(faults))


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_call_goes_on_with_what_a_failed_one_left(server, ranges):
    server.faults = [None, "cut", *["dead"] * 9]
    with pytest.raises(CaptionerError, match=r"net's weights .* go online .*--encoder-weights"):
        fetch()
    server.faults, server.ranges = [], ranges
    check()
    assert server.sent == len(DATA) or not ranges


@pytest.mark.parametrize("suffix", [".safetensors", ".partial"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:20], lambda b: b"?" + b[1:], lambda b: b[:-9] + b"?" * 9, lambda b: b + b"?"],
    ids=["cut", "header", "tensors", "longer"],
)
def test_a_damaged_file_is_downloaded_again(server, suffix, damage):
    path = fetch()
    good = path.read_bytes()
    path.unlink()
    path.with_suffix(suffix).write_bytes(damage(good))
    assert fetch().read_bytes() == good


def test_wrong_bytes_from_the_server_are_never_kept(server):
    server.faults = ["wrong"] * 5
    with pytest.raises(CaptionerError, match=r"net's weights arrived damaged .*--encoder-weights"):
        fetch()
    check()


def test_two_at_once_share_one_download(server, monkeypatch):
    both, plan = threading.Barrier(2, timeout=20), tower_download._plan
    monkeypatch.setattr(tower_download, "_plan", lambda *args: (plan(*args), both.wait())[0])
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(fetch, ["vision."] * 2)
    assert (first, server.sent) == (second, len(DATA))


def test_the_whole_file_in_the_cache_serves_unless_it_is_damaged(server):
    server.ranges = False
    whole = downloads.hub_file("net", "some/net", COMMIT)
    server.ranges, server.requests = True, 0
    check()
    assert server.requests == 0
    whole.write_bytes(WHOLE[:-1])
    check()


def test_each_failure_gets_its_own_line(server, tmp_path, monkeypatch):
    with pytest.raises(CaptionerError, match="has no weights named audio"):
        fetch("audio.")
    (tmp_path / "cache").touch()
    with pytest.raises(CaptionerError, match=r"cannot keep net's weights .* HF_HUB_CACHE"):
        fetch()
    (tmp_path / "cache").unlink()
    server.faults = [404]
    with pytest.raises(CaptionerError, match="404; check the name"):
        fetch()
    server.content = b"<html>Welcome to the hotel</html>"
    with pytest.raises(CaptionerError, match="go online"):
        fetch()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    server.requests = 0
    with pytest.raises(CaptionerError, match="go online"):
        fetch()
    assert (server.requests, server.pauses) == (0, [])
