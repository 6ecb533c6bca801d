"""XMP sidecars, which photo libraries read: the description, IPTC's alt text, and the keywords.

Libraries prefer a sidecar to the photo, so it must also say all that a person has put in there.
"""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from captioner import files
from captioner.errors import CaptionerError, cause
from captioner.outputs.embedded import FIELDS, embedded
from captioner.outputs.packet import (
    ALT_TEXT,
    CAPTIONS,
    DESCRIPTION,
    FOR_EXTENSION,
    LISTS,
    LONG_ALT_TEXT,
    SUBJECT,
    Packet,
    Tag,
    caption_fields,
)
from captioner.photos.namesakes import MAX_SIDECAR_BYTES, Namesakes, sidecar_names
from captioner.words.splitting import fold, folded_words

log = logging.getLogger(__name__)

NAMES = {DESCRIPTION: "description", ALT_TEXT: "alt text"}
OTHER_DESCRIPTIONS = ("tiff:ImageDescription", "exif:UserComment")  # shown where there is none
FOLLOWED = [key for key in (*FIELDS, ALT_TEXT, LONG_ALT_TEXT) if key != SUBJECT]
# Digests of what a sidecar has taken in. What a person then deletes from it does not come back.
SEEN = "captioner:Seen"


class XmpSidecars:
    def __init__(self, overwrite: bool) -> None:
        self.overwrite, self._namesakes = overwrite, Namesakes()

    def write(
        self, image: str, caption: str, keywords: Sequence[str] | None, typed: str = ""
    ) -> None:
        """`typed` has the words that a person gave. The caption is then theirs, as they are.

        With None for `keywords`, those that we added earlier stay.
        """
        photo = Path(image)
        inside = _described(embedded(photo))
        sidecars = self._existing(photo) or self._new(photo, inside)
        for sidecar in sidecars.values():
            _migrate(sidecar)
            _follow(_described(sidecar), inside)
        typed_words = {*folded_words(typed)}
        named: list[Tag] = [
            (word,) for word in keywords or () if {*folded_words(word)} <= typed_words
        ]
        tags = [tag for packet in (*sidecars.values(), inside) for tag in packet.tags()]
        texts = {key: [packet.theirs(key) for packet in sidecars.values()] for key in CAPTIONS}
        for path, sidecar in sidecars.items():
            for key, versions in texts.items():  # whichever of the two a library reads
                sidecar.offer(key, next(filter(None, versions), []))
            self._describe(sidecar, caption, bool(typed), path)
            _tag(sidecar, tags, named, _our_keywords(sidecar) if keywords is None else keywords)
            seen = [_digest(key, inside.theirs(key)) for key in FOLLOWED if inside.theirs(key)]
            sidecar.set(SEEN, [" ".join(dict.fromkeys(seen + [_digest("", tag) for tag in tags]))])
            files.write(path, bytes(sidecar))

    def _existing(self, photo: Path) -> dict[Path, Packet]:
        """The photo's sidecars, under either name."""
        sidecars: dict[Path, Packet] = {}
        for name in sidecar_names(photo):
            for path in map(Path, name.paths):
                if not path.exists() or any(map(path.samefile, (photo, *sidecars))):
                    continue
                try:
                    sidecar = _read(path)
                except CaptionerError:
                    if name.is_the_photos("", self._namesakes.outrank):
                        raise
                    continue
                extension = next(iter(sidecar.values(FOR_EXTENSION)), "")
                if name.is_the_photos(extension, self._namesakes.outrank):
                    sidecars[path.resolve() if path.is_symlink() else path] = sidecar
                elif not name.is_short:
                    raise CaptionerError(f"{path}: left alone, as it is for a {extension} file")
        return sidecars

    def _new(self, photo: Path, inside: Packet) -> dict[Path, Packet]:
        """One under each name, so that every library finds one, unless `dog.xmp` is not free."""
        long, short = sidecar_names(photo)
        sidecars = {Path(long.paths[0]): Packet(bytes(inside))}
        is_taken = any(map(os.path.exists, short.paths)) or self._namesakes.contest(photo)
        if photo.suffix and not is_taken:
            sidecars[Path(short.paths[0])] = for_adobe = Packet(bytes(inside))
            for_adobe.set(FOR_EXTENSION, [photo.suffix[1:].upper()])
        return sidecars

    def _describe(self, sidecar: Packet, caption: str, is_theirs: bool, path: Path) -> None:
        fields = caption_fields(caption)
        kept = {key: sidecar.theirs(key) for key in fields}
        for key, text in fields.items():
            if not kept[key] or (self.overwrite and text):
                sidecar.set(key, [text] if text else [])
            elif kept[key][0] in fields.values():
                is_theirs = True  # noted as ours, their text would give way to the next caption
            elif key in NAMES:
                log.warning("%s: its own %s was kept; --overwrite replaces it", path, NAMES[key])
        sidecar.set("captioner:Text", [] if is_theirs else [caption])
        is_cut = fields[LONG_ALT_TEXT] and not is_theirs
        sidecar.set("captioner:AltText", [fields[ALT_TEXT]] if is_cut else [])


