"""The routes of `captioner serve`, over real connections."""

import gc
import json
import socket
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock
from urllib.parse import urlencode

import pytest
from conftest import COLOURS, make, square_photo
from image_files import saved
from serving import HOSTS, PATIENCE, fetch, served, until

from captioner import Caption, Captioner
from captioner.errors import UnmetDemands
from captioner.server import batching, schema, service, uploads


def png(colour, corner=0):
    return saved(square_photo(colour, corner), "PNG")


RED, BLUE = png("red"), png("blue")
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


def form(*files, end=b"--edge--\r\n"):
    """From (file name, content). With no file name, it is a plain field."""
    body = b""
    for name, content in files:
        named = "" if name is None else f'; filename="{name}"'
        head = f'--edge\r\nContent-Disposition: form-data; name="photo"{named}\r\n\r\n'
        body += head.encode() + content + b"\r\n"
    return {"body": body + end, "headers": FORM}


def post(port, body, headers=(), route="caption", **query):
    response = fetch(port, "POST", f"/{route}?{urlencode(query, doseq=True)}", body, headers)
    return response.status, response.text


def health(port):
    return json.loads(fetch(port, "GET", "/health").text)


def colour(row):
    (named,) = set(COLOURS) & set(row["caption"].split())
    return named


def test_a_photo_that_cannot_meet_the_demands_fails_alone_in_a_form(model, port, monkeypatch):
    many = model.caption_many

    def unmet_for_red(photos, **options):
        pairs = zip(photos, many(photos, **options), strict=True)
        return [UnmetDemands("<bytes>: unmet") if photo == RED else said for photo, said in pairs]

    monkeypatch.setattr(model, "caption_many", unmet_for_red)
    status, text = post(port, **form(("r.png", RED), ("b.png", BLUE)), min_words=2)
    red, blue = json.loads(text)
    assert (status, red["error"], colour(blue)) == (200, "r.png: unmet", "blue")


def begin(port, length, rest=b"Expect: 100-continue\r\n\r\n"):
    """A connection that has sent the start of a request."""
    client = socket.create_connection(("127.0.0.1", port), PATIENCE)
    client.sendall(b"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % length)
    client.sendall(rest)
    return client


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run, device="cpu")


@pytest.fixture(scope="module")
def port(model):
    with served(service.application({"toy": model}, HOSTS, "1.2")) as port:
        yield port


class Gated:
    """The toy model, which notes its calls and makes them wait until the gate is open."""

    def __init__(self, model, calls, gate):
        self.model, self.calls, self.gate, self.styles = model, calls, gate, model.styles

    def caption_many(self, photos, **options):
        self.calls.append((self, len(photos), options))
        assert self.gate.wait(PATIENCE)
        if b"crash" in photos:
            raise RuntimeError("out of memory")
        return self.model.caption_many(photos, **options)


@pytest.fixture
def busy(model):
    """A server whose worker is held up by a first photo. `release(n)` waits for n more."""
    calls, gate, batcher = [], threading.Event(), batching.Batcher()
    models = {name: Gated(model, calls, gate) for name in "ab"}
    with mock.patch.object(service, "Batcher", mock.MagicMock()) as kind:
        kind.__getitem__.return_value.return_value = batcher
        app = service.application(models, HOSTS)

    def waiting(photos):
        until(lambda: len(batcher._waiting) == 1 + photos)

    def release(photos):
        waiting(photos)
        calls.clear()
        gate.set()

    with served(app) as port, ThreadPoolExecutor(24) as pool:
        pool.submit(post, port, RED)
        until(lambda: calls)
        yield mock.Mock(
            port=port, models=models, calls=calls, pool=pool, waiting=waiting, release=release
        )
        gate.set()


