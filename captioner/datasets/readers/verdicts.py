"""A table that says of captions whether they are usable."""

from collections import defaultdict
from pathlib import Path

from captioner import files
from captioner.datasets.dataset import Hints
from captioner.datasets.readers.caption_file import naming
from captioner.datasets.readers.columns import plain
from captioner.datasets.readers.delimited import from_delimited
from captioner.datasets.readers.locating import Locator
from captioner.errors import CaptionerError
from captioner.words.splitting import has_words

COLUMNS = ("image", "caption", "usable")
ANSWERS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}


def read_verdicts(path: Path, images: Path | None = None) -> dict[Path, dict[str, bool]]:
    """Each photo's captions, and their verdicts. A row with none is yet to be judged."""
    locator = Locator(path.parent, images)
    with naming(path):
        table = from_delimited(files.read_text(path), Hints(), locator.has)
    header = [*map(plain, table.header)]
    if not {*COLUMNS} <= {*header}:
        raise CaptionerError(f"{path}: needs the columns {', '.join(COLUMNS)}")
    verdicts: dict[Path, dict[str, bool]] = defaultdict(dict)
    for place, cells in table.rows:
        image, caption, usable = (str(cells[header.index(name)]).strip() for name in COLUMNS)
        if usable and usable.lower() not in ANSWERS:
            raise CaptionerError(f"{path}: {place}: usable must be yes or no, not {usable!r}")
        if usable and has_words(caption):
            verdicts[locator.find(image)][caption] = ANSWERS[usable.lower()]
    if len({usable for of_photo in verdicts.values() for usable in of_photo.values()}) < 2:
        raise CaptionerError(f"{path}: needs both captions that are usable and ones that are not")
    return dict(verdicts)
