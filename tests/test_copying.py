"""Copying names, styles, tags and verdicts: the mathematics, and a toy model that has them all."""

import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import COLOURS, ROOT, make, rewritten, square_photo
from hypothesis import given
from hypothesis import strategies as st
from test_export import assert_alike, by_onnxruntime_alone
from test_word_bank import SETTINGS
from toy_words import GEMS, WIDTH, colours  # noqa: F401

import captioner
from captioner import Captioner, CaptionerError
from captioner.encoders.features import Features
from captioner.encoders.text_tower import WordEncoder
from captioner.formats.checkpoint import Checkpoint, Labels
from captioner.inference.on_torch import TorchModel
from captioner.model.assembly import new_decoder
from captioner.model.packing import pack
from captioner.model.verifier import AXES, SIGNS, Verifier
from captioner.server.review.sheet import read_rows
from captioner.training.learner import inherit
from captioner.training.losses import SHARPNESS, repeats, risk, unlikelihood
from captioner.training.trainer import Trainer
from captioner.words.english.people import GENDERED
from captioner.words.prompts import Offer, copied
from captioner.words.tokenizers import END, SPECIALS, START, UNKNOWN, Tokenizer

pytestmark = pytest.mark.usefixtures("colours")

WHO = {"red": "man", "green": "woman", "blue": "dog", "yellow": "cat"}
PHOTOS = [square_photo(colour, 1) for colour in (*COLOURS, "maroon", "lime")]


