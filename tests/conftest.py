import csv
import gc
import json
import math
import os
import random
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import torchvision
from hypothesis import settings
from PIL import Image, ImageDraw
from PIL.ImageColor import getrgb

from captioner.cli import main
from captioner.config import ModelConfig, SearchConfig
from captioner.datasets.batches import collate
from captioner.datasets.dataset import Hints
from captioner.datasets.readers.layouts import read_datasets
from captioner.encoders.features import Features
from captioner.encoders.table import ENCODERS
from captioner.inference.torch_stepper import TorchStepper
from captioner.model.annotators import PhotoAnnotator, SentenceAnnotator
from captioner.model.family import FAMILY
from captioner.model.steps import make_decoder
from captioner.search.beam import beam_search, follow
from captioner.search.filters import Suppress, standard_filters
from captioner.training.losses import Objective
from captioner.training.run import Run
from captioner.words.tokenizers import UNKNOWN, Tokenizer

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "data" / "samples"
COLOURS = ("red", "green", "blue", "yellow")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# For a test that downloads more than the encoders of `best` and `soft`.
downloads = pytest.mark.skipif(
    not os.environ.get("CAPTIONER_TEST_DOWNLOADS"), reason="set CAPTIONER_TEST_DOWNLOADS=1"
)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that torch and the rest have imported


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPTIONER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_flushing():
    """It only waits for the disk. The tests of flushing put their own function in its place."""
    with mock.patch("os.fsync", lambda file: None):
        yield


