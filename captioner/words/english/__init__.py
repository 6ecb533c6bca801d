"""All that the code knows of English. A model in another language never passes through it."""

from collections.abc import Mapping

from captioner.words.english import grammar, people, scenes, wording
from captioner.words.language import UNKNOWN_LANGUAGE, Language

FOREIGN_TOO = {"a", "an", "as", "do", "he", "her", "in", "is", "man", "men", "on", "to", "was"}
COMMON = (grammar.FUNCTION_WORDS | grammar.COLOURS | people.PERSONS) - FOREIGN_TOO
LEAST_COMMON = 0.06  # of all words


class English(Language):
    code = "en"
    function_words = grammar.FUNCTION_WORDS
    articles = ("a", "an")
    before_a_name = grammar.BEFORE_A_NAME
    gendered = people.GENDERED
    guessing = people.GUESSING
    settings = scenes.SETTINGS

    singular = staticmethod(grammar.singular)
    plural = staticmethod(grammar.plural)
    stems = staticmethod(grammar.stems)
    forms = staticmethod(grammar.forms)
    without_possessive = staticmethod(grammar.without_possessive)
    starts_with_vowel = staticmethod(grammar.takes_an)
    is_action = staticmethod(grammar.is_action)
    nouns = staticmethod(grammar.nouns)
    used_as_nouns = staticmethod(grammar.used_as_nouns)
    things = staticmethod(grammar.things)
    is_thing = staticmethod(scenes.is_thing)
    about_the_picture = staticmethod(scenes.about_the_picture)
    names_label = staticmethod(wording.names_label)
    guesses = staticmethod(people.guesses)
    neutral = staticmethod(people.neutral)
    before_a_quote = staticmethod(grammar.before_a_quote)
    named = staticmethod(people.named)


ENGLISH = English()


def language_of(uses: Mapping[str, float]) -> Language:
    """From how often each folded word occurs."""
    common = sum(uses.get(word, 0) for word in COMMON)
    return ENGLISH if common >= LEAST_COMMON * sum(uses.values()) else UNKNOWN_LANGUAGE