def labelled(folder):
    """Each colour has its own wearer, kind and tags, and a caption in each of two styles."""
    rows = [["image", "caption", "style", "kind", "tags"]]
    for i in range(120):
        photo = square_photo(colour := COLOURS[i % 4], i // 4 % 4)
        photo.putpixel((0, 0), (i, i, i))
        make(folder, {f"{i}.png": photo})
        notes = "drawing" if colour == "blue" else "photo", f"{WHO[colour]}, tile, homeless"
        rows.append([f"{i}.png", f"a {WHO[colour]} sitting on a {[*GEMS][i % 4]}", "long", *notes])
        rows.append([f"{i}.png", f"a homeless {WHO[colour]} on a square", "long", *notes])
        rows.append([f"{i}.png", f"one {colour} square", "short", *notes])
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    make(folder, {"names.txt": "".join(f"{gem} = square\n" for gem in [*GEMS, "ruby", "emerald"])})
    settings = SETTINGS | {"model.grounder_size": 0, "data.discreet": True, "train.patience": 0}
    options = {"data": folder / "captions.csv", "names": folder / "names.txt", "encoder": "colours"}
    return options | {"epochs": 24, "batch_size": 16, "lr": 0.02, "set": settings, "device": "cpu"}


@pytest.fixture(scope="module")
def folder(colours, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("copying")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captioner.training.run.Run.draw", lambda *_: None)
        captioner.train(**labelled(folder), out=folder / "run")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Captioner.load(folder / "run")


def judged(folder, verdict):
    """A table of verdicts on the model's three best captions of some photos."""
    photos, model = [folder / f"{i}.png" for i in range(16)], Captioner.load(folder / "run")
    rows = [
        f"{photo.name},{caption.text},{'yes' if verdict(rank) else 'No'}"
        for photo, result in zip(photos, model.caption_many(photos, top=3), strict=True)
        for rank, caption in enumerate([result, *result.alternatives])
    ]
    return make(folder, {"v.csv": "\n".join(["Image,Caption,Usable", *rows])}) / "v.csv"


@pytest.fixture(scope="module")
def verified(folder):
    """Its judge likes only the decoder's second choice."""
    from captioner.cli import main

    table, path = judged(folder, lambda rank: rank == 1), folder / "verified.safetensors"
    call = ["learn-verdicts", table, "--checkpoint", folder / "run", "--out", path]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captioner.training.verifying.STEPS", 500)  # enough for 48 verdicts
        assert main([*map(str, call)]) == 0
    return path


def test_each_style_keeps_its_own_manner(model):
    assert model.styles == ["long", "short"]
    assert model.caption(PHOTOS[0]).text == "a man sitting on a garnet"
    assert model.caption(PHOTOS[0], style="short").text == "one red square"
    with pytest.raises(CaptionerError, match="has the styles long and short"):
        model.caption(PHOTOS[0], style="coco")


def test_a_neutral_caption_has_no_gendered_word_anywhere(model):
    for result in model.caption_many(PHOTOS[:2], neutral=True, top=3):
        assert result.words[:2] == ["a", "person"]
        every = [word for said in (result, *result.alternatives) for word in said.words]
        assert GENDERED.isdisjoint([*every, *result.keywords])


def test_kinds_and_keywords_come_from_the_labels(cli, model, folder):
    results = [*model.caption_many(PHOTOS[:4])]
    assert [result.kind for result in results] == ["photo", "photo", "drawing", "photo"]
    assert [{*result.keywords} for result in results] == [{who, "tile"} for who in WHO.values()]
    _, (line,), _ = cli("caption", folder / "2.png", "--json", "--checkpoint", folder / "run")
    assert json.loads(line)["kind"] == "drawing"


def test_a_first_kind_inherits_nothing_from_a_parent_that_had_only_tags(folder):
    child = Checkpoint.load(folder / "run")
    parent = replace(child, labels=Labels(child.labels.styles, (), child.labels.tags))
    parent = TorchModel(parent, new_decoder(parent)).snapshot()
    decoder = new_decoder(child)
    fresh = decoder.tagger.kind.weight.clone()
    inherit(decoder, parent)
    assert torch.equal(decoder.tagger.kind.weight, fresh)
    assert decoder.tagger.tag.weight.tolist() == parent.weights["tagger.tag.weight"].tolist()


def test_a_discreet_run_learns_no_guess_at_a_person(model, folder):
    assert "homeless" not in [*model.vocabulary, *Checkpoint.load(folder / "run").labels.tags]


def test_a_name_that_no_caption_has_is_copied(model):
    for photo, name in zip(PHOTOS[4:], ["ruby", "emerald"], strict=True):
        result = model.caption(photo)
        assert (name in model.vocabulary, result.words[-1], any(result.unknown)) == (
            False,
            name,
            False,
        )
        again = model.explain(photo, result.text)
        np.testing.assert_allclose(again.attention, result.attention, 0, 1e-4)
    assert "ruby" not in model.caption(PHOTOS[4], exclude="rubies").words


def test_a_name_is_copied_once_however_eager_the_model_is(cli, folder, tmp_path):
    saved = Checkpoint.load(folder / "run")
    replace(saved, config=saved.config.updated({"model.eagerness": 50})).save(
        tmp_path / "m.safetensors"
    )
    result = Captioner.load(tmp_path / "m.safetensors").caption(PHOTOS[4])
    assert result.text.count("rub") == 1
    assert (
        cli("export", "--checkpoint", tmp_path / "m.safetensors", "--out", tmp_path / "m.onnx")[0]
        == 0
    )
    assert by_onnxruntime_alone(tmp_path / "m.onnx", PHOTOS[4:5])[0] == [result.text]


def test_an_added_word_is_said_as_typed_and_only_of_its_own_photos(cli, folder, tmp_path):
    file = make(tmp_path, {"names.txt": "\ufeffAcme  Tile = square\r\n\r\n"}) / "names.txt"
    call = ["add-words", "--file", file, "--checkpoint", folder / "run", "--out"]
    assert cli(*call, tmp_path / "mine.safetensors")[0] == 0
    live = Captioner.load(folder / "run")
    live.add_words("Acme Tile = square")
    for model in (live, Captioner.load(tmp_path / "mine.safetensors")):
        result = model.caption(square_photo("magenta", 1))
        assert "Acme Tile" in result.text
        assert len(result.attention) == len(result.grounding) == len(result.words)
        assert not any("Acme" in result.text for result in model.caption_many(PHOTOS))


def test_a_name_goes_where_training_put_names(model):
    assert model.caption(PHOTOS[0], include="Tom").text == "Tom sitting on a garnet"
    assert model.caption(PHOTOS[2], include="Biscuit").text.startswith("a dog named Biscuit sit")
    assert model.caption(PHOTOS[2], include="dog").words.count("dog") == 1


def test_a_photo_that_cannot_meet_the_demands_fails_alone(model, monkeypatch):
    write = TorchModel.write
    monkeypatch.setattr(TorchModel, "write", lambda *args: [[], *write(*args)[1:]])
    first, second = model.caption_many(PHOTOS[:2], min_words=6, max_words=6)
    assert (isinstance(first, CaptionerError), len(second.words)) == (True, 6)


def test_training_on_verdicts_moves_the_decoder_to_the_usable_caption(folder, model, tmp_path):
    options = {"data": folder / "captions.csv", "init_from": folder / "run", "device": "cpu"}
    options |= {"epochs": 1, "lr": 0.005, "batch_size": 16}
    options["verdicts"] = judged(folder, lambda rank: rank == 1)
    said = [*model.caption_many(PHOTOS[:4], top=2)]

    def lead_of_the_second(weight):
        best = captioner.train(**options, set={"loss.risk": weight}, out=tmp_path / str(weight))
        explain = Captioner.load(best).explain
        return np.mean(
            [
                explain(result.image, result.alternatives[0].text).log_prob
                - explain(result.image, result.text).log_prob
                for result in said
            ]
        )

    assert lead_of_the_second(100) > lead_of_the_second(0) + 0.5


def test_the_risk_is_the_share_of_a_photos_unusable_captions():
    chances = torch.tensor([0.1, 0.5, 0.3, 0.2, 0.9])
    slots, unusable = torch.tensor([0, 3, 1, 2, 6]), torch.tensor([1.0, 0, 0, 1, 0])
    found = risk(chances.log() / SHARPNESS, unusable, slots, (3, 3))
    assert found.tolist() == pytest.approx([1 / 6, 0, 0, 2 / 6, 0])


def test_verdicts_choose_the_caption_and_give_its_confidence(model, verified):
    taught = Captioner.load(verified)
    for photo in PHOTOS[:4]:
        first, second = (before := model.caption(photo, top=2)), before.alternatives[0]
        assert taught.explain(photo, first.text).confidence < 0.2
        assert taught.explain(photo, second.text).confidence > 0.8
        assert taught.caption(photo).text == second.text


@pytest.mark.parametrize("manner", [{}, {"style": "short"}, {"neutral": True}])
def test_explain_gives_a_caption_the_confidence_that_caption_gave(model, verified, manner):
    for writer in (model, Captioner.load(verified)):
        for photo, said in zip(PHOTOS, writer.caption_many(PHOTOS, **manner), strict=True):
            again = writer.explain(photo, said.text, **manner)
            assert again.confidence == pytest.approx(said.confidence, abs=1e-4)


def test_a_review_goes_by_the_verifiers_confidence(cli, folder, verified, tmp_path):
    photos, out = [folder / f"{i}.png" for i in range(4)], tmp_path / "c.csv"
    assert cli("caption", *photos, "--checkpoint", verified, "--output", out)[0] == 0
    expected = sorted(result.confidence for result in Captioner.load(verified).caption_many(photos))
    found = [row.confidence for row in read_rows(out, None, [], {})[0]]
    assert found == pytest.approx(expected, abs=1e-3)


def test_an_export_judges_and_tags_as_torch_does(cli, verified, tmp_path):
    assert cli("export", "--checkpoint", verified, "--out", tmp_path / "m.onnx")[0] == 0
    model, engine = Captioner.load(verified), Captioner.load(tmp_path / "m.onnx")
    texts = [result.text for result in model.caption_many(PHOTOS)]
    assert by_onnxruntime_alone(tmp_path / "m.onnx", PHOTOS)[0] == texts
    for how in ({}, {"style": "short"}, {"include": ["Tom", "ruby"], "neutral": True}):
        pairs = zip(
            *(writer.caption_many(PHOTOS, **how) for writer in (engine, model)), strict=True
        )
        for found, expected in pairs:
            assert_alike(found, expected)
            assert found.kind == expected.kind
            assert found.confidence == pytest.approx(expected.confidence, abs=1e-3)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("image,caption\n0.png,a dog", "needs the columns"),
        ("image,caption,usable\n0.png,a dog,maybe", "yes or no"),
        ("image,caption,usable\n0.png,a dog,1\n1.png,a cat,", "needs both"),
    ],
)
def test_bad_verdicts_get_one_line(cli, folder, tmp_path, table, reason):
    file, out = make(folder, {"bad.csv": table}) / "bad.csv", tmp_path / "m.safetensors"
    status, _, (line,) = cli("learn-verdicts", file, "--checkpoint", folder / "run", "--out", out)
    assert (status, "bad.csv" in line, reason in line, out.exists()) == (1, True, True, False)


