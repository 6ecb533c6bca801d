import io
import json
import random
import sys
from types import SimpleNamespace

import pytest
import sacrebleu
from conftest import SAMPLES, make
from hypothesis import given
from hypothesis import strategies as st

from captioner import CaptionerError, Translator
from captioner.cli import main
from captioner.config import DataConfig
from captioner.datasets.readers.parallel import Pair, read_pairs
from captioner.evaluation.metrics.translations import TranslationScorer
from captioner.formats.checkpoint import Checkpoint
from captioner.words.splitting import join_sentence, split_sentence

LANGUAGES = DataConfig(source="en", target="de")
WORDS = {"red": "rot", "green": "grün", "dog": "hund", "cat": "katze", "and": "und", "big": "groß"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Word for word, with a name here and there that occurs only once."""
    rng, files = random.Random(0), {}
    for split, count in {"train": 900, "val": 30, "test": 40}.items():
        sources = [rng.sample([*WORDS, f"{split}{i}"], rng.randint(3, 6)) for i in range(count)]
        files[f"{split}.en"] = "".join(" ".join(words) + " .\n" for words in sources)
        targets = ([WORDS.get(word, word) for word in words] for words in sources)
        files[f"{split}.de"] = "".join(" ".join(words) + " .\n" for words in targets)
    return make(tmp_path_factory.mktemp("corpus"), files)


def training(corpus, attention, epochs):
    settings = [f"model.{layer}_size=32" for layer in ("annotation", "embedding", "state")]
    settings += [f"model.{kind}dropout=0.05" for kind in ("", "word_", "channel_")]
    settings += ["train.precision=float32", "search.max_words=9", "model.attention_size=32"]
    call = ["train", "--data", corpus, "--source", "en", "--target", "de", "--attention", attention]
    call += ["--epochs", epochs, "--batch-size", 30, "--lr", 0.02]
    return [str(part) for part in call + [x for s in settings for x in ("--set", s)]]


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bahdanau")
    assert main([*training(corpus, "bahdanau", 7), "--out", str(folder)]) == 0
    return folder


@pytest.mark.parametrize(
    ("plain", "moses"),
    [
        ("A man's dog doesn't run.", "A man &apos;s dog doesn &apos;t run ."),
        ('"Stop!" (he said), 3.5 t-shirts', "&quot; Stop ! &quot; ( he said ) , 3.5 t-shirts"),
        ("Tom & Jerry: 50%", "Tom &amp; Jerry : 50 %"),
    ],
)
def test_plain_and_tokenised_text_give_the_same_tokens_and_come_back_plain(plain, moses):
    assert split_sentence(plain) == split_sentence(moses)
    assert join_sentence(split_sentence(moses)) == plain


def test_typographic_quotes_decomposed_accents_and_invisible_marks():
    assert split_sentence("\ufeff„Gru\u0308n“\u200b man’s\u00a0hat") == split_sentence(
        '"Grün" man\'s hat'
    )


@given(st.text(st.sampled_from("ab ß.,'\"(-3猫\t") | st.characters(), max_size=30))
def test_tokens_hold_no_space_and_lose_no_letter(text):
    tokens = split_sentence(text)
    assert all(token and " " not in token for token in tokens)
    assert all(letter in "".join(tokens) for letter in "abß猫3" if f" {letter} " in f" {text} ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_files_as_they_are_really_saved(tmp_path, encoding, end):
    english, german = f"one\u2028line{end}{end}two", f"grün{end}leer{end}zwei{end}{end}"
    make(tmp_path, {"val.en": english.encode(encoding), "val.de": german.encode(encoding)})
    found = read_pairs([tmp_path], LANGUAGES)["val"]
    assert found == [Pair("one\u2028line", "grün"), Pair("two", "zwei")]


def test_files_that_name_no_split_are_split_by_sentence_however_they_are_given(tmp_path):
    text = "".join(f"sentence {i % 200}\n" for i in range(400))
    make(tmp_path, dict.fromkeys(["news.en", "news.de", "a.txt", "b.txt"], text))
    ways = [[""], ["news"], ["news.de"], ["news.en", "news.de"], ["a.txt", "b.txt"]]
    first, *others = (read_pairs([tmp_path / name for name in way], LANGUAGES) for way in ways)
    assert others == [first] * 4
    assert all(first.values())
    assert sum(len(set(pairs)) for pairs in first.values()) == 200  # no repeat crosses splits


@pytest.mark.parametrize(
    ("files", "flags", "status", "message"),
    [
        ({"a.en": "x\n" * 3, "a.de": "y\n" * 2}, "--source en --target de", 1, "has 3 lines and"),
        ({"a.en": "x\n"}, "--source en --target de", 1, "a.de: No such file"),
        ({"a.en": "x\n"}, "--source fr --target de", 1, "no files named like train.fr"),
        ({}, "--source en", 2, "both --source and --target"),
        ({}, "--source en --target de --set model.annotation_size=33", 2, "even width"),
        ({}, "--source en --target de --init-from soft", 2, "not for translation"),
    ],
)
def test_a_mistake_in_training_gets_one_line(cli, tmp_path, files, flags, status, message):
    found, _, (error,) = cli("train", "--data", make(tmp_path, files), *flags.split())
    assert (found, message in error) == (status, True)


def test_ordinary_text_is_translated_and_an_unknown_word_is_copied(run):
    result = Translator.load(run).translate("Big Zoltán AND green cat.")
    assert result.text == "groß Zoltán und grün katze."
    assert result.unknown == [False, True, False, False, False, False]
    assert result.attention.shape == (6, 6)
    with pytest.raises(CaptionerError, match="limit of 256"):
        Translator.load(run).translate("dog " * 300)


def test_one_line_comes_out_for_each_line_in(cli, run, monkeypatch):
    lines = f"Red dog and cat.\r\n\r\n{'dog ' * 300}\r\nbig green dog .".encode("utf-8-sig")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    status, out, (error,) = cli("translate", "--checkpoint", run)
    assert (status, out) == (1, ["rot hund und katze.", "", "", "groß grün hund."])
    assert "line 3" in error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pipe_gets_each_answer_before_its_next_line_unless_it_is_utf_16(
    cli, run, monkeypatch, capsys, encoding
):
    data, answers = "red dog .\nbig grün cat .\n".encode(encoding), []
    chunks = [data[i : i + 5] for i in range(0, len(data), 5)]

    def read1(_):
        answers.append(capsys.readouterr().out)
        return chunks.pop(0) if chunks else b""

    pipe = SimpleNamespace(isatty=lambda: False, buffer=SimpleNamespace(read1=read1))
    monkeypatch.setattr(sys, "stdin", pipe)
    _, rest, _ = cli("translate", "--checkpoint", run)
    first, second = "".join(answers).splitlines() + rest
    assert ("hund" in first, "katze" in second) == (True, True)
    assert ("hund" in answers[2]) == (encoding == "utf-8")


def test_json_and_the_alignment_matrix(cli, run, tmp_path):
    call = ["translate", "red $x$ ../dog.", "--checkpoint", run, "--json", "--maps", "--overlay"]
    status, (line,), _ = cli(
        *call, tmp_path, "--overlay-format", "svg", "--top", 2, "--html", tmp_path / "page.html"
    )
    found = json.loads(line)
    assert (status, len(found["words"][0]["attention"])) == (0, len(found["source"]))
    assert (found["translation"].split()[0], len(found["alternatives"])) == ("rot", 1)
    assert json.dumps(found["translation"]) in (tmp_path / "page.html").read_text("utf-8")
    (picture,) = tmp_path.glob("*.svg")
    assert picture.name == "1-red-x-dog.svg"
    assert ">rot<" in picture.read_text("utf-8")


def test_each_command_refuses_the_other_kind_of_model(cli, run):
    for call in (
        ["caption", SAMPLES, "--checkpoint", run],
        ["translate", "a", "--checkpoint", "soft"],
    ):
        status, _, (error,) = cli(*call)
        assert (status, "a model for" in error) == (2, True)
    assert json.loads(cli("inspect", run, "--json")[1][0])["task"] == "translation"


def test_inspect_counts_the_pairs(cli, corpus):
    _, (line,), _ = cli("inspect", corpus, "--source", "en", "--target", "de", "--json")
    assert json.loads(line)["splits"] == {"train": 900, "val": 30, "test": 40}


def test_init_from_adds_words_to_both_languages(cli, run, tmp_path):
    for split in ("train", "val", "test"):
        make(tmp_path, {f"{split}.en": "red fox .\n" * 2, f"{split}.de": "rot fuchs .\n" * 2})
    call = ["train", "--data", tmp_path, "--init-from", run, "--lr", 0, "--epochs", 1]
    assert cli(*call, "--out", tmp_path / "run")[0] == 0
    before, after = Checkpoint.load(run), Checkpoint.load(tmp_path / "run")
    assert after.source_tokenizer.vocabulary == (*before.source_tokenizer.vocabulary, "fox")
    assert after.tokenizer.vocabulary == (*before.tokenizer.vocabulary, "fuchs")
    assert (
        Translator.load(tmp_path / "run").translate("big cat and dog.").text
        == "groß katze und hund."
    )


def test_bleu_is_sacrebleus_over_the_whole_split():
    rng = random.Random(0)
    texts, references = (
        [" ".join(rng.choices("aAbc", k=rng.randint(1, 9))) + "." for _ in range(50)]
        for _ in range(2)
    )
    expected = sacrebleu.corpus_bleu(texts, [references], lowercase=True).score
    assert 0 < TranslationScorer(references)(texts)["bleu"] == pytest.approx(expected)


def test_evaluate_and_compare_agree_and_attention_beats_the_fixed_vector(
    cli, run, corpus, tmp_path
):
    assert cli(*training(corpus, "cho", 1), "--out", tmp_path / "cho")[0] == 0
    _, (line,), _ = cli("evaluate", "--data", corpus, "--checkpoint", run, "--json")
    figures = ["--figure", tmp_path / "maps.svg", "--lengths", tmp_path / "lengths.svg"]
    _, (table,), _ = cli("compare", run, tmp_path / "cho", "--data", corpus, "--json", *figures)
    bahdanau, cho = json.loads(table)["runs"]
    assert 90 < json.loads(line)["bleu"] == pytest.approx(bahdanau["bleu"]["score"]["value"])
    assert cho["bleu"]["difference"]["high"] < -20
    assert all(">cho<" in path.read_text("utf-8") for path in figures[1::2])


def test_forward_gives_a_translations_own_probabilities_and_alignment(run):
    model, sources = Translator.load(run), ["red dog and cat .", "big cat ."]
    results = [*model.translate_many(sources)]
    found = model.forward(sources, [result.text for result in results])
    for row, result in enumerate(results):
        words, places = result.attention.shape
        assert found.log_probs[row].sum().item() == pytest.approx(result.log_prob, abs=1e-4)
        assert found.attention[row, :words, :places].detach().numpy() == pytest.approx(
            result.attention, abs=1e-5
        )
