"""Caption photos, and draw where the model looked for each word."""

import argparse
import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from captioner.cli import options
from captioner.cli.given import Given
from captioner.cli.writers import SidecarText, write_files, writers_for
from captioner.errors import CaptionerError, UsageError, missing_extra, refuse
from captioner.formats.paths import DEFAULT, file_digest, find_checkpoint
from captioner.outputs.jobs import Job, Outcome, model_to_resume, settings_to_resume
from captioner.outputs.passed_over import report_passed_over
from captioner.outputs.records import RowFormat
from captioner.photos.finding import Contents, survey
from captioner.photos.regions import as_region
from captioner.prefetch import attempt
from captioner.search.steering import Steering
from captioner.visual.painting import STYLES
from captioner.visual.scene import LAYOUTS, LEGENDS, View
from captioner.words.splitting import given_words
from captioner.words.template import Template

if TYPE_CHECKING:
    from captioner.inference.captioning import Captioner
    from captioner.inference.results import Caption
    from captioner.outputs.gallery import Gallery

log = logging.getLogger(__name__)

DEMANDS = ("prefix", "include", "exclude", "min_words", "max_words")

RENEWED_AT_ONCE = 1024  # photos, as replacing any row rewrites the whole file

Results = Iterator["Caption | str | CaptionerError"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE_OR_FOLDER", help="folders are searched to any depth")
    options.add_model(parser)
    add("--top", type=int, default=1, metavar="N", help="give the N best captions")
    options.add_style(parser)
    add("--neutral", action="store_true", help="use no gendered word: a person, and not a man")
    add("--text", metavar="CAPTION", help="follow this caption, and write none")
    add("--from", dest="given", type=Path, metavar="FILE", help="take the captions from this table")
    add("--template", metavar="TEXT", help="text round {caption}, {keywords}, {name} or {folder}")
    add("--prefix", metavar="TEXT", help="start each caption with these words")
    add_list = partial(add, action="append", metavar="WORDS")
    add_list("--include", help="say these words or names, with commas between; may be repeated")
    add_list("--exclude", help="never say these words, with commas between; may be repeated")
    add("--min-words", type=int, metavar="N", help="write at least N words")
    add("--max-words", type=int, metavar="N", help="write at most N words")
    add(
        "--region", metavar="X0,Y0,X1,Y1", help="caption only this part; 0,0,0.5,1 is the left half"
    )
    add("--read-text", action="store_true", help="read the writing, and quote what is prominent")
    add("--keywords", action="store_true", help="add each photo's keywords, likeliest first")
    add("--sentence", action="store_true", help="add a capital and a full stop, as for alt text")
    options.add_pictures(parser)
    add("--animate", type=Path, metavar="DIR", help="draw a GIF of each photo's maps into DIR")
    add("--show", choices=LEGENDS, help="where each word is (default), or where the model looked")
    add("--map-style", choices=STYLES, help="light up the photo (default), or colour it")
    add("--overlay-layout", choices=LAYOUTS, help="a panel for each word (default), or one photo")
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
    if args.resume:
        _recall(args)
    template = Template.of(args.template)
    given = Given(args, template) if args.given else None
    demands, view, row_format = _demands(args), _view(args), _row_format(args)
    render = {".csv": row_format.csv, ".jsonl": row_format.json, "": row_format.lines}[kind]
    images, folders = _expand(args.images)
    failed = not all(folder.photos for folder in folders)
    if not images:
        report_passed_over(folders)
        return 1
    if given:
        images = given.listed(images)
    if args.resume and args.checkpoint is None:
        args.checkpoint = model_to_resume(args.output)
    args.checkpoint = args.checkpoint or DEFAULT
    gallery = _gallery(args, view, images) if args.html else None
    writers = writers_for(args, view, images, gallery)

    with ExitStack() as stack:
        header = row_format.csv_header() if kind == ".csv" else ""
        settings = _settings(args, row_format, given) | demands if args.output else {}
        job = Job(args.output, images, settings, header) if args.output else None
        if job:
            stack.enter_context(job.claimed(args.resume, args.overwrite))
        to_renew = job.unfinished(writers) if job else []
        to_add = job.images[job.done :] if job else images

        from captioner.inference.captioning import PHOTOS_AT_ONCE

        model = _load(args, len(images)) if not given or given.needs_model else None

        done = len(images) - len(to_renew) - len(to_add)
        bar = tqdm(
            total=len(images), initial=done, unit="photo", delay=2, leave=False, disable=None
        )
        stack.enter_context(bar)

        def outcomes(names: Sequence[str]) -> Iterator[Outcome]:
            nonlocal failed
            photos = job.watched(names) if job else names
            results = _results(photos, args, model, given, search | demands)
            for image, result in zip(names, results, strict=True):
                wrote, confidence = [], None
                if isinstance(result, CaptionerError):
                    log.error("%s", result)
                    failed = True
                    if gallery:
                        gallery.add_error(image, result)
                else:
                    caption = row_format.text(result)
                    in_row = caption if given and not given.is_scored else result
                    text = _sidecar_text(args, job, image, caption, in_row)
                    confidence = None if isinstance(in_row, str) else in_row.confidence
                    wrote = write_files(image, result, text, writers)
                    failed |= len(wrote) < len(writers)
                    result = in_row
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
    report_passed_over(folders)
    if given:
        given.report()
    return int(failed)


def _demands(args: argparse.Namespace) -> dict[str, Any]:
    """What the user asks of each caption. What is wrong is refused before the model is loaded."""
    demands = {name: getattr(args, name) for name in DEMANDS}
    Steering.of(**demands)
    if args.text is not None:
        given_words(args.text)
    if args.region is not None:
        demands["region"] = [*as_region(args.region)]  # a list, as a job's note gives it back
    if args.read_text:
        from captioner.inference.writing import can_read_text

        if not can_read_text():
            raise missing_extra("--read-text", "ocr")
        demands["read_text"] = True
    return demands | {"style": args.style, "neutral": args.neutral}


def _view(args: argparse.Namespace) -> View:
    return View(
        args.show or View.show,
        args.draw_boxes,
        args.map_style or View.style,
        args.overlay_layout or View.layout,
    )


def _row_format(args: argparse.Namespace) -> RowFormat:
    return RowFormat(
        args.top,
        args.maps,
        args.sentence,
        keywords=args.keywords,
        confidence=args.confidence,
        truncated=args.max_words is not None,
    )


def _results(
    photos: Iterable[str],
    args: argparse.Namespace,
    model: "Captioner | None",
    given: Given | None,
    how: dict[str, Any],
) -> Results:
    """Each photo's caption: from a file, from `--text`, or else as the model writes it."""
    following = {"location": args.location, "style": args.style, "neutral": args.neutral}
    if given:
        return _each(partial(given.result, model=model, **following), photos)
    assert model
    if args.text is not None:
        explain = partial(model.explain, text=args.text, template=args.template, **following)
        return _each(explain, photos)
    return model.caption_many(photos, top=args.top, template=args.template, **how)


def _each(describe: Callable[[str], "Caption | str"], images: Iterable[str]) -> Results:
    """A bad photo gives its error in its place, but a wrong call stops the whole job."""
    for image in images:
        if isinstance(result := attempt(describe, image), UsageError):
            raise result
        yield result


def _recall(args: argparse.Namespace) -> None:
    """A resumed job goes on with its template and its file of captions."""
    began_with = settings_to_resume(args.output)
    if args.template is None:
        args.template = began_with.get("template")
    if args.given is None and (name := began_with.get("from")):
        args.given = args.output.parent / name


def _load(args: argparse.Namespace, photos: int) -> "Captioner":
    from captioner.inference.captioning import Captioner
    from captioner.inference.loading import load_model

    path, hardware = find_checkpoint(args.checkpoint), options.hardware(args)
    return Captioner(load_model(path, photos=photos, location=args.location, **hardware))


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
        (args.text is not None and args.read_text, "--text takes no --read-text"),
        (args.show and not drawn, "--show goes with --overlay, --animate or --html"),
        (args.draw_boxes and not drawn, "--draw-boxes goes with --overlay, --animate or --html"),
        (args.map_style and not drawn, "--map-style goes with --overlay, --animate or --html"),
        (args.overlay_layout and not args.overlay, "--overlay-layout goes with --overlay DIR"),
        (args.confidence and not kind, "--confidence goes with a .csv --output"),
    )
    refuse(rules)
    return kind