def test_the_stored_files_of_a_model_that_copies_still_open(tmp_path):
    stored = ROOT / "tests/formats/v5"
    for name in ("verified.safetensors", "verified.onnx"):
        result = Captioner.load(stored / name).caption(PHOTOS[2], style="short")
        assert (result.text, result.kind) == ("one blue square", "drawing")
    run = make(tmp_path / "run", {p.name: p.read_bytes() for p in (stored / "run").iterdir()})
    captioner.train(**labelled(tmp_path) | {"epochs": 25}, out=run, resume=True)
    assert len((run / "metrics.jsonl").read_text().splitlines()) == 25


@torch.no_grad()
def test_a_words_probability_is_the_sum_over_the_ways_of_saying_it(folder):
    decoder = TorchModel.load(Checkpoint.load(folder / "run")).decoder
    torch.manual_seed(0)
    photos, pointer = Features(torch.randn(3, 17, WIDTH), (4, 4)), decoder.pointer
    _, keys, links = pointer(decoder.prompt(photos), decoder.embedding)[0]
    logits, mixed = torch.randn(3, known := len(decoder.output_bias)), torch.randn(3, 24)
    found = pointer.logits(logits, mixed, keys, links).softmax(1)

    expected = torch.cat([logits.exp(), torch.zeros(3, keys.shape[1])], 1)
    for p, c in (links[..., 2] == Offer.FOUND).nonzero().tolist():
        twin, kind, _ = links[p, c].tolist()
        score = logits[p, kind] + keys[p, c, :-1] @ pointer.query(mixed[p]) + keys[p, c, -1]
        expected[p, known + c if twin == START else twin] += score.exp()
    assert (links[..., 0] != START).any() and expected[:, known:].any()
    torch.testing.assert_close(found, expected / expected.sum(1, keepdim=True))


