"""The files that `captioner caption` writes for each photo: sidecars, overlays and GIFs."""

import argparse
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from captioner.errors import CaptionerError, missing_extra
from captioner.outputs.sidecars import Sidecars
from captioner.visual.scene import View

if TYPE_CHECKING:
    from captioner.inference.results import Caption
    from captioner.outputs.gallery import Gallery

log = logging.getLogger(__name__)


class SidecarText(NamedTuple):
    caption: str
    typed: str  # those of its words that came from a person
    outdated: str  # a caption of ours that it replaces
    keywords: Sequence[str] | None  # None leaves a sidecar's as they are


# A caption that no model has followed is only its text. Nothing is drawn of it.
Writer = Callable[[str, "Caption | str", SidecarText], None]


def writers_for(
    args: argparse.Namespace, view: View, images: Sequence[str], gallery: "Gallery | None"
) -> dict[str, Writer]:
    """What writes each photo's own files, under the names by which a job remembers them."""
    writers: dict[str, Writer] = {}
    if args.overlay or args.animate:
        from captioner.outputs.overlays import OverlayFolder  # matplotlib is slow to import
    if args.overlay:
        folder = OverlayFolder(args.overlay, args.overlay_format or "png", images)

        def draw(image: str, result: "Caption | str", _: SidecarText) -> None:
            assert not isinstance(result, str)
            log.info("drew %s", folder.save(result.overlay(**asdict(view)), image))

        writers[f"{folder.suffix} in {args.overlay}"] = draw
    if args.animate:
        gifs = OverlayFolder(args.animate, "gif", images)

        def animate(image: str, result: "Caption | str", _: SidecarText) -> None:
            assert not isinstance(result, str)
            log.info("drew %s", gifs.animate(result, image, view))

        writers[f"gif in {args.animate}"] = animate
    if args.sidecar:
        sidecars = Sidecars(images, args.overwrite)

        def write_txt(image: str, _: object, text: SidecarText) -> None:
            sidecars.write(image, text.caption, text.outdated)

        writers["txt"] = write_txt
    if args.xmp:
        if not find_spec("pikepdf"):
            raise missing_extra("--xmp", "xmp")
        from captioner.outputs.xmp import XmpSidecars

        xmp = XmpSidecars(args.overwrite)

        def write_xmp(image: str, _: object, text: SidecarText) -> None:
            xmp.write(image, text.caption, text.keywords, text.typed)

        writers["xmp"] = write_xmp
    if gallery:

        def add_to_page(image: str, result: "Caption | str", _: SidecarText) -> None:
            assert not isinstance(result, str)
            gallery.add(image, result)

        writers["html"] = add_to_page
    return writers


def write_files(
    image: str, result: "Caption | str", text: SidecarText, writers: Mapping[str, Writer]
) -> list[str]:
    """Write a photo's files and report their errors. Returns the writers that had none."""
    if not isinstance(result, str) and result.truncated:
        log.warning("%s: the caption was cut short by the limit on its length", image)
    wrote = []
    for name, writer in writers.items():
        try:
            writer(image, result, text)
            wrote.append(name)
        except CaptionerError as error:
            log.error("%s", error)
    return wrote
