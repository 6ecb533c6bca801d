"""The English that tells a caption's things from its words for the whole picture. All is folded."""

from collections.abc import Sequence

from captioner.words.english.grammar import FUNCTION_WORDS, is_action
from captioner.words.english.people import PERSONS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A word bank takes its things from WordNet, which files a sign under "communication" and has a
# noun for "hanging". These two lists mend that for the commonest words of the training captions.
ALSO_THINGS = _words(
    """sign signpost signal stoplight logo text label legend title headline advertisement badge
    symbol checkbox sidebar toolbar dropdown cartoon field lawn meadow desert wave peak skyline
    smoke flame shadow reflection racket wetsuit hoodie shorts smartphone coin gift nightstand
    guardrail rooftop leopard cherry astronaut biker boarder archer hunter superhero"""
)
NEVER_THINGS = _words(
    """hanging crossing cutting setting washing opening stands spread cut catch empty low modern
    upright straight glossy ancient still left right piece pieces row rows area center edge"""
)
# A caption that opens with one of these is speaking of the picture itself.
PICTURES = _words(
    """photo photograph picture image snapshot shot selfie portrait view panorama close-up closeup
    collage screenshot page webpage website drawing sketch cartoon comic
    illustration engraving woodcut rendering painting watercolor icon logo meme diagram flowchart
    infographic chart graph plot map document scan"""
)
# And "a screenshot of" one of these still is.
SCREENS = _words("page website dialog app interface window screen editor menu form panel post game")
AFTER_A_PICTURE = {"of", "with", "showing", ""}
PHRASE_ENDS = (FUNCTION_WORDS | AFTER_A_PICTURE) - {"and", "up", "very"}
# What a whole photo is of, or when it was taken. A street or a beach is only its ground.
SETTINGS = _words(
    """background backdrop room bathroom restroom washroom kitchen bedroom classroom office lobby
    library restaurant interior indoors outdoors city town village downtown countryside landscape
    scene night day dusk dawn twilight sunset sunrise winter"""
)


def is_thing(name: str, listed: bool) -> bool:
    """`listed` is what the word bank says."""
    also = name in ALSO_THINGS or name.removesuffix("s") in ALSO_THINGS
    return also or (listed and name not in NEVER_THINGS)


def about_the_picture(words: Sequence[str]) -> int:
    """How many words open it as "an old photo" and "a screenshot of a web page" do."""
    end = _phrase_end(words, 0, PICTURES)
    if end and [*words[end : end + 1]] == ["of"]:
        names = SCREENS if words[end - 1] == "screenshot" else PICTURES
        return max(end, _phrase_end(words, end + 1, names))
    return end


def _phrase_end(words: Sequence[str], start: int, names: frozenset[str]) -> int:
    """Of the phrase at `start`, if it ends in one of the names, and otherwise 0.

    Neither "a photo on a wall" nor "a boy drawing with crayons" counts.
    """
    padded, end = [*words, "", ""], start + 1
    while padded[end] not in PHRASE_ENDS:
        end += 1
    before, last = ["", *padded][end - 1 : end + 1]
    named = last.removesuffix("s") in names or f"{before}-{last}" in names
    is_doing = before in PERSONS and is_action(last)
    return end if named and not is_doing and padded[end] in AFTER_A_PICTURE else 0
