import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captioner.words.splitting import as_sentence, folded_words, join_words, split_words
from captioner.words.tokenizers import SPECIALS, UNKNOWN, Tokenizer


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A dog, in a T-shirt.", "a dog in a t-shirt"),
        ("A dog 's ball is n't a dog’s bowl", "a dog's ball isn't a dog's bowl"),
        ("A 'stop' sign at 3:30, for 1,000 or 2.5", "a stop sign at 3:30 for 1,000 or 2.5"),
        ("Un cafe\u0301 à Straße", "un café à straße"),
        ("Собака бежит!", "собака бежит"),
        ("कुत्ता घास में दौड़ता है।", "कुत्ता घास में दौड़ता है"),
        ("كَلْبٌ يَجْرِي", "كَلْبٌ يَجْرِي"),
        ("سگ می\u200cدود", "سگ می\u200cدود"),
        ("犬がボールで遊ぶ。", "犬 が ボ ー ル で 遊 ぶ"),
        ("<end> <unknown>", "end unknown"),
    ],
)
def test_words(text, words):
    assert folded_words(text) == unicodedata.normalize("NFC", words).split()


def test_unspaced_scripts_print_without_spaces():
    assert join_words(folded_words("一只狗 and a cat")) == "一只狗 and a cat"


@given(st.text())
def test_no_letter_or_digit_is_lost_and_no_word_holds_a_space(text):
    def letters(text):
        return [c for c in text if unicodedata.category(c)[0] in "LN"]

    words = split_words(text)
    assert letters("".join(words)) == letters(unicodedata.normalize("NFC", text))
    assert all(word.split() == [word] for word in words)


def test_the_vocabulary_keeps_the_commonest_words():
    captions = [["b", "a", "c"], ["b", "a", "d", "d"], ["b"]]
    tokenizer = Tokenizer().extended(captions, min_count=2, size=10)
    assert tokenizer.vocabulary == (*SPECIALS, "b", "a", "d")
    assert tokenizer.encode(["A", "c"]) == (["A", "c"], [4, UNKNOWN], [range(1), range(1, 2)])
    assert Tokenizer().extended(captions, min_count=1, size=2).vocabulary == (*SPECIALS, "b", "a")


def test_sentences():
    assert [as_sentence(t) for t in ("a dog on TV", "élan", "一只狗")] == [
        "A dog on TV.",
        "Élan.",
        "一只狗。",
    ]
