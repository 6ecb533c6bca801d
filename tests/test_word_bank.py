"""Learning from text, the open vocabulary and the grounder, from training to export."""

import base64
import gzip
import json
import lzma
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from conftest import COLOURS, ROOT, make, rewritten, square_photo
from hypothesis import given
from hypothesis import strategies as st
from test_export import assert_alike, by_onnxruntime_alone
from toy_words import colours, wordnet  # noqa: F401

import captioner
from captioner import Captioner, CaptionerError
from captioner.datasets.dataset import Photo
from captioner.datasets.readers.texts import Scene, read_texts, share_out
from captioner.datasets.stand_ins import RIDGE, Bridge, StandIns
from captioner.formats.checkpoint import Checkpoint
from captioner.training.trainer import Trainer
from captioner.words.bank import Role
from captioner.words.english.wordnet import WordNet

pytestmark = pytest.mark.usefixtures("colours")

SETTINGS = {
    "encoder.size": 32,
    "model.word_bank": 12,
    "model.grounder_size": 16,
    "train.precision": "float32",
    **{f"model.{layer}_size": 24 for layer in ("annotation", "embedding", "state", "attention")},
    **{f"model.{kind}dropout": 0.05 for kind in ("", "channel_", "word_")},
}


@pytest.fixture(scope="module")
def options(toy_data, toy_boxes, tmp_path_factory):
    """No photo is cyan, but the text tells of some."""
    folder = tmp_path_factory.mktemp("text")
    said = enumerate((*COLOURS, "cyan") * 40)
    lines = [f"{i}\tA big {colour} square" for i, colour in said for _ in range(2)]
    lines += [f"alone{i}\tA square" for i in range(20)]  # which shows that it is a noun
    text = make(folder, {"text.tsv": "\n".join(f"scene{line}" for line in lines)}) / "text.tsv"
    files = {"data": toy_data, "boxes": toy_boxes, "text_data": text, "wordnet": wordnet(folder)}
    return files | {
        "encoder": "colours",
        "epochs": 4,
        "batch_size": 18,
        "lr": 0.02,
        "set": SETTINGS,
    }


