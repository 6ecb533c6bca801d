"""`caption --from`: each photo's caption is a person's, and a model at most follows it."""

import argparse
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner.errors import CaptionerError, UsageError, refuse
from captioner.formats.note import Fingerprint
from captioner.words.splitting import given_words
from captioner.words.template import Template

if TYPE_CHECKING:
    from captioner.inference.captioning import Captioner
    from captioner.inference.results import Caption

log = logging.getLogger(__name__)

REWORDING = (
    *("text", "prefix", "include", "exclude", "min_words", "max_words", "region"),
    *("sentence", "neutral", "read_text"),
)


class Given:
    def __init__(self, args: argparse.Namespace, template: Template | None) -> None:
        from captioner.datasets.readers.given import read_given_captions  # slow for --help

        self.path, self.template = args.given, template
        idle = [name for name in REWORDING if getattr(args, name) not in (None, False)]
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in idle)
        is_output = args.output and os.path.realpath(args.output) == os.path.realpath(self.path)
        rules = (
            (flags, f"--from keeps each caption as it was typed, so takes no {flags}"),
            (args.top != 1, "--from gives one caption, so takes no --top"),
            (is_output, f"{self.path}: is the --from file; choose another --output"),
        )
        refuse(rules)
        has_keywords = args.keywords or (template and "keywords" in template.fields)
        self.is_scored = bool(has_keywords or args.maps or args.confidence)  # in its row
        self.needs_model = bool(self.is_scored or args.overlay or args.animate or args.html)
        self._file = read_given_captions(self.path)
        self._captions: dict[str, str] = {}
        self._unlisted = 0

    def settings(self, output: Path) -> dict[str, str | None]:
        """For a job's note. The path starts from the output's folder, as the two move together."""
        path, file = os.path.realpath(self.path), Fingerprint.of(self.path)
        with suppress(ValueError):  # on Windows, they may be on different drives
            path = os.path.relpath(path, os.path.realpath(output.parent))
        return {"from": path, "from_sha256": file.sha256 if file else None}

    def listed(self, images: Sequence[str]) -> list[str]:
        """With any that do not exist, so that each gets its error."""
        self._captions = self._file.of(images)
        if not self._captions:
            raise CaptionerError(
                f"{self.path}: has no caption for any of these photos, such as {images[0]}; "
                f"its first is for {self._file.rows[0].name}"
            )
        listed = [image for image in images if image in self._captions or not os.path.isfile(image)]
        self._unlisted = len(images) - len(listed)
        return listed

    def report(self) -> None:
        text = "%s: photos with a caption: %s; photos without one, which were left alone: %s"
        log.info(text, self.path, f"{len(self._captions):,}", f"{self._unlisted:,}")

    def result(self, image: str, model: "Captioner | None", **how: Any) -> "Caption | str":
        """With no model, it is only its text."""
        if (text := self._captions.get(image)) is None:
            raise CaptionerError(f"{image}: no such photo")
        if model is None:
            return self.template.fill(text, image) if self.template else text
        try:
            given_words(text)
        except UsageError as error:
            raise CaptionerError(f"{image}: for the model to follow it, {error}") from None
        return replace(model.explain(image, text, **how), _typed=text).templated(self.template)
