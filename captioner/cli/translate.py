"""Translate sentences, and draw which source words the model looked at."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from captioner import files
from captioner.cli import options
from captioner.cli.console import printable
from captioner.errors import CaptionerError, UsageError

if TYPE_CHECKING:
    from captioner.translation import Translation

log = logging.getLogger(__name__)

NAMING_WORDS = 5  # of a sentence, in its overlay's name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT", help="default: each line of standard input")
    add("--checkpoint", required=True, metavar="PATH", help="a run's folder, or a file")
    options.add_beam(parser)
    add("--overlay", type=Path, metavar="DIR", help="draw each alignment matrix into DIR")
    add("--overlay-format", choices=("png", "pdf", "svg"), help="default: png")
    add("--json", action="store_true", help="print a line of JSON for each sentence")
    add("--maps", action="store_true", help="add each word's attention to the JSON")
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    search = options.search_options(args)
    if args.maps and not args.json:
        raise UsageError("--maps goes with --json")
    if args.overlay_format and not args.overlay:
        raise UsageError("--overlay-format goes with --overlay DIR")

    from captioner.translation import Translator

    model = Translator.load(args.checkpoint, device=args.device)
    number, failed = 0, False
    for texts in _batches(args.texts):
        for text, result in zip(texts, model.translate_many(texts, **search), strict=True):
            number += 1
            if isinstance(result, CaptionerError):
                log.error("line %d: %s", number, result)
                failed = True
            elif args.overlay and result.words:
                _draw(result, number, args.overlay, args.overlay_format or "png")
            print(_json(text, result, args.maps) if args.json else _line(result), flush=True)
    return int(failed)


def _batches(given: Sequence[str]) -> Iterator[Sequence[str]]:
    """Someone who types gets each answer at once."""
    if given:
        yield given
    elif sys.stdin.isatty():
        yield from ([line.rstrip("\n")] for line in sys.stdin)
    elif text := files.read_stream(sys.stdin.buffer, "standard input"):
        yield text.removesuffix("\n").split("\n")


def _line(result: "Translation | CaptionerError") -> str:
    return "" if isinstance(result, CaptionerError) else printable(result.text)


def _json(text: str, result: "Translation | CaptionerError", maps: bool) -> str:
    if isinstance(result, CaptionerError):
        return json.dumps({"text": text, "error": str(result)})
    words = [
        {"word": word, "probability": round(result.probabilities[i], 6)}
        | ({"unknown": True} if result.unknown[i] else {})
        | ({"attention": [round(w, 6) for w in result.attention[i].tolist()]} if maps else {})
        for i, word in enumerate(result.words)
    ]
    record = {"text": text, "translation": result.text, "log_prob": round(result.log_prob, 6)}
    return json.dumps(record | {"source": result.source, "words": words})


def _draw(result: "Translation", number: int, folder: Path, suffix: str) -> None:
    from captioner.visual.folder import OverlayFolder

    name = "-".join([str(number), *[*filter(str.isalnum, result.source)][:NAMING_WORDS]])
    log.info("drew %s", OverlayFolder(folder, suffix, []).save(result.overlay(), name))