def _migrate(sidecar: Packet) -> None:
    """The first marker also claimed a person's `--text`. A model's caption has no such capitals."""
    for text in sidecar.values("captioner:Text") if SEEN not in sidecar else ():
        rest = text[1:] if text.endswith(".") else text  # --sentence adds a capital
        if rest != rest.lower():
            sidecar.remove("captioner:Text")


def _described(packet: Packet) -> Packet:
    if SEEN not in packet or not packet.values(DESCRIPTION):
        for key in OTHER_DESCRIPTIONS:
            packet.offer(DESCRIPTION, packet.values(key))
    return packet


def _follow(sidecar: Packet, inside: Packet) -> None:
    """Take in what is new in the photo, unless a person has written that field in the sidecar."""
    seen = _seen(sidecar)
    for key in FOLLOWED:
        written, offered = sidecar.theirs(key), inside.theirs(key)
        is_new = _digest(key, offered) not in seen
        is_open = key in CAPTIONS and not sidecar.values(key)  # to our caption
        is_copy = _digest(key, written) in seen
        if offered not in ([], written) and (is_open or (is_new and (is_copy or not written))):
            sidecar.set(key, offered)


def _tag(sidecar: Packet, tags: list[Tag], named: list[Tag], keywords: Sequence[str]) -> None:
    """A person's keywords always stay, and those that we added earlier give way.

    A library shows only the first list that it finds, so each of them needs all the keywords.
    """
    seen, lists = _seen(sidecar), {}
    tags = sorted(tags, key=len, reverse=True)
    for key, (separator, _) in LISTS.items():
        listed = sidecar.theirs(key)
        new = [tag for tag in tags if _digest("", tag) not in seen or not sidecar.values(key)]
        for tag in (*new, *named):
            keyword = separator.join(tag) if separator else tag[-1]
            if fold(keyword) not in _names(listed, separator):
                listed.append(keyword)
        lists[key] = listed
    taken = {name for key, listed in lists.items() for name in _names(listed, LISTS[key][0])}
    ours = [word for word in keywords if fold(word) not in taken]
    for key, (_, marker) in LISTS.items():
        sidecar.set(key, [*lists[key], *ours])
        sidecar.set(marker, ours)


def _our_keywords(sidecar: Packet) -> list[str]:
    """But for those that a person has deleted."""
    _, marker = LISTS[SUBJECT]
    return [word for word in sidecar.values(marker) if word in sidecar.values(SUBJECT)]


def _names(listed: list[str], separator: str) -> set[str]:
    """`Pets/Biscuit` also stands for `Pets` and for `Biscuit`."""
    nested = listed if separator else []
    levels = [level for keyword in nested for level in keyword.split(separator)]
    return {*map(fold, listed + levels)}


def _seen(sidecar: Packet) -> set[str]:
    return {*" ".join(sidecar.values(SEEN)).split()}


def _digest(key: str, values: Sequence[str]) -> str:
    return hashlib.sha256("/".join([key, *values]).encode()).hexdigest()[:8]


def _read(path: Path) -> Packet:
    try:
        if path.stat().st_size > MAX_SIDECAR_BYTES:
            raise ValueError("it is past the limit of 64 MB")
        return Packet(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise CaptionerError(f"{path}: left alone, as it is not XMP ({cause(error)})") from None
