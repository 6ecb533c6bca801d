import gzip
import os
import random
import shlex
import shutil
import signal

import pytest
from nltk.translate.bleu_score import brevity_penalty
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from captioner.datasets.readers.layouts import read_datasets
from captioner.evaluation.metrics.captions import CaptionScorer, treebank_words
from captioner.evaluation.metrics.meteor import meteor
from captioner.evaluation.metrics.translations import TranslationScorer
from captioner.words.splitting import folded_words, join_words

REAL = ("flickr8k", "coco-subset", "coco-tiny")

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="the COCO toolkit needs Java")
needs_sh = pytest.mark.skipif(os.name != "posix", reason="the stand-in for Java is a script")


def toolkit_tokens(texts):
    return PTBTokenizer().tokenize(
        {i: [{"caption": t} for t in captions] for i, captions in enumerate(texts)}
    )


def toolkit_scores(references, captions):
    scores = {f"bleu{n}": s for n, s in enumerate(Bleu().compute_score(references, captions)[0], 1)}
    scores["rouge_l"] = Rouge().compute_score(references, captions)[0]
    scores["cider"] = Cider().compute_score(references, captions)[0]
    return {name: 100 * score for name, score in scores.items()}


@pytest.fixture(scope="module")
def real(datasets):
    """By dataset: one caption of each photo and its others, raw and as the toolkit cuts them."""
    splits = {name: read_datasets([datasets / name]).split("val") for name in REAL}
    tokens = iter(
        toolkit_tokens([p.captions for photos in splits.values() for p in photos]).values()
    )
    found = {}
    for name, photos in splits.items():
        cut = dict(zip(range(len(photos)), tokens, strict=False))
        found[name] = (
            ([photo.captions[0] for photo in photos], [photo.captions[1:] for photo in photos]),
            (
                {i: captions[1:] for i, captions in cut.items()},
                {i: captions[:1] for i, captions in cut.items()},
            ),
        )
    return found


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "java").write_text(f'#!/bin/sh\n[ "$1" = -version ] && exit\n{script}\n')
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@needs_java
@pytest.mark.parametrize("name", REAL)
def test_scores_match_the_toolkit_on_raw_real_captions(real, name):
    (captions, references), tokens = real[name]
    assert CaptionScorer(references)(captions) == pytest.approx(toolkit_scores(*tokens), abs=0.1)


@needs_java
@needs_sh
def test_meteor_matches_the_toolkit_even_in_a_german_locale(real, fake_java, tmp_path, monkeypatch):
    # Loading the paraphrases takes most of its time, so both runs get a short list of them.
    table, calls = tmp_path / "paraphrases.gz", tmp_path / "calls"
    table.write_bytes(gzip.compress(b"0.5\na man\na person\n"))
    java = shlex.join([shutil.which("java"), "-XX:TieredStopAtLevel=1"])
    fake_java(f'echo "$@" >> "{calls}"; exec {java} "$@" -a "{table}"')
    (captions, references), tokens = real["coco-subset"]
    expected = 100 * Meteor().compute_score(*tokens)[0]
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    assert meteor(captions, references) == pytest.approx(expected, abs=0.1)
    theirs, ours = calls.read_text().splitlines()
    assert theirs.partition(".jar")[2] == ours.partition(".jar")[2] and "-Xmx2G" in ours


@needs_sh
def test_an_interrupted_meteor_stops_its_program(fake_java, tmp_path):
    fake_java(f'read line; echo $$ > "{tmp_path}/pid"; kill -TERM $PPID; exec sleep 600')
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the command line does
    try:
        with pytest.raises(KeyboardInterrupt):
            meteor(["a dog"], [["a dog"]])
    finally:
        signal.signal(signal.SIGTERM, before)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@needs_sh
@pytest.mark.parametrize("script", ["exit 1", "read line; echo 1 2; read line"])
def test_meteor_is_left_out_if_its_program_stops(fake_java, script):
    fake_java(script)
    assert meteor(["a dog"], [["a dog"]]) is None


