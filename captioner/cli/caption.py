"""Caption photos, and draw where the model looked for each word."""

import argparse
import glob
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from captioner.cli import options
from captioner.cli.writers import SidecarText, write_files, writers_for
from captioner.errors import CaptionerError, UsageError, refuse
from captioner.formats.paths import DEFAULT, file_digest, find_checkpoint
from captioner.outputs.jobs import Job, Outcome, model_to_resume
from captioner.outputs.records import RowFormat
from captioner.photos.finding import find_photos
from captioner.photos.regions import as_region
from captioner.search.steering import Steering
from captioner.visual.scene import LEGENDS, View
from captioner.words.splitting import given_words

if TYPE_CHECKING:
    from captioner.inference.captioning import Captioner
    from captioner.inference.results import Caption
    from captioner.outputs.gallery import Gallery

log = logging.getLogger(__name__)

DEMANDS = ("prefix", "include", "exclude", "min_words", "max_words")

RENEWED_AT_ONCE = 1024  # photos, as replacing any row rewrites the whole file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="folders are searched to any depth")
    options.add_model(parser)
    add("--top", type=int, default=1, metavar="N", help="give the N best captions")
    options.add_style(parser)
    add("--neutral", action="store_true", help="use no gendered word: a person, and not a man")
    add("--text", metavar="CAPTION", help="follow this caption, and write none")
    add("--prefix", metavar="TEXT", help="start each caption with these words")
    add("--include", action="append", metavar="WORD", help="say this word or name; may be repeated")
    add("--exclude", action="append", metavar="WORD", help="never say this word; may be repeated")
    add("--min-words", type=int, metavar="N", help="write at least N words")
    add("--max-words", type=int, metavar="N", help="write at most N words")
    add(
        "--region", metavar="X0,Y0,X1,Y1", help="caption only this part; 0,0,0.5,1 is the left half"
    )
    add("--keywords", action="store_true", help="add each photo's keywords, likeliest first")
    add("--sentence", action="store_true", help="add a capital and a full stop, as for alt text")
    options.add_pictures(parser)
    add("--animate", type=Path, metavar="DIR", help="draw a GIF of each photo's maps into DIR")
    add("--show", choices=LEGENDS, help="where each word is (default), or where the model looked")
    add("--draw-boxes", action="store_true", help="draw a box round each thing that is named")
    add("--json", action="store_true", help="print a line of JSON for each photo")
    add("--maps", action="store_true", help="add each word's attention and grounding to the JSON")
    add("--output", type=Path, metavar="FILE", help="write the results to a .csv or .jsonl file")
    add("--confidence", action="store_true", help="add that column to a .csv --output")
    add("--resume", action="store_true", help="go on with the job in --output, if there is one")
    add("--sidecar", action="store_true", help="write each caption to a .txt beside its photo")
    add("--xmp", action="store_true", help="write caption, alt text and keywords to XMP sidecars")
    add("--overwrite", action="store_true", help="replace your own files, and your text in XMP")
    options.add_fast(parser)
    options.add_hardware(parser)


def run(args: argparse.Namespace) -> int:
    search = options.search_options(args)
    kind = _check_call(args)
    demands = {name: getattr(args, name) for name in DEMANDS}
    manner = {"style": args.style, "neutral": args.neutral}
    Steering.of(**demands)  # these three refuse before the model is loaded
    if args.text is not None:
        given_words(args.text)
    if args.region is not None:
        demands["region"] = [*as_region(args.region)]  # a list, as a job's note gives it back
    view = View(args.show or View.show, args.draw_boxes)
    row_format = RowFormat(
        args.top,
        args.maps,
        args.sentence,
        keywords=args.keywords,
        confidence=args.confidence,
        truncated=args.max_words is not None,
    )
    render = {".csv": row_format.csv, ".jsonl": row_format.json, "": row_format.lines}[kind]
    images, failed = _expand(args.images)
    if not images:
        return 1
    if args.resume and args.checkpoint is None:
        args.checkpoint = model_to_resume(args.output)
    args.checkpoint = args.checkpoint or DEFAULT
    gallery = _gallery(args, view, images) if args.html else None
    writers = writers_for(args, view, images)
    if gallery:
        writers["html"] = lambda image, result, _: gallery.add(image, result)

    with ExitStack() as stack:
        header = row_format.csv_header() if kind == ".csv" else ""
        settings = _settings(args, row_format) | demands | manner if args.output else {}
        job = Job(args.output, images, settings, header) if args.output else None
        if job:
            stack.enter_context(job.claimed(args.resume, args.overwrite))
        to_renew, to_add = (job.unfinished(writers), images[job.done :]) if job else ([], images)

        from captioner.inference.captioning import PHOTOS_AT_ONCE, Captioner
        from captioner.inference.loading import load_model

        path = find_checkpoint(args.checkpoint)
        hardware = options.hardware(args)
        model = Captioner(load_model(path, photos=len(images), location=args.location, **hardware))
        done = len(images) - len(to_renew) - len(to_add)
        bar = tqdm(
            total=len(images), initial=done, unit="photo", delay=2, leave=False, disable=None
        )
        stack.enter_context(bar)

        def outcomes(names: Sequence[str]) -> Iterator[Outcome]:
            nonlocal failed
            photos = job.watched(names) if job else names
            if args.text is None:
                results = model.caption_many(photos, top=args.top, **search, **demands, **manner)
            else:
                results = _explain_each(model, photos, args.text, location=args.location, **manner)
            for image, result in zip(names, results, strict=True):
                wrote, confidence = [], None
                if isinstance(result, CaptionerError):
                    log.error("%s", result)
                    failed = True
                    if gallery:
                        gallery.add_error(image, result)
                else:
                    text = _sidecar_text(args, job, image, row_format.text(result))
                    wrote = write_files(image, result, text, writers)
                    confidence = result.confidence
                    failed |= len(wrote) < len(writers)
                bar.update()
                yield Outcome(image, render(image, result), wrote, confidence)

        if job and to_renew:
            for batch in _batches(outcomes(to_renew), RENEWED_AT_ONCE):
                job.renew(batch)
        # The model's own batches, so that a resumed job repeats the same arithmetic.
        for batch in _batches(outcomes(to_add), PHOTOS_AT_ONCE):
            if job:
                job.append(batch)
            else:
                tqdm.write("".join(outcome.row for outcome in batch), end="")
    if gallery:
        gallery.write()
    return int(failed)