@pytest.fixture(scope="session")
def datasets():
    """The folder of real datasets. Tests that need it skip where there is none."""
    folder = Path(os.environ.get("CAPTIONER_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set CAPTIONER_TEST_DATA to a folder with flickr8k/ and coco-subset/")
    return folder


def tiny_decoder(attention="soft", words=6, seed=0, sentences=False, **changes):
    """A decoder for 5-wide features or 5 source words, with weights so large that all matter."""
    sizes = {"annotation_size": 6, "embedding_size": 7, "state_size": 8, "attention_size": 4}
    torch.manual_seed(seed)
    config = ModelConfig(attention=attention, **sizes | changes)
    annotator = (SentenceAnnotator if sentences else PhotoAnnotator)(config, 5)
    decoder = make_decoder(config, annotator, words)
    for parameter in decoder.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return decoder.eval()


def photo_features(photos, cells):
    """Random ones for `tiny_decoder`, on a square grid."""
    return Features(torch.randn(photos, cells, 5), (math.isqrt(cells),) * 2)


def teacher(decoder, inputs, captions, locate=None):
    """Teacher forcing: each step's log-probabilities, (W, V), and its glimpse."""
    run = decoder(inputs, captions, locate or decoder.locator("likeliest"))
    return decoder.logits(run.mixed, run.memory.rows(captions.rows)).log_softmax(1), run.seen


def search(decoder, inputs, banned=(UNKNOWN,), **options):
    config = SearchConfig(**options)
    filters = [*standard_filters(config, Tokenizer()), Suppress(banned)]
    return beam_search(TorchStepper(decoder, inputs, config.location), config, filters)


def followed(decoder, inputs, tokens, location="likeliest"):
    return follow(TorchStepper(decoder, inputs, location), tokens)[0]


def objective(config, decoder, inputs, examples, baseline=0.0, fixed=False):
    """The loss and its parts."""
    own = Objective(config, decoder.design.hard).to(inputs.device)
    if own.hard:
        own.hard.baseline.fill_(baseline)
    batch = collate(examples, inputs, own.copies, fixed=fixed)
    return own(decoder, batch.map(lambda part: part.to(inputs.device)))


@pytest.fixture(scope="session")
def toy_weights(tmp_path_factory):
    """A random ResNet-18, which sees colours well enough and needs no download."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.torch.save_file(torchvision.models.resnet18().state_dict(), path)
    return path


def square_photo(colour, corner):
    """A grey photo with one quarter coloured; corners count in reading order."""
    photo = Image.new("RGB", (64, 64), "grey")
    left, top = 32 * (corner % 2), 32 * (corner // 2)
    ImageDraw.Draw(photo).rectangle((left, top, left + 31, top + 31), colour)
    return photo


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """160 photos of a coloured square, in Kaggle's layout."""
    folder = tmp_path_factory.mktemp("squares")
    (folder / "Images").mkdir()
    rng = random.Random(0)
    with (folder / "captions.txt").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption"])
        for i in range(160):
            colour = rng.choice(COLOURS)
            photo = square_photo(colour, rng.randrange(4))
            photo.putpixel((0, 0), (i, i, i))  # no two alike, or they would leak across splits
            photo.save(folder / "Images" / f"{i}.png")
            writer.writerows([[f"{i}.png", f"A big {colour} square ."]] * 2)
            writer.writerow([f"{i}.png", f"A big {colour} square on grey"])
    return folder


def entities(sentences, boxes, size=(64, 64)):
    """The two files of one photo in Flickr30k Entities' layout. `boxes` has (chains, corners)."""
    xml = "<annotation><size><width>{}</width><height>{}</height></size>".format(*size)
    for chains, corners in boxes:
        edges = zip(("xmin", "ymin", "xmax", "ymax"), corners or (), strict=False)
        box = "".join(f"<{edge}>{value}</{edge}>" for edge, value in edges)
        names = "".join(f"<name>{chain}</name>" for chain in chains)
        xml += f"<object>{names}{f'<bndbox>{box}</bndbox>' if box else ''}</object>"
    return "\n".join(sentences) + "\n", xml + "</annotation>"


@pytest.fixture(scope="session")
def toy_boxes(toy_data, tmp_path_factory):
    """Where each of `toy_data`'s squares is."""
    files = {}
    for path in (toy_data / "Images").iterdir():
        photo = Image.open(path)
        corners = [(left, top) for left in (0, 32) for top in (0, 32)]
        ((left, top),) = [(x, y) for x, y in corners if len({*photo.getpixel((x + 9, y + 9))}) > 1]
        (colour,) = [c for c in COLOURS if getrgb(c) == photo.getpixel((left + 9, top + 9))]
        box = ([1], (left + 1, top + 1, left + 32, top + 32))
        text, xml = entities([f"A big [/EN#1/other {colour} square] ."], [box])
        files |= {f"Sentences/{path.stem}.txt": text, f"Annotations/{path.stem}.xml": xml}
    return make(tmp_path_factory.mktemp("boxes"), files)


@pytest.fixture(scope="session")
def toy_options(toy_data, toy_weights):
    """The arguments of a training run that takes a second or two."""
    settings = {"encoder.size": 32, "encoder.stage": 2, "train.precision": "float32"}
    settings |= {"model.dropout": 0.1, "model.channel_dropout": 0.05, "loss.consensus": 0}
    layers = "annotation", "embedding", "state", "attention"
    settings |= {f"model.{layer}_size": 32 for layer in layers}
    options = {"data": toy_data, "encoder": "resnet18", "encoder_weights": toy_weights}
    return options | {"epochs": 4, "batch_size": 18, "lr": 0.02, "device": "cpu", "set": settings}


@pytest.fixture(scope="session")
def toy_call(toy_options):
    """The same run as a command."""
    flags = [(f"--{k.replace('_', '-')}", str(v)) for k, v in toy_options.items() if k != "set"]
    flags += [("--set", f"{key}={value}") for key, value in toy_options["set"].items()]
    return ["train", *(part for flag in flags for part in flag)]


@pytest.fixture(scope="session", autouse=True)
def with_curves():
    """Drawing a toy run's curves takes about as long as the run, so only this context does it."""
    draw = Run.draw
    with mock.patch.object(Run, "draw", lambda *_: None):
        yield lambda: mock.patch.object(Run, "draw", draw)


@pytest.fixture
def tables():
    """Takes back what a test registers."""
    with mock.patch.dict(FAMILY), mock.patch.dict(ENCODERS):
        yield


@pytest.fixture(scope="session")
def toy_run(toy_call, with_curves, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with with_curves():
        assert main([*toy_call, "--out", str(folder)]) == 0
    return folder


def make(folder, files):
    """Write files: text, bytes, an image, or anything else as JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes(
                (content if isinstance(content, str) else json.dumps(content)).encode()
            )
    return folder


def rewritten(source, target, edit):
    """One of our safetensors files, after `edit(header, tensors)`."""
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["captioner"])
    tensors = safetensors.torch.load(source.read_bytes())
    edit(header, tensors)
    safetensors.torch.save_file(tensors, target, {"captioner": json.dumps(header)})
    return target


def summary(root, path=None, **hints):
    """What a dataset holds, as {split: [(photo, caption, ...), ...]}."""
    found = {}
    for photo in read_datasets([root / (path or "")], Hints(**hints)).photos:
        row = (photo.path.relative_to(root).as_posix(), *photo.captions)
        found.setdefault(photo.split, []).append(row)
    return found


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives its status and the lines of its output and of its errors."""

    def run(*args):
        capsys.readouterr()
        status = main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return run


@pytest.fixture
def warned(monkeypatch):
    """The warnings so far, wherever the command line has sent the log."""
    lines = []
    for module in ("loading", "finding"):
        monkeypatch.setattr(
            f"captioner.photos.{module}.log.warning", lambda text, *args: lines.append(text % args)
        )
    return lines
