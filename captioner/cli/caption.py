"""Caption photos, and draw where the model looked for each word."""

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from captioner.cli import options
from captioner.cli.console import printable
from captioner.errors import CaptionerError, UsageError

if TYPE_CHECKING:
    from captioner.api import Caption, Captioner

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="folders are searched to any depth")
    options.add_model(parser)
    add("--top", type=int, default=1, metavar="N", help="give the N best captions")
    add("--text", metavar="CAPTION", help="follow this caption, and write none")
    add("--overlay", type=Path, metavar="DIR", help="draw each photo's attention into DIR")
    add("--overlay-format", choices=("png", "pdf", "svg"), help="default: png")
    add("--json", action="store_true", help="print a line of JSON for each photo")
    add("--maps", action="store_true", help="with --json, add each word's attention grid")
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    search = options.search_options(args)
    if args.maps and not args.json:
        raise UsageError("--maps goes with --json")
    if args.overlay_format and not args.overlay:
        raise UsageError("--overlay-format goes with --overlay DIR")
    if args.text is not None and args.top != 1:
        raise UsageError("--text follows one caption, so it takes no --top")
    images, failed = _expand(args.images)
    if not images:
        return 1

    from captioner.api import Captioner

    model = Captioner.load(
        args.checkpoint, device=args.device, encoder_weights=args.encoder_weights
    )
    if args.text is None:
        results = model.caption_many(images, top=args.top, **search)
    else:
        results = _explain_each(model, images, args.text, args.location)
    overlays = None
    if args.overlay:
        from captioner.visual.folder import OverlayFolder

        overlays = OverlayFolder(args.overlay, args.overlay_format or "png", images)

    bar = tqdm(results, total=len(images), unit="photo", delay=2, leave=False, disable=None)
    for image, result in zip(images, bar, strict=True):
        if isinstance(result, CaptionerError):
            failed = True
            log.error("%s", result)
            if args.json:
                tqdm.write(json.dumps({"image": image, "error": str(result)}))
            continue
        tqdm.write(_json(image, result, args) if args.json else _lines(image, result))
        if overlays:
            log.info("drew %s", overlays.save(result.overlay(), image))
    return int(failed)


def _expand(names: Sequence[str]) -> tuple[list[str], bool]:
    """Folders become their photos. Also tells whether some folder had none."""
    from captioner.data.images import find_photos

    images, empty = [], False
    for name in names:
        found = [str(path) for path in find_photos(Path(name))] if Path(name).is_dir() else [name]
        if not found:
            log.error("%s: no photos in this folder", name)
            empty = True
        images += found
    return images, empty


def _explain_each(
    model: "Captioner", images: Sequence[str], text: str, location: str | None
) -> Iterator["Caption | CaptionerError"]:
    for image in images:
        try:
            yield model.explain(image, text, location=location)
        except UsageError:
            raise
        except CaptionerError as error:
            yield error


def _lines(image: str, result: "Caption") -> str:
    """`path<TAB>caption`, a line for each of the best captions, and then any unknown words."""
    rows = [[image, caption.text] for caption in (result, *result.alternatives)]
    if unknown := [word for word, new in zip(result.words, result.unknown, strict=True) if new]:
        rows[0].append("unknown: " + " ".join(unknown))
    return "\n".join("\t".join(map(printable, row)) for row in rows)


def _json(image: str, result: "Caption", args: argparse.Namespace) -> str:
    record = {"image": image} | _fields(result, args.maps)
    if args.top > 1:
        record["alternatives"] = [_fields(other, args.maps) for other in result.alternatives]
    return json.dumps(record)


def _fields(result: "Caption", maps: bool) -> dict[str, Any]:
    words = []
    for i, word in enumerate(result.words):
        entry: dict[str, Any] = {"word": word, "probability": _short(result.probabilities[i])}
        if result.unknown[i]:
            entry["unknown"] = True
        if maps:
            entry["attention"] = [list(map(_short, row)) for row in result.attention[i].tolist()]
        words.append(entry)
    return {"caption": result.text, "log_prob": _short(result.log_prob), "words": words}


def _short(value: float) -> float:
    """Six significant digits: about all that float32 holds."""
    return float(f"{value:.6g}")
