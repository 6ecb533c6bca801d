"""Translate sentences, and draw which source words the model looked at."""

import argparse
import io
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner import files
from captioner.cli import options
from captioner.errors import CaptionerError, UsageError
from captioner.outputs.records import RowFormat, printable

if TYPE_CHECKING:
    from captioner.inference.results import Translation

log = logging.getLogger(__name__)

NAMING_WORDS = 5  # of a sentence, in its overlay's name
BLOCK = 1 << 20  # bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT", help="default: each line of standard input")
    add("--checkpoint", required=True, metavar="PATH", help="a run's folder, or a file")
    options.add_beam(parser)
    add("--top", type=int, default=1, metavar="N", help="the N best, in --json and --html")
    options.add_pictures(parser)
    add("--overwrite", action="store_true", help="let --html replace a file")
    add("--json", action="store_true", help="print a line of JSON for each sentence")
    add("--maps", action="store_true", help="add each word's attention to the JSON")
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    search = options.search_options(args) | {"top": args.top}
    options.check_pictures(args)
    if args.maps and not args.json:
        raise UsageError("--maps goes with --json")
    if args.top != 1 and not (args.json or args.html):
        raise UsageError("--top goes with --json or --html")

    from captioner.outputs.gallery import Gallery

    gallery = Gallery(args.html, [], args.overwrite, args.checkpoint) if args.html else None
    row_format = RowFormat(args.top, args.maps, sentence=False)

    from captioner.inference.translating import Translator

    model = Translator.load(args.checkpoint, device=args.device)
    pairs = (
        pair
        for texts in _batches(args.texts)
        for pair in zip(texts, model.translate_many(texts, **search), strict=True)
    )
    failed = False
    for number, (text, result) in enumerate(pairs, 1):
        record: dict[str, Any] = {"text": text}
        if isinstance(result, CaptionerError):
            log.error("line %d: %s", number, result)
            failed, line, record["error"] = True, "", str(result)
            if gallery:
                gallery.add_error(f"line {number}", result)
        else:
            line = printable(result.text)
            record |= {"source": result.source} | row_format.record(result, "translation")
            if args.overlay and result.words:
                _draw(result, number, args.overlay, args.overlay_format or "png")
            if gallery and result.words:
                gallery.add_translation(result)
        print(json.dumps(record) if args.json else line, flush=True)
    if gallery:
        gallery.write()
    return int(failed)


def _batches(arguments: Sequence[str]) -> Iterator[Sequence[str]]:
    """Someone who types gets each answer at once."""
    if arguments:
        yield arguments
    elif sys.stdin.isatty():
        yield from ([line.rstrip("\n")] for line in sys.stdin)
    else:
        yield from (text.removesuffix("\n").split("\n") for text in _blocks(sys.stdin.buffer))


def _blocks(stream: Any) -> Iterator[str]:
    """The whole lines that have come, as they come, so that a program can wait for each answer."""
    waiting = bytearray()
    while chunk := stream.read1(BLOCK):
        waiting += chunk
        # UTF-16, which has zeros, cannot be cut at a byte, and comes from files that end.
        end = 0 if 0 in waiting[:BLOCK] or b"\n" not in chunk else waiting.rfind(b"\n") + 1
        if end or len(waiting) > files.MAX_TEXT_BYTES:
            yield files.read_stream(io.BytesIO(waiting[: end or None]), "standard input")
            del waiting[:end]
    if waiting and (text := files.read_stream(io.BytesIO(waiting), "standard input")):
        yield text


def _draw(result: "Translation", number: int, folder: Path, suffix: str) -> None:
    from captioner.outputs.overlays import OverlayFolder

    words = [word for word in result.source if word.isalnum()]
    name = "-".join([str(number), *words[:NAMING_WORDS]])
    log.info("drew %s", OverlayFolder(folder, suffix, []).save(result.overlay(), name))
