"""Give alt text to the pictures that lack it in HTML and Markdown files."""

import argparse
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from captioner import files
from captioner.cli import options
from captioner.errors import CaptionerError, counted, refuse
from captioner.formats.paths import DEFAULT, find_checkpoint
from captioner.outputs.records import RowFormat, printable
from captioner.outputs.sites.diffs import unified_diff

if TYPE_CHECKING:
    from captioner.datasets.readers.given import GivenCaptions
    from captioner.inference.results import Caption
    from captioner.outputs.sites.pages import Page
    from captioner.outputs.sites.site import Site

log = logging.getLogger(__name__)

FOR_THE_MODEL = ("checkpoint", "style", "encoder_weights", "fast", "read_text")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="pages, or folders of them")
    add("--root", type=Path, metavar="DIR", help="the site's top folder (default: that of PATH)")
    action = parser.add_mutually_exclusive_group().add_argument
    action("--check", action="store_true", help="list what is missing, and exit with 1 if any is")
    action("--write", action="store_true", help="change the pages, in place of printing a diff")
    add("--output", type=Path, metavar="FILE.csv", help="write the captions there, for review")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--from", dest="given", type=Path, metavar="FILE.csv", help="use these captions as typed")
    text = "quote a picture's writing (default: if the ocr extra is installed)"
    add("--read-text", action=argparse.BooleanOptionalAction, help=text)
    add("--neutral", action="store_true", help="use no gendered word: a person, and not a man")
    options.add_style(parser)
    options.add_checkpoint(parser)
    options.add_fast(parser)
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    from captioner.outputs.sites.site import Site  # `--help` needs no parsers

    _check_call(args)
    site = Site(args.paths, args.root)
    if args.check:
        for place in site.missing():
            print(printable(place))
        log.info("%s no alt text, in %s", _have(site.lacking), counted(len(site.pages), "page"))
        return int(site.failed or site.lacking > 0)
    if args.given:
        from captioner.datasets.readers.given import read_given_captions

        captions = _given(read_given_captions(args.given), site.picture_files())
    else:
        captions = _captioned(args, site, site.picture_files())
    if args.write or not args.output:
        _deliver(site, captions, args.write)
    elif captions:
        log.info("review it with `captioner serve --review`, and then give the result to --from")
    return int(site.failed)


def _check_call(args: argparse.Namespace) -> None:
    output = args.output
    for_model = args.neutral or any(getattr(args, name) is not None for name in FOR_THE_MODEL)
    exists = output and os.path.lexists(output) and not args.overwrite
    rules = (
        (args.check and (output or args.given), "--check takes no --output or --from"),
        (args.given and output, "--from already has the captions, so takes no --output"),
        (args.check and for_model, "--check loads no model, so takes no flags for one"),
        (args.given and for_model, "--from loads no model, so takes no flags for one"),
        (output and output.suffix.lower() != ".csv", "--output takes a .csv file"),
        (args.overwrite and not output, "--overwrite goes with --output; your alt text is kept"),
        (exists, f"{output}: already exists; choose another --output, or add --overwrite"),
        (args.root and not os.path.isdir(args.root), f"{args.root}: --root takes a folder"),
    )
    refuse(rules)


def _given(given: "GivenCaptions", pictures: Sequence[Path]) -> dict[Path, str]:
    captions = given.of(pictures)
    if unused := max(len(given.rows) - len(captions), 0):
        text = "%s: left out %s, for pictures that have alt text or are not on these pages"
        log.warning(text, given.path, counted(unused, "caption"))
    return captions


def _captioned(args: argparse.Namespace, site: "Site", pictures: Sequence[Path]) -> dict[Path, str]:
    results: dict[Path, Caption | CaptionerError] = {}
    if pictures:
        from captioner.inference.captioning import Captioner
        from captioner.inference.loading import load_model
        from captioner.inference.writing import can_read_text

        checkpoint = find_checkpoint(args.checkpoint or DEFAULT)
        model = Captioner(load_model(checkpoint, photos=len(pictures), **options.hardware(args)))
        read_text = can_read_text() if args.read_text is None else args.read_text
        made = model.caption_many(
            pictures, style=args.style, neutral=args.neutral, read_text=read_text
        )
        bar = tqdm(made, total=len(pictures), unit="picture", delay=2, leave=False, disable=None)
        results = dict(zip(pictures, bar, strict=True))
    captions = {}
    for picture, result in results.items():
        with site.reporting():
            if isinstance(result, CaptionerError):
                raise result
            captions[picture] = result.sentence
    if args.output:
        _write_for_review(args.output, results)
    return captions


def _write_for_review(output: Path, results: "Mapping[Path, Caption | CaptionerError]") -> None:
    """Its names start from its own folder, so that it can move with the site."""
    row_format = RowFormat(top=1, maps=False, sentence=True, confidence=True)
    rows = [row_format.csv_header()]
    for picture, result in results.items():
        name = picture
        with suppress(ValueError):  # it is on another drive
            name = Path(os.path.relpath(picture, output.resolve().parent))
        rows.append(row_format.csv(name.as_posix(), result))
    files.write(output, "".join(rows).encode(errors="backslashreplace"))
    log.info("%s lists %s", output, counted(len(results), "picture"))


def _deliver(site: "Site", captions: Mapping[Path, str], write: bool) -> None:
    pictures = pages = 0
    for page, text, filled in site.edits(captions):
        with site.reporting():
            if write:
                page.save(text)
            else:
                _print_diff(page, text)
            pictures, pages = pictures + filled, pages + 1
    if not site.lacking:
        log.info("no picture lacks alt text, in %s", counted(len(site.pages), "page"))
        return
    rest = max(site.lacking - pictures, 0)
    log.info(
        "%s alt text to %s in %s%s",
        "gave" if write else "--write would give",
        counted(pictures, "picture"),
        counted(pages, "page"),
        f"; {_have(rest)} none yet" * bool(rest),
    )


def _print_diff(page: "Page", text: str) -> None:
    """A patch needs the page's own bytes, but a terminal must not obey what a page holds."""
    for line in unified_diff(page.path, page.text, text):
        if sys.stdout.isatty() or page.encoding.startswith(("utf-16", "utf-32")):
            print("\t".join(map(printable, line.rstrip("\r\n").split("\t"))))
        else:
            is_name = line.startswith(("--- a/", "+++ b/"))
            sys.stdout.buffer.write(os.fsencode(line) if is_name else page.encoded(line))
    sys.stdout.flush()


def _have(pictures: int) -> str:
    return f"{counted(pictures, 'picture')} {'has' if pictures == 1 else 'have'}"