def _gallery(args: argparse.Namespace, view: View, images: Sequence[str]) -> "Gallery":
    from captioner.outputs.gallery import Gallery

    return Gallery(
        args.html,
        images,
        args.overwrite,
        args.checkpoint,
        text=args.text,
        sentence=args.sentence,
        view=view,
    )


def _batches(outcomes: Iterator[Outcome], size: int) -> Iterator[list[Outcome]]:
    return iter(lambda: [*islice(outcomes, size)], [])


def _check_call(args: argparse.Namespace) -> str:
    """Refuse flags that would be ignored. Returns the kind of output: .csv, .jsonl or none."""
    printed = ".jsonl" if args.json else ""
    kind = args.output.suffix.lower() if args.output else printed
    options.check_pictures(args)
    gif = args.animate and args.animate.suffix.lower() == ".gif"
    steered = any(getattr(args, name) is not None for name in DEMANDS)
    drawn = args.overlay or args.animate or args.html
    rules = (
        (args.output and kind not in (".csv", ".jsonl"), "--output takes a .csv or .jsonl file"),
        (args.json and kind == ".csv", "--json does not go with a .csv --output"),
        (args.maps and kind != ".jsonl", "--maps goes with --json or a .jsonl --output"),
        (args.resume and not args.output, "--resume goes with --output FILE"),
        (args.html and args.resume, "--html needs every photo in one run, so takes no --resume"),
        (gif, "--animate takes a folder, and names each GIF after its photo"),
        (args.text is not None and args.top != 1, "--text follows one caption, so takes no --top"),
        (args.text is not None and steered, "--text is a whole caption, so it cannot be steered"),
        (args.text is not None and args.region is not None, "--text takes no --region"),
        (args.show and not drawn, "--show goes with --overlay, --animate or --html"),
        (args.draw_boxes and not drawn, "--draw-boxes goes with --overlay, --animate or --html"),
        (args.confidence and not kind, "--confidence goes with a .csv --output"),
    )
    refuse(rules)
    return kind


def _settings(args: argparse.Namespace, row_format: RowFormat) -> dict[str, Any]:
    """All that decides a row, for a resumed job to check."""
    settings = {"checkpoint": file_digest(args.checkpoint), "text": args.text}
    settings |= {"fast": bool(args.fast), "no_fast": args.fast is False}
    return settings | options.search_options(args) | asdict(row_format)


def _expand(names: Sequence[str]) -> tuple[list[str], bool]:
    """Folders become their photos. Also tells whether some folder had none."""
    images, empty = [], False
    for name in chain.from_iterable(map(_matches, names)):
        photos = [*map(str, find_photos(Path(name)))] if os.path.isdir(name) else [name]
        if not photos:
            log.error("%s: no photos in this folder", name)
            empty = True
        images += photos
    return images, empty


def _matches(name: str) -> list[str]:
    """Windows' shells leave `*` and `?` to the program. There, a bracket is only a bracket."""
    if os.path.lexists(name):
        return [name]
    return sorted(glob.glob(name.replace("[", "[[]"))) or [name]


def _explain_each(
    model: "Captioner", images: Iterable[str], text: str, **how: Any
) -> Iterator["Caption | CaptionerError"]:
    for image in images:
        try:
            yield model.explain(image, text, **how)
        except UsageError:
            raise
        except CaptionerError as error:
            yield error


def _sidecar_text(
    args: argparse.Namespace, job: Job | None, image: str, caption: str
) -> SidecarText:
    """A row that the job already has outweighs the model, as its user may have edited it."""
    if job and (standing := job.standing_caption(image)) not in ("", caption):
        return SidecarText(standing, standing, "")
    typed = " ".join(filter(None, [args.text, args.prefix, *(args.include or ())]))
    return SidecarText(caption, typed, job.outdated_caption(image) if job else "")