@pytest.fixture(scope="module")
def trained(colours, options, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("bank")
    captioner.train(**options, out=folder, device="cpu")
    return folder


def test_a_word_that_only_the_text_has_is_said_of_a_photo(trained):
    model = Captioner.load(trained)
    assert "cyan" in model.caption(square_photo("cyan", 2)).words
    assert not any("cyan" in model.caption(square_photo(c, 2)).words for c in COLOURS)


def test_a_model_learns_from_text_alone(options, tmp_path):
    alone = {"boxes": None, "set": SETTINGS | {"data.paired": False, "model.grounder_size": 0}}
    path = captioner.train(**options | alone, out=tmp_path, device="cpu")
    assert Checkpoint.load(path).training["photos"] == 0
    assert "blue" in Captioner.load(path).caption(square_photo("blue", 0)).words


def test_self_critical_training_goes_on_reading_text(options, trained, tmp_path):
    given = {name: options[name] for name in ("data", "text_data")}
    path = captioner.train(
        **given, init_from=trained, recipe="self-critical", epochs=1, out=tmp_path
    )
    record = Checkpoint.load(path).training
    assert record["texts"] > 400 and 0 < record["reward"] <= 10


@pytest.mark.parametrize("corner", range(4))
def test_the_grounder_finds_the_square_and_draws_its_box(trained, corner):
    result = Captioner.load(trained).explain(
        square_photo("blue", corner), "a big blue square zyxxy"
    )
    row, column = divmod(corner, 2)
    assert result.grounding[3, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2].sum() > 0.9
    expected = np.array([column, row, column + 1, row + 1]) / 2
    np.testing.assert_allclose(result.boxes[3], expected, atol=0.15)
    assert (result.boxes[0], result.boxes[4], result.unknown[4]) == (None, None, True)


def test_wrong_words_to_add_get_one_line(cli, trained, toy_run, tmp_path):
    for words, checkpoint, reason in [
        (["tile = zyxxy"], trained, "does not know 'zyxxy'"),
        (["= square"], trained, "from 1 to 4 words"),
        (["a b c d e"], trained, "from 1 to 4 words"),
        ([" "], trained, "give some names"),
        (["tile"], toy_run, "cannot copy names"),
    ]:
        out = tmp_path / "m.safetensors"
        status, _, (line,) = cli("add-words", *words, "--checkpoint", checkpoint, "--out", out)
        assert (status, reason in line, out.exists()) == (2, True, False)


def test_fine_tuning_keeps_the_bank_and_the_added_words(trained, toy_data, tmp_path):
    model = Captioner.load(trained)
    model.add_words("acme tile = square")
    model.save(first := tmp_path / "first.safetensors")
    table = shutil.copytree(toy_data, tmp_path / "data") / "captions.txt"
    table.write_text(table.read_text().replace("on grey", "on slate"))
    path = captioner.train(data=table, init_from=first, epochs=1, out=tmp_path / "run")
    old, new = (Checkpoint.load(file).word_bank for file in (first, path))
    assert {*new.words} - {*old.words} == {"slate"}
    for number, word in enumerate(old.words):
        moved = new.numbers[word]
        assert (new.codes[moved] == old.codes[number]).all()
        assert [new.words[k] for k in new.kinds(moved)] == [old.words[k] for k in old.kinds(number)]
    assert new.has(Role.ADDED).sum() == 1


def test_an_export_names_and_grounds_as_torch_does(cli, trained, tmp_path):
    model = Captioner.load(trained)
    model.add_words("Acme Tile = square")
    model.save(source := tmp_path / "m.safetensors")
    assert cli("export", "--checkpoint", source, "--out", tmp_path / "m.onnx")[0] == 0
    photos = [square_photo(colour, 1) for colour in (*COLOURS, "magenta", "lime")]
    expected = [*model.caption_many(photos)]
    assert by_onnxruntime_alone(tmp_path / "m.onnx", photos)[0] == [
        result.text for result in expected
    ]
    for pair in zip(
        Captioner.load(tmp_path / "m.onnx").caption_many(photos), expected, strict=True
    ):
        assert_alike(*pair)

    # The file's engine shares the word bank with the file's own graph.
    facts = {fact.key: fact.value for fact in onnx.load(tmp_path / "m.onnx").metadata_props}
    choosing = base64.b64decode(json.loads(facts["captioner"])["parts"]["offer"])
    graph = onnx.load_from_string(choosing).graph
    assert max(part.ByteSize() for part in (*graph.node, *graph.initializer)) <= 1024


def test_a_run_with_text_resumes_to_the_very_same_weights(options, trained, tmp_path, monkeypatch):
    step, steps = Trainer.step, []

    def interrupted(self, *args):
        steps.append(None)
        if len(steps) == 50:
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr("captioner.training.trainer.SAVE_EVERY", 0.1)
    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        captioner.train(**options, out=tmp_path, device="cpu")
    captioner.train(**options, out=tmp_path, device="cpu", resume=True)
    assert Checkpoint.load(tmp_path).digest() == Checkpoint.load(trained).digest()


def test_a_version_three_checkpoint_still_captions_and_grounds_its_names():
    model, photo = Captioner.load(ROOT / "tests/formats/v4/run"), square_photo("maroon", 0)
    assert "square" in model.caption(photo).words
    assert model.explain(photo, "a big red ruby").grounding[3, :2, :2].sum() > 0.9


def test_a_version_four_run_resumes(options, tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/v4/run", tmp_path / "run")
    before = (folder / "metrics.jsonl").read_text().splitlines()
    captioner.train(**options | {"epochs": 5}, out=folder, device="cpu", resume=True)
    assert (folder / "metrics.jsonl").read_text().splitlines()[:-1] == before


@pytest.mark.parametrize("part", ["codes", "parents", "prior"])
def test_a_damaged_bank_gets_one_line(trained, tmp_path, part):
    def cut(_, tensors):
        tensors[f"lexicon.{part}"] = tensors[f"lexicon.{part}"][1:]

    path = rewritten(trained / "best.safetensors", tmp_path / "m.safetensors", cut)
    with pytest.raises(CaptionerError, match=r"m\.safetensors: a damaged checkpoint"):
        Checkpoint.load(path)


def test_wordnet_gives_plain_names_of_things_alone(tmp_path):
    database = WordNet(wordnet(tmp_path))
    assert database.names(()).keys() == {"square", "ruby", "emerald"}
    assert "beryl" in database.names({"beryl"})
    (tmp_path / "data.noun").write_text("not WordNet")
    with pytest.raises(CaptionerError, match="not in WordNet's format"):
        WordNet(tmp_path)


TEXT = "id\tcaption\n7\tA café.\n\nA dog alone\n7\tThe same café\n"
SAVED = {
    "plain.txt": TEXT.encode(),
    "excel.txt": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "marked.tsv": TEXT.encode("utf-8-sig"),
    "a.tsv.gz": gzip.compress(TEXT.encode()),
    "a.TSV.XZ": lzma.compress(TEXT.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_text_is_read_as_users_save_it(tmp_path, name):
    found = read_texts([make(tmp_path, SAVED) / name])
    assert found == [Scene("7", ["A café.", "The same café"]), Scene("", ["A dog alone"])]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.txt", "1\t2\ta dog", "line 1"),
        ("a.txt", " . \n", "no captions"),
        ("a.gz", "dog", "gzip"),
    ],
)
def test_bad_text_gets_one_line(tmp_path, name, content, reason):
    with pytest.raises(CaptionerError, match=f"{name}: .*{reason}"):
        read_texts([make(tmp_path, {name: content}) / name])


def test_a_photos_own_captions_leave_the_text_and_a_held_out_photos_are_dropped():
    mine = Photo(Path("1.jpg"), ("A dog.",), "train", 1)
    held = replace(mine, path=Path("2.jpg"), captions=("A cat.",), split="val", id=2)
    namesake, other = Scene("1", ["a bus"]), Scene("", ["a fox"])
    scenes = [
        Scene("1", ["a dog", "a pup"]),
        Scene("2", ["A CAT", "a kitten"]),
        Scene("", ["a cat"]),
    ]
    (grown,), rest = share_out([*scenes, namesake, other], [mine], [held])
    assert (grown.captions, rest) == (("A dog.", "a pup"), [namesake, other])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_a_stand_in_is_made_of_its_scenes_other_captions(sizes):
    scenes = [[(scene, place) for place in range(size)] for scene, size in enumerate(sizes)]
    texts = StandIns(
        scenes, np.cumsum([0, *sizes]), scenes, None, None, 0, scenes, [0] * len(sizes)
    )
    captions = [(*texts.example(item).captions[0],) for item in range(len(texts))]
    assert captions == [caption for scene in scenes for caption in scene]
    for item, caption in enumerate(captions):
        (scene, _), others = caption, texts.others(item)
        assert {*others} <= {*scenes[scene]}
        assert (caption in others) == (sizes[scene] == 1)


def test_the_bridge_is_the_ridge_regression_that_it_claims_to_be(trained):
    word_bank, rng = Checkpoint.load(trained).word_bank, torch.Generator().manual_seed(0)
    photos, bags = torch.randn(2, 40, 12, generator=rng)
    bridge, prior = Bridge.fitted(word_bank, photos, bags), Bridge.prior(word_bank, photos)
    mean, weight = (part.clone().requires_grad_() for part in bridge[:2])
    errors = photos - mean - bags @ weight
    (errors.square().sum() + RIDGE * (weight - prior.weight).square().sum()).backward()
    assert max(mean.grad.abs().max(), weight.grad.abs().max()) < 1e-3
    torch.testing.assert_close(bridge.noise.T @ bridge.noise, errors.T @ errors / 40)