@pytest.mark.parametrize(
    ("flags", "query"),
    [
        ("--top 2 --maps --beam-size 4", {"top": 2, "maps": "true", "beam_size": 4}),
        ("--text pink --sentence", {"text": "pink", "sentence": 1}),
        ("--prefix square --keywords", {"prefix": "square", "keywords": "true"}),
        ("--include Biscuit --include grey", {"include": ["Biscuit", "grey"]}),
        ("--exclude green --exclude big", {"exclude": ["green", "big"]}),
        (
            "--include Biscuit,grey --exclude big",
            {"include": ["Biscuit", "grey"], "exclude": "big"},
        ),
        ("--exclude green --exclude big", {"exclude": "green, big,"}),
        ("--region 0,0.5,0.5,1", {"region": "0,0.5,0.5,1"}),
        ("--template x_Y,{name}:{caption} --top 2", {"template": "x_Y,{name}:{caption}", "top": 2}),
        ("--min-words 7", {"min_words": 7}),
        ("--max-words 2", {"max_words": 2}),
    ],
)
def test_the_json_route_gives_what_the_command_prints(
    port, cli, toy_run, toy_weights, tmp_path, flags, query
):
    photo = make(tmp_path, {"a.png": png("green", 2)}) / "a.png"
    call = ["caption", photo, "--checkpoint", toy_run, "--device", "cpu", "--json"]
    call += ["--encoder-weights", toy_weights]  # so it too runs on torch, and rounds alike
    _, (line,), _ = cli(*call, *flags.split())
    assert post(port, photo.read_bytes(), name=photo, **query) == (200, line + "\n")
    assert post(port, photo.read_bytes(), name=photo) != (200, line + "\n")
    schema.Captioned.model_validate_json(line, strict=True, extra="forbid")


def test_the_pages_route_is_steered_and_passes_on_the_text_as_it_was_typed(port):
    entry = json.loads(post(port, RED, route="entry", prefix="Biscuit", max_words=3, top=2)[1])
    assert [(b["words"][0], len(b["words"]) <= 3) for b in entry["beams"]] == [
        ("Biscuit", True)
    ] * 2
    with mock.patch.object(service, "photo_entry", return_value={}) as pack:
        post(port, RED, route="entry", text="Red, square!", sentence="true")
    assert pack.call_args.kwargs == {"text": "Red, square!", "sentence": True}


def test_each_thing_of_a_typed_list_gets_its_box(port):
    def boxed(text):
        return [
            word["box"] is not None for word in json.loads(post(port, RED, text=text)[1])["words"]
        ]

    assert boxed("a square red") == [False, False, False]  # it only describes what follows
    assert boxed("a square, red") == [False, True, False]
    assert len(boxed("1,000 squares,, red")) == 3


def test_the_pages_search_is_given_the_plurals_of_what_was_typed(port):
    groups = json.loads(fetch(port, "GET", "/forms?text=Children+with+IMG_1+dog").text)
    assert {"child", "children"} <= {*groups[0]} and ["dog", "dogs"] in groups


@pytest.mark.parametrize("route", ["caption", "entry"])
def test_grounding_is_computed_in_the_models_thread(port, monkeypatch, route):
    threads = set()

    def boxes(caption):
        threads.add(threading.current_thread().name)
        return [None] * len(caption.words)

    monkeypatch.setattr(Caption, "boxes", property(boxes))
    assert (post(port, RED, route=route)[0], threads) == (200, {"models_0"})


def test_a_form_gets_a_row_for_each_file_in_order_and_none_touches_the_disk(port):
    padded = BLUE + bytes(3 << 20)  # Starlette would move a file of this size to the disk
    files = [("é.png", RED), ("bad.png", b"text"), ("", padded), ("é.png", bytes(20_000_001))]
    with mock.patch.object(tempfile, "TemporaryFile", side_effect=AssertionError):
        status, text = post(port, **form(*files), name="unnamed")
    red, bad, blue, large = json.loads(text)
    assert (status, red["image"], colour(red)) == (200, "é.png", "red")
    assert (blue["image"], colour(blue)) == ("unnamed", "blue")
    assert bad == {"image": "bad.png", "error": "bad.png: not an image in a known format"}
    assert large["error"] == "é.png: larger than the limit of 20 MB"


