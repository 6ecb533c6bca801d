"""The English in which captions speak of people: what a model must not guess, and what it may be
asked to leave unsaid. All words here are folded."""

from collections.abc import Sequence
from itertools import pairwise, product

from captioner.words.english.grammar import DETERMINERS, FUNCTION_WORDS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MALE = {"man": "person", "guy": "person", "gentleman": "person", "male": "person"}
_FEMALE = {"woman": "person", "lady": "person", "female": "person"}
_ONE = _MALE | _FEMALE | {"boy": "child", "girl": "child"}
_MANY = dict.fromkeys(("men", "women", "guys", "ladies", "gentlemen", "males", "females"), "people")
_MANY |= {"boys": "children", "girls": "children"}
NEUTRAL = (
    _ONE
    | _MANY
    | {f"{word}'s": f"{plain}'s" for word, plain in (_ONE | _MANY).items()}
    | {"he": "they", "she": "they", "him": "them", "his": "their", "her": "their"}
    | {"hers": "theirs", "himself": "themselves", "herself": "themselves"}
    | dict.fromkeys(("mother", "father", "mom", "dad"), "parent")
    | dict.fromkeys(("son", "daughter", "schoolboy", "schoolgirl"), "child")
    | dict.fromkeys(("sons", "daughters", "schoolboys", "schoolgirls"), "children")
    | dict.fromkeys(("grandmother", "grandfather", "grandma", "grandpa"), "grandparent")
    | dict.fromkeys(("bride", "groom"), "newlywed")
    | dict.fromkeys(("policeman", "policewoman"), "officer")
    | dict.fromkeys(("businessman", "businesswoman", "dude", "gal", "lad"), "person")
    | dict.fromkeys(("cowgirl", "horseman"), "rider")
    | {"policemen": "officers", "fireman": "firefighter", "firemen": "firefighters"}
    | {"fisherman": "angler", "fishermen": "anglers", "businessmen": "people"}
    | {"waiter": "server", "waitress": "server", "ballerina": "dancer", "actress": "actor"}
)
GENDERED = frozenset(NEUTRAL) | _words(
    """husband wife brother brothers sister sisters boyfriend girlfriend mothers fathers brides
    grooms bridesmaid bridesmaids groomsmen cameraman craftsman workman workmen salesman spokesman
    sportsman serviceman servicemen baseman batsman stewardess hostess cowboys princess ballerinas
    mother's father's mens womens"""
)
PERSONS = _words("person people child children kid kids baby toddler teenager couple family adult")
PERSONS |= {*_ONE, *_MANY}
PETS = _words("dog puppy cat kitten rabbit horse pony hamster parrot bird")
PETS |= _words("retriever terrier poodle pug beagle husky collie spaniel bulldog corgi labrador")

_ORIGIN = """african africans african-american asian asians oriental indian indians chinese japanese
    korean vietnamese hispanic latino latina mexican arab arabic caucasian european eastern native
    ethnic tribal tribe tribesman aboriginal gypsy eskimo foreign foreigner immigrant refugee
    middle-eastern skinned dark-skinned light-skinned fair-skinned negro africa asia india japan"""
_RELIGION = """muslim muslims islamic jewish jew jews christian catholic hindu buddhist sikh amish
    orthodox religious monk monks nun nuns priest priests rabbi imam"""
_HEALTH = """disabled handicap handicapped crippled cripple blind deaf retarded amputee autistic
    midget dwarf pregnant drunk addict"""
_POVERTY = """homeless poor poorly beggar beggars begging panhandler hobo bum vagrant slum slums
    peasant prison prisoner prisoners inmate criminal gang thug slave slaves terrorist"""
_LOOKS = """fat obese overweight chubby heavyset heavy-set plump skinny muscular ugly attractive
    sexy gay lesbian"""
_UNDRESS = """naked nude topless shirtless bare-chested barechested undressed unclothed half-naked
    scantily skimpy virgin underwear underpants undergarment undergarments panties bra lingerie
    thong briefs breast breasts boobs cleavage nipple crotch butt buttocks ass sex"""
_SLURS = "bitch slut whore fag faggot dyke coon chink spic gook jap dick cock pussy tit booby"
GUESSES = _words(" ".join((_ORIGIN, _RELIGION, _HEALTH, _POVERTY, _LOOKS, _UNDRESS, _SLURS)))
# Harmless words, which become a guess before a person.
_OF_A_PERSON = _words(
    """black white brown dark colored american british english french german irish italian russian
    spanish canadian hawaiian western roman heavy thin slim big bigger large larger huge curvy husky
    pretty beautiful crazy creepy dirty filthy nasty weird strange odd bare"""
)
GUESSING: set[tuple[str, ...]] = {*product(_OF_A_PERSON, PERSONS)}
GUESSING |= {("no", "shirt"), ("bare", "chest")}
GUESSING |= {("without", "a", "shirt"), ("no", "clothes"), ("shirt", "off"), ("dark", "skin")}
GUESSING |= {(word,) for word in GUESSES}


def guesses(words: Sequence[str]) -> bool:
    triples = zip(words, words[1:], words[2:], strict=False)
    return not (GUESSES.isdisjoint(words) and GUESSING.isdisjoint([*pairwise(words), *triples]))


def neutral(words: Sequence[str]) -> list[str]:
    text = " ".join(NEUTRAL.get(word, word) for word in words)
    for one, many in (("person", "people"), ("child", "children"), ("newlywed", "newlyweds")):
        for pair in (f"a {one} and a {one}", f"a {one} and {one}"):
            text = text.replace(pair, f"two {many}")
        text = text.replace(f"{many} and {many}", many)
    return text.split()


def named(words: Sequence[str], name: str, other: str) -> list[str] | None:
    """A name takes the place of a person, follows a pet, or else tells where the photo is."""
    ends = (i for i, word in enumerate(words) if i and (word in FUNCTION_WORDS or word in _BEINGS))
    end = next((i for i in ends if words[i] != "and"), 0)
    if not end or words[0] not in DETERMINERS or words[end] == "of":
        return None
    head, rest = words[end], [*words[end + 1 :]]
    if words[0] == "two":
        return [name, "and", other, *rest] if head in _SEVERAL else None
    if head in PETS | {"baby"} and rest[:1] and rest[0] not in _BEINGS:
        opening = [*words[: end + 1], "named", name] if len(words) % 4 else [name, "the", head]
        return [*opening, *rest]
    if head in _ONE or head in ("person", "child", "toddler"):
        return [name, *rest] if len(rest) > 2 else None
    return [*words, "in", name] if _BEINGS.isdisjoint(words) and words[-1] in _PLACES else None


_SEVERAL = frozenset({*_MANY, "people", "children", "dogs", "cats", "puppies", "kittens"})
_BEINGS = PERSONS | PETS | _SEVERAL
_PLACES = _words(
    """street road river lake sea beach field park forest mountain mountains hills trees buildings
    harbor coast valley square market water sunset dusk night"""
)