def _settings(
    args: argparse.Namespace, row_format: RowFormat, given: Given | None
) -> dict[str, Any]:
    """All that decides a row, for a resumed job to check."""
    model = file_digest(args.checkpoint) if not given or given.is_scored else None
    settings = {"checkpoint": model, "text": args.text, "template": args.template}
    settings |= given.settings(args.output) if given else {}
    settings |= {"fast": bool(args.fast), "no_fast": args.fast is False}
    return settings | options.search_options(args) | asdict(row_format)


def _expand(names: Sequence[str]) -> tuple[list[str], list[Contents]]:
    """Folders become their photos. Also gives all that each of them holds."""
    images, folders = [], []
    for name in chain.from_iterable(map(_matches, names)):
        if not os.path.isdir(name):
            images.append(name)
            continue
        folders.append(contents := survey(Path(name)))
        if not contents.photos:
            log.error("%s: no photos in this folder", name)
        images += map(str, contents.photos)
    return images, folders


def _matches(name: str) -> list[str]:
    """Windows' shells leave `*` and `?` to the program. There, a bracket is only a bracket."""
    if os.path.lexists(name):
        return [name]
    return sorted(glob.glob(name.replace("[", "[[]"))) or [name]


def _sidecar_text(
    args: argparse.Namespace, job: Job | None, image: str, caption: str, result: "Caption | str"
) -> SidecarText:
    """A row that the job already has outweighs the model, as its user may have edited it."""
    keywords = result.keywords if args.xmp and not isinstance(result, str) else None
    if job and (standing := job.standing_caption(image)) not in ("", caption):
        return SidecarText(standing, standing, "", keywords)
    typed = " ".join(filter(None, [args.text, args.prefix, *(args.include or ())]))
    outdated = job.outdated_caption(image) if job else ""
    return SidecarText(caption, caption if args.given else typed, outdated, keywords)