def test_a_form_of_one_photo_or_of_the_most_is_a_list_too(port):
    assert len(json.loads(post(port, **form(("a", RED)), text="a square")[1])) == 1
    rows = json.loads(post(port, **form(*[("a", RED), ("b", BLUE)] * 50))[1])
    assert [*map(colour, rows)] == ["red", "blue"] * 50


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"body": b""}, 422, "a.png: not an image"),
        ({"body": RED[:100]}, 422, "truncated"),
        ({"body": b"", "text": "a"}, 422, "a.png: not an image"),
        ({"body": [bytes(uploads.MAX_BYTES // 2)] * 3}, 413, "20 MB"),  # with no length declared
        ({"body": bytes(uploads.MAX_BYTES + 1)}, 413, "20 MB"),
        ({"body": [bytes(10**6)] * 101, "headers": FORM}, 413, "100 MB"),
        (form(*[("a", b"")] * 101), 413, "100 photos"),
        (form(*[("a", b"")] * 500), 413, "100 photos"),
        ({"headers": {"Content-Type": "multipart/form-data"}}, 415, "--data-binary"),
        ({"headers": FORM}, 415, "not a readable form"),
        (form(("a", RED), ("b", RED), end=b""), 415, "cut short"),
        (form(), 422, "no photo"),
        (form(("a", RED), (None, b"3")), 400, "options go in the query"),
        (form(("a", RED), ("b", RED)) | {"beam_size": 0}, 400, "from 1 to 100"),
        ({"checkpoint": "soft"}, 404, "no checkpoint soft"),
        ({"top": "many"}, 400, "top: "),
        ({"beam": 2}, 400, "beam: "),
        ({"beam_size": 101}, 400, "from 1 to 100"),
        ({"text": "..."}, 400, "1 to 256 words"),
        ({"text": "a", "top": 2}, 400, "takes no top"),
        ({"text": "a", "include": "red"}, 400, "takes no include"),
        ({"text": "a", "region": "0,0,1,1"}, 400, "takes no region"),
        ({"region": "0,0,2"}, 400, "region"),
        ({"include": "red", "exclude": "red"}, 400, "red"),
        ({"min_words": 5, "max_words": 4}, 400, "at least 5 words and at most 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_an_error_row_and_gives_up_its_place(port, options, status, message):
    answered, text = post(port, **{"body": RED, "name": "a.png"} | options)
    row = json.loads(text)
    assert (answered, row["image"], row["error"][:7]) == (status, "a.png", "a.png: ")
    assert message in row["error"]
    assert health(port)["requests"] == 0


def test_a_damaged_upload_is_freed_without_the_garbage_collector(port):
    body = bytes(10**7)
    gc.disable()
    tracemalloc.start()
    try:
        assert [post(port, body)[0] for _ in range(4)] == [422] * 4
        assert tracemalloc.get_traced_memory()[0] < 3 * len(body)  # the last may still be held
    finally:
        tracemalloc.stop()
        gc.enable()


def test_the_server_answers_only_to_its_own_names(port):
    statuses = [post(port, RED, {"Host": host})[0] for host in ("localhost", "other.test")]
    assert statuses == [200, 400]


def test_twenty_clients_at_once_share_a_batch_and_each_gets_its_own_caption(busy):
    wanted = COLOURS * 5
    answers = [busy.pool.submit(post, busy.port, png(c), name=c, maps=c == "red") for c in wanted]
    busy.waiting(20)
    assert health(busy.port)["requests"] == 21
    busy.release(20)
    rows = [json.loads(answer.result()[1]) for answer in answers]
    assert [(row["image"], colour(row)) for row in rows] == [(c, c) for c in wanted]
    assert ["attention" in row["words"][0] for row in rows] == [c == "red" for c in wanted]
    assert [photos for _, photos, _ in busy.calls] == [20]


def test_a_batch_has_one_model_and_one_set_of_options_and_the_oldest_goes_first(busy):
    queries = [{"top": 2}, {"checkpoint": "b"}, {}, {"top": 2}, {"checkpoint": "a"}]
    answers = []
    for query in queries:
        answers.append(busy.pool.submit(post, busy.port, RED, **query))
        busy.waiting(len(answers))
    busy.release(5)
    assert [answer.result()[0] for answer in answers] == [200] * 5
    a, b = busy.models.values()
    assert busy.calls == [(a, 2, {"top": 2}), (b, 1, {}), (a, 2, {})]


def test_a_photo_that_breaks_its_batch_fails_alone(busy):
    answers = [busy.pool.submit(post, busy.port, body) for body in (RED, b"crash", b"", BLUE)]
    busy.release(4)
    assert [answer.result()[0] for answer in answers] == [200, 500, 422, 200]


def test_the_photo_of_a_client_that_hangs_up_leaves_the_queue(busy, caplog):
    with begin(busy.port, len(BLUE), b"\r\n" + BLUE):
        busy.waiting(1)
    busy.release(0)
    assert post(busy.port, RED)[0] == 200
    assert [photos for _, photos, _ in busy.calls] == [1]
    gc.collect()  # asyncio complains of a lost error only when it is freed
    assert caplog.text == ""


def test_a_full_queue_says_so_and_frees_the_places_of_those_who_leave(port, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", PATIENCE)
    with ExitStack() as stack:
        for _ in range(uploads.MAX_QUEUE):
            assert b"100 Continue" in stack.enter_context(begin(port, 9)).recv(100)
        response = fetch(port, "POST", "/caption", RED)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert health(port)["requests"] == health(port)["max_requests"]
    until(lambda: not health(port)["requests"])
    assert post(port, RED)[0] == 200


def test_uploads_that_stall_before_they_have_sent_much_keep_no_one_waiting(port, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr(uploads, "STALL_SECONDS", 2 * PATIENCE, raising=False)
    rest = b"Content-Type: multipart/form-data; boundary=edge\r\n\r\n--edge"
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(begin(port, uploads.MAX_FORM_BYTES, rest))
        until(lambda: health(port)["requests"] == 3)
        assert post(port, RED)[0] == 200
    until(lambda: not health(port)["requests"])


@pytest.mark.parametrize("bound", [{"MAX_HELD_BYTES": 1000}, {"MAX_QUEUE": 1}], ids=str)
def test_a_stalled_upload_gives_way_to_one_that_needs_its_place(port, bound):
    patient = {"UPLOAD_SECONDS": 2 * PATIENCE, "STALL_SECONDS": 0}
    with (
        mock.patch.multiple(uploads, **bound, **patient),
        begin(port, 1000, b"\r\n" + bytes(999)) as stalled,
    ):
        until(lambda: health(port)["requests"] == 1)
        assert post(port, RED)[0] == 200
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
    until(lambda: not health(port)["requests"])


def test_an_upload_for_which_memory_has_no_room_waits_its_turn(busy, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_HELD_BYTES", len(RED) + len(BLUE))
    answers = [busy.pool.submit(post, busy.port, BLUE) for _ in range(5)]
    until(lambda: health(busy.port)["requests"] == 6)
    busy.release(1)
    assert [answer.result()[0] for answer in answers] == [200] * 5
    assert max(photos for _, photos, _ in busy.calls) <= 2


def test_a_request_that_outlasts_the_server_is_told_so(model, caplog):
    with served(service.application({"toy": model}, HOSTS)) as port:
        client = begin(port, 9)
        assert b"100 Continue" in client.recv(100)
    with client:
        assert client.recv(100).startswith(b"HTTP/1.1 503")
    assert "Traceback" not in caplog.text


def test_an_upload_that_stalls_is_given_up(port, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.01)
    with begin(port, 9, b"\r\nhalf") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 408")


def test_health_and_openapi_describe_the_service_and_no_page_needs_the_internet(port):
    about = {"status": "ok", "version": "1.2", "checkpoints": ["toy"]}
    assert health(port) == about | {"requests": 0, "max_requests": uploads.MAX_QUEUE}
    paths = json.loads(fetch(port, "GET", "/openapi.json").text)["paths"]
    caption = paths["/caption"]["post"]
    assert set(paths) == {"/caption", "/health"}
    assert {query["name"] for query in caption["parameters"]} >= {"include", "top", "keywords"}
    assert "multipart/form-data" in caption["requestBody"]["content"]
    assert set(caption["responses"]) == {"200", "400", "404", "408", "413", "415", "422", "503"}
    assert [fetch(port, "GET", path).status for path in ("/", "/docs", "/redoc")] == [200, 404, 404]


def test_a_port_in_use_gets_one_line(cli, port):
    status, _, (error,) = cli("serve", "--port", port)
    assert (status, f"127.0.0.1:{port}: cannot listen there" in error) == (1, True)