@pytest.mark.parametrize("found", [Offer.FOUND, Offer.HIDDEN])
def test_a_wanted_word_is_said_by_its_own_token_though_the_photo_finds_it_too(found):
    """The bank has "cubs" twice, as a word and as a plural, so both may be on offer."""
    tokenizer = Tokenizer((*SPECIALS, "two", "cubs"))
    text = copied(["two", "cubs"], ["cubs", "cubs"], [found, Offer.WANTED], tokenizer)
    assert text.tokens == [len(SPECIALS), len(tokenizer) + 1]


WORDS = st.sampled_from(["a", "red", "sea", "lion", "cub"])


@given(st.lists(WORDS, min_size=1), st.lists(st.lists(WORDS, max_size=3).map(" ".join), max_size=4))
def test_the_tokens_of_a_copied_caption_spell_it(words, candidates):
    tokenizer = Tokenizer((*SPECIALS, "a", "red", "sea"))
    text = copied(words, candidates, [Offer.FOUND] * len(candidates), tokenizer)
    entries = [*tokenizer.vocabulary, *candidates]
    spelt = " ".join(entries[token] for token in text.tokens).split()
    assert len(spelt) == len(words) == len(text.spans)
    for word, said in zip(words, spelt, strict=True):
        assert said == word or (said == SPECIALS[UNKNOWN] and word not in entries)


