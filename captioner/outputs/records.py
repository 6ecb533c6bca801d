"""A result as lines of text, as JSON, and as a row of CSV."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from captioner.errors import CaptionerError
from captioner.search.result import Result

if TYPE_CHECKING:
    from captioner.inference.results import Caption

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a file's name cannot command the terminal."""
    return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)


COLUMNS: dict[str, Callable[[Result], str | float]] = {
    "confidence": lambda result: _short(result.confidence),
    "keywords": lambda result: ", ".join(result.keywords),
    "truncated": lambda result: str(result.truncated).lower(),
}


@dataclass(frozen=True)
class RowFormat:
    """What a result's row holds. A job's note stores these fields by their names."""

    top: int
    maps: bool
    sentence: bool
    keywords: bool = False
    confidence: bool = False  # CSV columns that come only on request, after the others
    truncated: bool = False

    def text(self, caption: Result | str) -> str:
        """Here and below, a bare string is a person's caption that no model has scored."""
        if isinstance(caption, str):
            return caption
        return caption.sentence if self.sentence else caption.text

    def lines(self, image: str, result: Result | str | CaptionerError) -> str:
        """`path<TAB>caption` for each of the best captions, then any keywords and unknown words."""
        if isinstance(result, CaptionerError):
            return ""  # it goes to standard error
        if isinstance(result, str):
            return f"{printable(image)}\t{printable(result)}\n"
        rows = [[image, self.text(caption)] for caption in (result, *result.alternatives)]
        if self.keywords:
            rows[0].append("keywords: " + ", ".join(result.keywords))
        if unknown := [word for word, new in zip(result.words, result.unknown, strict=True) if new]:
            rows[0].append("unknown: " + " ".join(unknown))
        return "".join("\t".join(map(printable, row)) + "\n" for row in rows)

    def json(self, image: str, result: Result | str | CaptionerError) -> str:
        if isinstance(result, CaptionerError):
            return json.dumps({"image": image, "error": str(result)}) + "\n"
        if isinstance(result, str):
            return json.dumps({"image": image, "caption": result}) + "\n"
        return json.dumps({"image": image} | self.record(result, "caption")) + "\n"

    def record(self, result: Result, key: str) -> dict[str, Any]:
        """`key` is what to call the text."""
        record = self._fields(result, key)
        if (caption := _of_photo(result)) and caption.region:
            record["region"] = [*map(_short, caption.region)]
        if caption and caption.kind:
            record["kind"] = caption.kind
        if caption and caption.writing is not None:
            record["writing"] = [
                {"text": text, "box": [*map(_short, box)], "confidence": _short(confidence)}
                for text, box, confidence, *_ in caption.writing
            ]
        if self.keywords:
            record["keywords"] = result.keywords
        if self.top > 1:
            record["alternatives"] = [self._fields(other, key) for other in result.alternatives]
        return record

    def csv_header(self) -> str:
        """With the byte-order mark by which Excel knows UTF-8."""
        others = [f"caption_{rank}" for rank in range(2, self.top + 1)]
        return "\ufeff" + csv_row(
            ["image", "caption", "log_prob", "error", *others, *self._columns]
        )

    def csv(self, image: str, result: Result | str | CaptionerError) -> str:
        blanks = [""] * (self.top - 1 + len(self._columns))
        if isinstance(result, CaptionerError):
            return csv_row([image, "", "", str(result), *blanks])
        if isinstance(result, str):
            return csv_row([image, result, "", "", *blanks])
        padded = [*map(self.text, result.alternatives), *[""] * self.top]
        others = padded[: self.top - 1]
        more = (COLUMNS[name](result) for name in self._columns)
        return csv_row([image, self.text(result), _short(result.log_prob), "", *others, *more])

    @property
    def _columns(self) -> list[str]:
        return [name for name in COLUMNS if getattr(self, name)]

    def _fields(self, result: Result, key: str) -> dict[str, Any]:
        words = []
        for i, word in enumerate(result.words):
            entry: dict[str, Any] = {"word": word, "probability": _short(result.probabilities[i])}
            if result.gates:
                entry["gate"] = _short(result.gates[i])
            if result.unknown[i]:
                entry["unknown"] = True
            if self.maps:
                entry["attention"] = _short_map(result.attention[i])
            if caption := _of_photo(result):
                entry |= self._place(caption, i)
            words.append(entry)
        return {
            key: self.text(result),
            "log_prob": _short(result.log_prob),
            "confidence": _short(result.confidence),
            "truncated": result.truncated,
            "words": words,
        }

    def _place(self, caption: "Caption", word: int) -> dict[str, Any]:
        box = caption.boxes[word]
        fields: dict[str, Any] = {"box": box and [*map(_short, box)]}
        if caption.absent[word]:
            fields["absent"] = True
        if self.maps:
            fields["grounding"] = _short_map(caption.grounding[word])
        return fields


def _of_photo(result: Result) -> "Caption | None":
    """Told by a field, so that `--help` need not import the results and their viewer."""
    return cast("Caption", result) if hasattr(result, "image") else None


def csv_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops it."""
    guard = "'" * text.lstrip().startswith(("=", "+", "-", "@"))
    return guard + re.sub("[\x00-\x1f\x7f-\x9f]", lambda control: printable(control[0]), text)


def csv_row(cells: Iterable[str | float]) -> str:
    row = io.StringIO()
    csv.writer(row).writerow(csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return row.getvalue()


def _short_map(weights: np.ndarray) -> Any:
    return np.vectorize(_short)(weights.astype(float)).tolist()


def _short(value: float) -> float:
    """Six significant digits: about all that float32 holds."""
    return float(f"{value:.6g}")