def test_meteor_is_left_out_without_java(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert meteor(["a dog"], [["a dog"]]) is None


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_the_toolkit_on_short_and_repetitive_captions(seed):
    rng = random.Random(seed)

    def sentence(shortest, longest):
        words = rng.choices(["a", "dog", "runs", "on", "grass"], k=rng.randint(shortest, longest))
        return " ".join(words)

    captions = [sentence(0, 5 + seed) for _ in range(40)]
    references = [[sentence(1, 14) for _ in range(rng.randint(1, 5))] for _ in captions]
    expected = toolkit_scores(dict(enumerate(references)), {i: [c] for i, c in enumerate(captions)})
    assert CaptionScorer(references)(captions) == pytest.approx(expected, abs=0.01)

    counted = BleuScorer()
    for caption, theirs in zip(captions, references, strict=True):
        counted += (caption, theirs)
    counted.compute_score(option="closest")
    penalty = brevity_penalty(counted._reflen, counted._testlen)
    plain = {f"bleu{n}_no_brevity": expected[f"bleu{n}"] / penalty for n in (1, 2, 3, 4)}
    assert penalty < 1 or seed > 5
    assert CaptionScorer(references).unpenalised(captions) == pytest.approx(
        plain | {"brevity_penalty": penalty}, abs=0.01
    )


@needs_java
def test_words_match_stanfords_tokeniser():
    texts = [
        "A dog's ball, and the dogs' bowl.",
        "A dog 's mouth is n't open .",
        'A sign says "STOP". A man cannot cross!',
        "Two t-shirts - red; blue: $3.50 & 1,000 more...",
        "A cat (black) isn’t here?",
        "A “red” bus—a big one… It says ‘stop’ – or «halt».",
        "A sign • with § 3 · and more",
    ]
    expected = [
        captions[0].split() for captions in toolkit_tokens([[text] for text in texts]).values()
    ]
    assert [treebank_words(text) for text in texts] == expected


def test_unspaced_captions_are_scored_by_character():
    scores = CaptionScorer([["一只狗在跑。"], ["两只猫在睡觉"]])(["一只狗在跑", "两只猫在吃饭"])
    assert scores["bleu1"] == pytest.approx(100 * 9 / 11)


OTHER_SCRIPTS = [
    "एक कुत्ता घास पर दौड़ रहा है।",
    "एक कुत्ता घास पर है| वह दौड़ रहा है॥",
    "একটি কুকুর ঘাসের উপর দৌড়াচ্ছে।",
    "\u200fكلب أسود، يجري؛ على العشب؟",
    "ایک کتا گھاس پر دوڑ رہا ہے۔",
    "Շունը վազում է կանաչ խոտի վրայով։",
    "ውሻ፡በሣር፡ላይ፡ይሮጣል።",
    "ခွေး တစ်ကောင် မြက်ပေါ်၊ ပြေးနေသည်။",
    "ཁྱི་ཞིག་རྩྭ་ཐང་དུ་རྒྱུག།",
    "「犬」が（草の上を）走る・跳ぶ～。",
    "잔디 위의 개. 아주 빨리 달린다.",
    "¿Un perro «negro» corre? ¡Sí!",
    "Ein „gru\u0308ner“ Ball liegt im Gras.",
]


@pytest.mark.parametrize("reference", OTHER_SCRIPTS, ids=range(len(OTHER_SCRIPTS)))
def test_a_perfect_caption_scores_100_in_any_script(reference):
    as_a_model_writes_it = join_words(folded_words(reference))
    scores = CaptionScorer([[reference], ["a b c d"]])([as_a_model_writes_it, "a b c d"])
    assert (scores["bleu4"], scores["rouge_l"], scores["cider"]) == pytest.approx((100, 100, 1000))


@pytest.mark.parametrize("text", [OTHER_SCRIPTS[i] for i in (0, 4, 6)], ids=range(3))
def test_a_perfect_translation_scores_100_in_any_script(text):
    assert TranslationScorer([text])([text])["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("references", "warns"),
    [([["a dog", "a pup"]], True), ([["a dog"]] * 2, True), ([["a dog"], ["a cat"]], False)],
)
def test_a_cider_that_can_only_be_zero_gets_a_warning(monkeypatch, references, warns):
    lines = []
    monkeypatch.setattr("captioner.evaluation.metrics.captions.log.warning", lines.append)
    scores = CaptionScorer(references)([captions[0] for captions in references])
    assert (scores["cider"] == 0, len(lines)) == (warns, warns)
