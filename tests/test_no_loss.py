"""Whatever is run, edited and decided, in whatever order, a person's text stays with its photo."""

import csv
import random
import re
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from conftest import COLOURS, square_photo
from lxml import etree
from PIL import Image

from captioner.formats.review import Decision
from captioner.inference import captioning as api
from captioner.outputs.packet import DESCRIPTION, LISTS, SUBJECT, Packet
from captioner.server.review.progress import Review

PHOTOS = [Path("a/1.jpg"), Path("a/2.jpg"), Path("b/1.jpg")]
SHEET, RESULT = Path("c.csv"), Path("c.reviewed.csv")
TEXT = re.compile(r"own\d+x")  # each thing that the person writes is one such word, and is new


def rows(path):
    return [*csv.reader(path.read_text("utf-8-sig").splitlines())] if path.exists() else []


def save(path, table):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(table)


def sidecars(photo):
    return [path for path in (Path(f"{photo}.xmp"), photo.with_suffix(".xmp")) if path.exists()]


def in_library(photo, field):
    """As a library shows it: from the first sidecar, or else from the photo."""
    with Image.open(photo) as image:
        data = sidecars(photo)[0].read_bytes() if sidecars(photo) else image.info.get("xmp")
    found = etree.fromstring(data).iter(f"{{*}}{field}") if data else ()
    return " ".join(text for element in found for text in element.itertext())


class Person:
    """Does one thing at a time, and remembers what each place should now say."""

    def __init__(self, seed, caption):
        self.rng, self.caption, self.numbers = random.Random(seed), caption, count()
        self.owners = {}  # each text's photo
        self.said = {photo: {} for photo in PHOTOS}  # by place
        self.keywords = {photo: set() for photo in PHOTOS}
        self.copy = None  # of the result, open in a spreadsheet
        for number, photo in enumerate(PHOTOS):
            photo.parent.mkdir(exist_ok=True)
            packet = Packet()
            if self.rng.random() < 0.5:
                self.edit_packet(photo, packet)
            square_photo(COLOURS[number], 0).save(photo, xmp=bytes(packet))

    def write(self, photo, place=None):
        self.owners[text := f"own{next(self.numbers)}x"] = photo
        self.said[photo] |= {place: text} if place else {}
        return text

    def edit_packet(self, photo, packet):
        packet.set(DESCRIPTION, [self.write(photo, "library")])
        self.keywords[photo].add(keyword := self.write(photo))
        packet.set(SUBJECT, [*packet.values(SUBJECT), keyword])

    def flags(self):
        return [flag for flag in ("--xmp", "--sidecar") if self.rng.random() < 0.6]

    def run(self, photo):
        self.caption(self.rng.choice([photo, "."]), *self.flags())

    def resume(self, photo):
        self.caption("a", "b", "--output", SHEET, "--resume", *self.flags())

    def give_text(self, photo):
        is_free = not TEXT.search(in_library(photo, "description"))
        text = self.write(photo, "library" if is_free else None)
        self.caption(photo, "--xmp", self.rng.choice(["--text", "--prefix", "--include"]), text)

    def edit_sidecar(self, photo):
        for path in sidecars(photo)[:1]:
            self.edit_packet(photo, packet := Packet(path.read_bytes()))
            path.write_bytes(bytes(packet))

    def edit_txt(self, photo):
        photo.with_suffix(".txt").write_text(self.write(photo, "txt"))

    def edit_row(self, photo):
        if table := rows(SHEET):
            next(row for row in table if Path(row[0]) == photo)[1] = self.write(photo, "row")
            save(SHEET, [table[0], *self.rng.sample(table[1:], len(PHOTOS))])

    def change_file(self, photo):
        """As a library does when it saves a rating: the bytes change, and the picture does not."""
        photo.write_bytes(photo.read_bytes() + b"\0")

    def decide(self, photo):
        if SHEET.exists():
            review = Review(SHEET, None)
            index = [Path(row.name) for row in review.rows].index(photo)
            self.said[photo] = {k: v for k, v in self.said[photo].items() if "review" not in k}
            caption = self.write(photo, "review") if self.rng.random() < 0.8 else None
            review.decide(index, Decision(caption=caption, rejected=not caption))
            self.copy = self.copy or rows(RESULT)

    def save_older_copy(self, photo):
        if not self.copy:
            return
        for row in (row for row in self.copy if Path(row[2]) == photo):
            if row[1] == self.said[photo].get("review"):  # the person replaces what they see
                del self.said[photo]["review"]
            row[1] = self.write(photo, "review in a spreadsheet")
        save(RESULT, self.copy)
        self.copy = None

    def check(self):
        review = Review(SHEET, None) if SHEET.exists() else None
        for photo in PHOTOS:
            txt = photo.with_suffix(".txt")
            lists = [key.split(":")[1] for key in LISTS] if sidecars(photo) else ["subject"]
            places = {
                "library": in_library(photo, "description"),
                "txt": txt.read_text() if txt.exists() else "",
                "row": str([row for row in rows(SHEET) if Path(row[0]) == photo]),
                "result": str([row for row in rows(RESULT) if Path(row[0]) == photo]),
                "sidecars": str([path.read_text() for path in sidecars(photo)]),
            }
            if review:
                index = [Path(row.name) for row in review.rows].index(photo)
                shown = places["result"] + str(review.rivals(index))
                places |= {"review": places["result"], "review in a spreadsheet": shown}
            for place, text in self.said[photo].items():
                assert text in places[place], f"{photo} has lost {text} from {place}"
            assert {self.owners[text] for text in TEXT.findall(str(places))} <= {photo}
            shown = {*TEXT.findall(" ".join(in_library(photo, name) for name in lists))}
            assert self.keywords[photo] <= shown


@pytest.fixture(scope="module")
def model(toy_run):
    return api.Captioner.load(toy_run)


@pytest.mark.parametrize("seed", range(6))
def test_no_text_is_lost_hidden_or_moved(cli, toy_run, model, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("captioner.inference.captioning.Captioner", mock.Mock(return_value=model))
    monkeypatch.setattr("captioner.inference.loading.load_model", mock.Mock())
    person = Person(seed, lambda *call: cli("caption", *call, "--checkpoint", toy_run))
    acts = [person.run, person.give_text, person.edit_sidecar, person.edit_txt, person.edit_row]
    acts += [person.change_file, person.save_older_copy, *[person.resume] * 2, *[person.decide] * 3]
    for act in person.rng.choices(acts, k=30):
        act(person.rng.choice(PHOTOS))
        person.check()
