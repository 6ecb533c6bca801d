"""Exported files and engines, held to what torch gives."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from threading import Semaphore

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import COLOURS, ROOT, SAMPLES, square_photo

from captioner import Captioner, CaptionerError, register_head
from captioner.encoders.features import Features
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import find_checkpoint
from captioner.inference.loading import load_model
from captioner.inference.on_onnx import OnnxModel
from captioner.inference.on_torch import TorchModel
from captioner.model.assembly import new_decoder
from captioner.model.family import FAMILY
from captioner.model.heads import Head
from captioner.onnx import cache, graphs
from captioner.photos.loading import load_pixels

PHOTOS = [*sorted(SAMPLES.iterdir()), *(square_photo(c, i) for i, c in enumerate(COLOURS))]


def random_model(run, path, seed=0, **settings):
    """The toy run's words and encoder, with weights that make each photo's caption different."""
    saved = Checkpoint.load(run)
    saved = replace(saved, config=saved.config.updated(settings))
    torch.manual_seed(seed)
    decoder = new_decoder(saved)
    for parameter in decoder.parameters():
        torch.nn.init.normal_(parameter, std=0.25)
    TorchModel(saved, decoder).snapshot().save(path)
    return path


def by_onnxruntime_alone(path, photos):
    """As the docs do it."""
    session = onnxruntime.InferenceSession(path)
    facts = session.get_modelmeta().custom_metadata_map
    words, end = json.loads(facts["vocabulary"]), int(facts["end"])
    pixels = np.stack([load_pixels(photo, int(facts["side"]), facts["resize"]) for photo in photos])
    tokens, attention = session.run(None, {"pixels": pixels})
    assert (tokens.dtype, tokens.shape) == (np.int64, attention.shape[:2])
    lengths = [row.index(end) for row in tokens.tolist()]
    texts = [" ".join(words[t] for t in row[:n]) for row, n in zip(tokens, lengths, strict=True)]
    return texts, [maps[:n] for maps, n in zip(attention, lengths, strict=True)]


def assert_alike(found, expected):
    assert (found.words, found.absent, found.keywords) == (
        expected.words,
        expected.absent,
        expected.keywords,
    )
    for field in ("attention", "grounding", "probabilities", "gates"):
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), atol=5e-3)
    assert [box is None for box in found.boxes] == [box is None for box in expected.boxes]


def share_features(model, engine):
    """Give torch the engine's features, which may differ from its own only in the last bit.

    Features are rounded to half precision, and the two runtimes round a few of them apart. That is
    enough to turn a near tie: at word 19 of one photo, the random luong-local-p has a cell within
    0.00001 of its window's hard edge, and the caption goes another way if the cell falls outside.
    """
    in_torch = model._model.encode

    def encode(pixels):
        values, expected = engine._model.encode(pixels), in_torch(pixels)
        np.testing.assert_allclose(values, expected.values.float(), rtol=2**-10, atol=1e-4)
        return Features(torch.from_numpy(values).half(), expected.grid)

    model._model.encode = encode


SEARCHES = [
    {},
    {"search.beam_size": 1, "search.max_words": 4},
    {"search.beam_size": 5, "search.no_repeat": 2, "search.length_penalty": 2},
    {"search.no_repeat": 0, "search.max_words": 6, "search.length_penalty": 0},
    {"search.discreet": True},
]


@pytest.mark.parametrize(("number", "head"), [*enumerate(FAMILY)])
def test_every_photo_model_exports_and_gives_torchs_captions(cli, toy_run, tmp_path, number, head):
    settings = {"model.attention": head, **SEARCHES[number % len(SEARCHES)]}
    source, out = random_model(toy_run, tmp_path / "m.safetensors", number, **settings), "m.onnx"
    assert cli("export", "--checkpoint", source, "--out", tmp_path / out)[0] == 0
    model, engine = Captioner.load(source, device="cpu"), Captioner.load(tmp_path / out)
    share_features(model, engine)
    expected = [*model.caption_many(PHOTOS)]
    for count in (1, len(PHOTOS)):
        texts, maps = by_onnxruntime_alone(tmp_path / out, PHOTOS[:count])
        assert texts == [result.text for result in expected[:count]]
        for attention, result in zip(maps, expected, strict=False):
            np.testing.assert_allclose(attention, result.attention, atol=5e-3)

    for found, result in zip(engine.caption_many(PHOTOS), expected, strict=True):
        assert_alike(found, result)
    steering = {"prefix": "big", "include": "Biscuit", "exclude": "red", "max_words": 5}
    assert_alike(*(runtime.caption(PHOTOS[0], **steering) for runtime in (engine, model)))
    assert_alike(*(runtime.explain(PHOTOS[0], "a red zyxxy") for runtime in (engine, model)))


def test_the_size_of_a_job_does_not_choose_its_back_end(toy_run):
    path = find_checkpoint(toy_run)
    models = [Captioner(load_model(path, photos=photos, device="cpu")) for photos in (1, 3, 10**6)]
    assert {type(model._model) for model in models} == {OnnxModel}


def without_torch(*args):
    program = (
        "import sys; sys.modules['torch'] = None; from captioner.cli import main; exit(main())"
    )
    call = [sys.executable, "-c", program, *map(str, args)]
    return subprocess.run(call, cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def exported(toy_run, tmp_path_factory):
    from captioner.cli import main

    path = tmp_path_factory.mktemp("export") / "toy.onnx"
    assert main(["export", "--checkpoint", str(toy_run), "--out", str(path)]) == 0
    return path


def test_an_exported_file_and_a_built_engine_caption_where_there_is_no_torch(
    cli, toy_run, exported
):
    call = ["caption", SAMPLES / "cat.jpg", "--include", "Tom", "--json", "--maps", "--checkpoint"]
    _, (line,), _ = cli(*call, toy_run)
    for checkpoint in (toy_run, exported):
        done = without_torch(*call, checkpoint)
        assert (done.returncode, done.stderr) == (0, "")
        assert json.loads(done.stdout) == json.loads(line)


def test_a_command_that_needs_torch_says_so_where_there_is_none(toy_run, tmp_path):
    unbuilt = random_model(toy_run, tmp_path / "new.safetensors", 99)
    done = without_torch("caption", SAMPLES / "cat.jpg", "--checkpoint", unbuilt)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "needs torch" in line) == (1, True)


def test_the_first_version_of_an_exported_file_still_opens():
    path = ROOT / "tests" / "formats" / "export-v1" / "toy.onnx"
    result = Captioner.load(path).caption(square_photo("maroon", 1), prefix="Tom")
    assert {"Tom", "square"} <= {*result.words}
    assert result.grounding.shape == result.attention.shape


def test_wrong_uses_of_an_exported_file_get_one_line(cli, exported, toy_run, toy_data, tmp_path):
    (cut := tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:5000])
    caption = ["caption", SAMPLES / "cat.jpg", "--checkpoint"]
    for call, status, reason in [
        ([*caption, cut], 1, "cut.onnx: damaged"),
        ([*caption, exported, "--fast"], 2, "takes no --fast"),
        (["evaluate", "--data", toy_data, "--checkpoint", exported], 2, "can only caption"),
        (["export", "--checkpoint", toy_run, "--out", exported], 2, "already exists"),
        (["export", "--checkpoint", toy_run, "--out", tmp_path / "a.txt"], 2, ".onnx"),
    ]:
        found, _, (line,) = cli(*call)
        assert (found, reason in line) == (status, True), line
    with pytest.raises(CaptionerError, match="can only caption"):
        Captioner.load(exported).save(tmp_path / "back.safetensors")


@pytest.fixture
def engines(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "engines"


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes(255 - b for b in content[middle:][:64]) + content[middle + 64 :]


def test_a_damaged_or_outdated_engine_is_rebuilt_in_silence(cli, toy_run, engines, monkeypatch):
    call = ["caption", SAMPLES / "cat.jpg", "--json", "--checkpoint", toy_run]
    first = cli(*call)
    assert (first[0], first[2]) == (0, [])
    damages = {"encoder.weights": flipped, "step.onnx": lambda content: content[:100]}
    for name, damage in {**damages, "manifest.json": lambda _: b"[]"}.items():
        path = next(engines.glob(f"*/{name}"))
        path.write_bytes(bad := damage(path.read_bytes()))
        assert cli(*call) == first
        assert path.read_bytes() != bad

    monkeypatch.setattr(cache, "builder", lambda: "a later release")
    assert cli(*call) == first
    assert all("a later release" in path.read_text() for path in engines.glob("*/manifest.json"))
    monkeypatch.delattr(graphs, "traced")
    for path in engines.glob("*/*"):  # as a copied cache is
        path.touch()
    assert cli(*call) == first


def test_an_engine_encodes_the_next_photos_while_it_searches(toy_run, monkeypatch):
    engine = OnnxModel.cached(Checkpoint.load(toy_run), "exact")
    model, taken = Captioner(engine), []
    photos = [b"bad" if i % 5 == 0 else square_photo(COLOURS[i % 4], i % 3) for i in range(100)]
    expected = [CaptionerError if p == b"bad" else model.caption(p).text for p in photos[:60]]

    encode, write, encoded = engine.encoder.on_one_thread(), engine.write, Semaphore(0)

    def counted(*photo):
        encoded.release()
        return encode(*photo)

    def once_more_are_begun(features, *options):
        assert all(encoded.acquire(timeout=30) for _ in range(len(features) + 1))
        engine.write = write
        return write(features, *options)

    monkeypatch.setattr(engine.encoder, "on_one_thread", lambda: counted)
    engine.write = once_more_are_begun
    results = model.caption_many(taken.append(photo) or photo for photo in photos)
    found = [getattr(result, "text", type(result)) for result in islice(results, 60)]
    assert (found, len(taken) < 100) == (expected, True)


def test_two_processes_that_build_one_engine_both_succeed(toy_run, engines):
    call = [sys.executable, "-m", "captioner", "caption", SAMPLES, "--checkpoint", toy_run]
    both = [subprocess.Popen(call, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (process.communicate()[0] for process in both)
    assert ([process.returncode for process in both], first.count(b"\n")) == ([0, 0], 4)
    assert first == second
    assert len([*engines.glob("*/manifest.json")]) == 2


def test_a_cache_that_cannot_be_written_leaves_the_work_to_torch(cli, toy_run, engines):
    engines.parent.write_text("a file")
    status, (line,), errors = cli("caption", SAMPLES / "cat.jpg", "--checkpoint", toy_run)
    assert (status, "square" in line, errors) == (0, True, [])


@pytest.mark.parametrize("fault", [lambda x: x * len(x), lambda x: x.cummax(1)[0].digamma()])
def test_a_head_that_traces_wrongly_or_not_at_all_runs_on_torch(
    toy_run, tmp_path, tables, capfd, fault
):
    class Faulty(Head):
        def scores(self, query, memory):
            return fault(memory.by_row(memory.keys)[:, :, 0].abs() + 1)

    register_head("faulty", Faulty)
    path = random_model(toy_run, tmp_path / "m.safetensors", **{"model.attention": "faulty"})
    with pytest.raises(CaptionerError, match="ONNX"):
        OnnxModel.cached(Checkpoint.load(path), "exact")
    assert tuple(capfd.readouterr()) == ("", "")


def test_the_cache_is_listed_and_pruned(cli, toy_run, engines):
    cli("caption", SAMPLES / "cat.jpg", "--checkpoint", toy_run)
    (mine := engines.parent / "notes.txt").write_text("not the program's")
    _, (first, second, total), _ = cli("cache")
    name = first.split("\t")[0]
    assert (name[:8], second[:8], total.endswith("cache")) == ("engines/", "engines/", True)
    assert len(cli("cache", "--prune", "--older-than", 1)[1]) == 1
    assert cli("cache", "--prune", "../cache")[0] == 2
    assert cli("cache", "--prune", name)[1][0] == first
    assert cli("cache")[1][:-1] == [second]
    cli("cache", "--prune")
    assert ([*engines.iterdir()], mine.exists()) == ([], True)
