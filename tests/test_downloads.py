"""Downloads, from a stand-in for the hub on this machine."""

import io
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import constants

from captioner.encoders import downloads
from captioner.errors import CaptionerError

COMMIT = "c" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        refusals = hub.refusals.get(self.command)
        self.send_response(refusals.pop(0) if refusals else 200)
        headers = {"X-Repo-Commit": COMMIT, "ETag": '"abc"', "Content-Length": len(hub.content)}
        for name, value in (headers | hub.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(hub.content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        hub.content, hub.refusals, hub.headers, hub.requests, hub.pauses = b"weights", {}, {}, 0, []
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=hub.pauses.append))
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


def fetch():
    return downloads.hub_file("net", "some/net", COMMIT).read_bytes()


def test_a_download_is_announced_with_its_size_and_a_cached_file_is_not(hub, monkeypatch):
    said, hub.content = [], bytes(2_000_000)
    monkeypatch.setattr(downloads.log, "info", lambda text, *values: said.append(text % values))
    assert fetch() == fetch() == hub.content
    assert said == ["net: downloading 2 MB of weights, once"]


@pytest.mark.parametrize("refusals", [{"HEAD": [429, 503]}, {"GET": [503, 502]}], ids=str)
def test_a_busy_hub_is_asked_again_and_then_never(hub, refusals):
    hub.refusals = {method: list(statuses) for method, statuses in refusals.items()}
    assert (fetch(), hub.pauses) == (b"weights", [1, 2])
    hub.requests = 0
    assert (fetch(), hub.requests) == (b"weights", 0)


@pytest.mark.parametrize(("asked", "pause"), [("7", 7), ("86400", 60), ("Sun, 1 Jan 2040", 1)])
def test_the_pause_is_what_the_hub_asks_for_within_reason(hub, asked, pause):
    hub.refusals, hub.headers = {"HEAD": [429]}, {"Retry-After": asked}
    assert (fetch(), hub.pauses) == (b"weights", [pause])


@pytest.mark.parametrize(("left", "seconds", "pause"), [(0, 200, 200), (0, 9999, 300), (5, 200, 1)])
def test_a_rate_limit_is_waited_out_once_it_is_spent(hub, left, seconds, pause):
    hub.refusals, hub.headers = {"HEAD": [429]}, {"RateLimit": f'"resolvers";r={left};t={seconds}'}
    assert (fetch(), hub.pauses) == (b"weights", [pause])


def test_a_failed_connection_names_its_cause(hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{filename}")
        for download in (fetch, lambda: downloads.torch_hub_weights("net", f"{url}/net.pth")):
            with pytest.raises(CaptionerError, match=r"net's weights .*refused"):
                download()


@pytest.mark.parametrize(
    ("status", "tries", "reason"),
    [(503, 5, r"busy \(HTTP 503\).* later"), (404, 1, "404; check the name"), (401, 1, "log in")],
)
def test_a_refusal_is_not_blamed_on_the_network(hub, status, tries, reason):
    hub.refusals = {"HEAD": [status] * 9}
    with pytest.raises(CaptionerError, match=f"net's weights .*{reason}.*--encoder-weights"):
        fetch()
    assert hub.requests == tries


def test_torchvisions_server_is_asked_again_too(hub):
    torch.save({"bias": torch.ones(1)}, file := io.BytesIO())
    hub.content, hub.refusals = file.getvalue(), {"GET": [429, 503]}
    assert downloads.torch_hub_weights("net", f"{hub.url}/net.pth") == {"bias": 1}
    assert hub.pauses == [1, 2]


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path):
    (tmp_path / "cache").touch()  # permissions would not stop root
    with pytest.raises(CaptionerError, match=r"cache.*: cannot keep net's weights .* HF_HUB_CACHE"):
        fetch()
    with pytest.raises(CaptionerError, match=r"cache.*: cannot keep net's weights .* TORCH_HOME"):
        downloads.torch_hub_weights("net", f"{hub.url}/net.pth")
