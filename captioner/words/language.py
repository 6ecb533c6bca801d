"""What the code may know of the language that a model writes. All words here are folded."""

from collections.abc import Collection, Iterable, Sequence

Words = Sequence[str]

SHORT = 3  # letters: a word with no more is seldom a noun, and one with fewer tells nothing


class Language:
    """This one knows nothing, and so suits every language. `English` knows a little."""

    code = ""  # as a checkpoint records it
    function_words: frozenset[str] = frozenset()
    articles = ("", "")  # the one before a consonant, and the one before a vowel
    before_a_name: Words = ()
    gendered: frozenset[str] = frozenset()
    guessing: Collection[tuple[str, ...]] = ()  # the phrases that `guesses` finds
    settings: frozenset[str] = frozenset()  # what a whole photo may be of, such as "kitchen"

    def singular(self, word: str) -> str:
        return word

    def plural(self, name: str) -> str:
        return name

    def stems(self, name: str) -> Iterable[str]:
        """What it may be the plural or the possessive of."""
        return ()

    def forms(self, word: str) -> set[str]:
        """All that excluding the word should exclude."""
        return {word}

    def without_possessive(self, word: str) -> str:
        return word

    def starts_with_vowel(self, word: str) -> bool:
        return False

    def is_action(self, word: str) -> bool:
        return False

    def nouns(self, vocabulary: Words) -> list[str]:
        """As far as their spelling tells."""
        return [word for word in vocabulary if len(word) > SHORT and word.isalpha()]

    def used_as_nouns(self, captions: Iterable[Words]) -> set[str]:
        """As far as their neighbours tell."""
        return {*self.nouns([*{word for words in captions for word in words}])}

    def things(self, words: Words, nouns: Collection[str]) -> list[bool]:
        """Which of a caption's words name a thing, for a model that has no word bank."""
        return [word in nouns for word in words]

    def is_thing(self, name: str, listed: bool) -> bool:
        """Whether a box can be drawn round it, given whether a word bank lists it as a thing."""
        return listed

    def about_the_picture(self, words: Words) -> int:
        """How many of a caption's first words speak of the picture itself, as "an old map" does."""
        return 0

    def whole_scene(self, words: Words) -> list[bool]:
        """Which of a caption's words speak of the picture as a whole, and of no place in it."""
        opening = self.about_the_picture(words)
        return [place < opening or word in self.settings for place, word in enumerate(words)]

    def names_label(self, words: Words, label: Words) -> bool:
        """Whether a caption names the thing that its photo is labelled as."""
        telling = [word for word in label if len(word) >= SHORT]
        return any(word in words for word in telling or label)

    def guesses(self, words: Words) -> bool:
        """Whether they guess at a person's origin, religion, health, means, weight or undress."""
        return False

    def neutral(self, words: Words) -> list[str]:
        """A training caption, as `--neutral` should write it."""
        return [*words]

    def before_a_quote(self, words: Words) -> Words:
        """What leads from a caption to the writing that it quotes."""
        return ()

    def named(self, words: Words, name: str, other: str) -> list[str] | None:
        """A training caption with one proper name put in, or two; None if it has no place."""
        return None


UNKNOWN_LANGUAGE = Language()