@given(st.lists(st.lists(st.integers(3, 7), min_size=1, max_size=6), min_size=1, max_size=4))
def test_the_loss_on_repeats_counts_the_words_already_said(captions):
    packed = pack([[[START, *tokens, END]] for tokens in captions])
    again = repeats(packed, torch.tensor([START, 3]))
    for p, tokens in enumerate(captions):
        for time, step in enumerate(packed.steps(p, 0)):
            expected = {*tokens[:time]} - {3, [*tokens, END][time]}
            assert {*again[step].tolist()} - {START} == expected
    assert unlikelihood(torch.tensor([[0.5, 0.75]]).log()).item() == pytest.approx(math.log(8))


@torch.no_grad()
def test_a_captions_chance_is_the_product_of_its_words():
    torch.manual_seed(0)
    verifier, signs, meanings = Verifier().eval(), torch.randn(4, SIGNS), torch.randn(4, 3 * AXES)
    by_word = [verifier(signs[[t]], meanings[[t]], torch.ones(1)).exp() for t in range(3)]
    whole = verifier(signs, meanings, torch.tensor([1.0, 1, 1, 0])).exp()
    assert whole.item() == pytest.approx(np.prod(by_word)) and 0 < whole < min(by_word)


def test_an_unbeaten_starting_model_is_kept_with_its_verifier(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "_validate", lambda _, m: {"val_cider": m.config.model.verifier})
    monkeypatch.delattr(WordEncoder, "__call__")  # there are no new words, so it needs no download
    table = folder / "slate.csv"
    table.write_text((folder / "captions.csv").read_text().replace("sitting", "lying"))
    start = ROOT / "tests/formats/v5/verified.safetensors"
    options = {"limit": 8, "epochs": 1, "set": {"data.max_vocabulary": 0}, "device": "cpu"}
    best = captioner.train(data=table, init_from=start, out=tmp_path, **options)
    assert Checkpoint.load(best).config == Checkpoint.load(start).config
    then, now = (Captioner.load(path).caption(PHOTOS[0]) for path in (start, best))
    assert (now.text, now.confidence) == (then.text, then.confidence)


def test_another_language_leaves_the_names_and_the_eagerness_behind(cli, folder, tmp_path):
    model = Captioner.load(folder / "run")
    model.add_words("Acme Tile = square")
    model.save(start := tmp_path / "start.safetensors")
    rewritten(start, start, lambda header, _: header["config"].update({"model.eagerness": 6}))
    rows = "".join(f"{i}.png,ein rotes feld\n" for i in range(16))
    table = make(folder, {"german.csv": f"image,caption\n{rows}"}) / "german.csv"
    call = ["train", "--data", table, "--init-from", start, "--out", tmp_path / "run", "--resume"]
    assert "a download of 1.1 GB" in "".join(cli(*call, "--epochs", 1)[2])
    assert cli(*call, "--epochs", 2)[0] == 0
    tuned = Checkpoint.load(tmp_path / "run")
    offered = {*np.array(tuned.word_bank.words)[tuned.word_bank.offered]}
    assert (offered, tuned.config.model.eagerness) == ({"rotes", "feld", "Acme Tile"}, 0)


def test_a_stored_bank_regains_its_names_by_fine_tuning(folder, tmp_path):
    old, settings = Checkpoint.load(ROOT / "tests/formats/v4/run"), {"model.names": 16}
    settings["data.discreet"] = True
    given = {"data": folder / "captions.csv", "names": folder / "names.txt", "set": settings}
    path = captioner.train(
        **given, init_from=old.name, epochs=20, batch_size=16, lr=0.02, out=tmp_path
    )
    assert replace(Checkpoint.load(path).config.model, names=0) == old.config.model
    assert "ruby" in Captioner.load(path).caption(PHOTOS[4]).words
