"""The names of visible things, from WordNet's database files (Miller 1995).

NLTK's reader cannot open Debian's /usr/share/wordnet, which has no `lexnames` or `index.sense`, and
it wants NLTK's own copy of WordNet beside any other. So the two files of nouns are read here.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from captioner import files
from captioner.errors import CaptionerError
from captioner.words.splitting import folded_words

# WordNet's numbers for its files of nouns.
ANIMAL, ARTIFACT, BODY, FOOD, LANDSCAPE, PERSON, PLANT, SUBSTANCE = 5, 6, 8, 13, 17, 18, 20, 27
NAMED = (ANIMAL, ARTIFACT, FOOD, LANDSCAPE, PLANT)
GENERAL = 3  # the few nouns at the top, such as "animal" and "person"
TOPMOST = ("animal", "plant", "food", "person")  # of those, the ones that captions use
UNSEEN = {"taxonomic group", "drug", "microorganism", "biological group", "agent", "particle"}
# Of people we name only what they do, which their dress or their tools may show.
ROLES = {"skilled worker", "athlete", "musician", "astronaut", "photographer", "diver"}
MOST_WORDS = 3


class Sense(NamedTuple):
    file: int
    words: list[str]
    parent: str  # where the sense that it is a kind of stands in the file; "" at the top
    plain: bool  # it is not slang, a slur, a trade name or one named individual

    @property
    def name(self) -> str:
        return self.words[0]

    @property
    def is_topmost(self) -> bool:
        return self.file == GENERAL and self.name in TOPMOST


class WordNet:
    def __init__(self, folder: Path) -> None:
        try:
            self.senses = {row[0]: _sense(row) for row in _rows(folder / "data.noun")}
            # Each noun's senses, commonest first.
            self.nouns = {
                row[0].replace("_", " "): [self.senses[place] for place in row[-int(row[2]) :]]
                for row in _rows(folder / "index.noun")
            }
        except (ValueError, LookupError):
            raise CaptionerError(f"{folder}: its files are not in WordNet's format") from None

    def kinds(self, sense: Sense) -> Iterator[Sense]:
        """The sense itself, and then ever more general ones."""
        for _ in range(32):  # WordNet is 20 deep, and a damaged file might loop
            yield sense
            if sense.parent not in self.senses:
                return
            sense = self.senses[sense.parent]

    def is_thing(self, word: str) -> bool:
        """Whether one of its common senses could have a box drawn round it."""
        visible = (*NAMED, BODY, PERSON, SUBSTANCE, GENERAL)
        return any(sense.file in visible for sense in self.nouns.get(word, [])[:3])

    def names(self, common: Collection[str]) -> dict[str, list[Sense]]:
        """Each name, with those of its common senses that are things.

        A sense gives its first name, and any other that is among the `common` words.
        """
        names = {}
        for word, senses in self.nouns.items():
            things, spelt = [*filter(self._is_named, senses[:3])], folded_words(word)
            if not things or " ".join(spelt) != word or len(spelt) > MOST_WORDS or len(word) < 3:
                continue
            # Thousands of plants have a name of several words, which few people would know.
            obscure = len(spelt) > 1 and things[0].file in (PLANT, PERSON)
            if word in common or (word == things[0].name and not obscure):
                names[word] = things
        return names

    def _is_named(self, sense: Sense) -> bool:
        above = {kind.name for kind in self.kinds(sense)}
        seen = sense.file in NAMED or (sense.file == PERSON and bool(above & ROLES))
        return seen and sense.plain and "physical entity" in above and not above & UNSEEN


def _rows(path: Path) -> Iterator[list[str]]:
    """The licence's lines start with spaces, and a definition follows the bar."""
    lines = files.read_text(path).splitlines()
    return (line.partition("|")[0].split() for line in lines if line[:1].strip())


def _sense(row: list[str]) -> Sense:
    end = 4 + 2 * int(row[3], 16)
    links = [*zip(row[end + 1 :: 4], row[end + 2 :: 4], strict=True)]
    parent = next((place for kind, place in links if kind == "@"), "")
    plain = not any(kind in (";u", "@i") for kind, _ in links)
    return Sense(int(row[1]), [w.replace("_", " ").lower() for w in row[4:end:2]], parent, plain)
