"""Literal text round a caption, such as the trigger word of a training set."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter

from captioner.config import MAX_CHARACTERS
from captioner.errors import UsageError, refuse

FIELDS = ("caption", "keywords", "name", "folder")
MAX_FIELDS = 16
_ADVICE = "its fields are {caption}, {keywords}, {name} and {folder}, and {{ or }} gives a brace"


@dataclass(frozen=True)
class Template:
    text: str
    fields: frozenset[str]

    @classmethod
    def of(cls, text: str | None) -> "Template | None":
        """Only bare fields pass, so `str.format` can reach no attribute and pad to no width."""
        if text is None:
            return None
        rules = (
            (not text.strip(), "the template is empty"),
            (len(text) > MAX_CHARACTERS, f"a template may have {MAX_CHARACTERS:,} characters"),
            (_readable(text) != text, "the template is not valid Unicode"),
        )
        refuse(rules)
        try:
            pieces = [*Formatter().parse(text)]
        except ValueError:
            raise UsageError(f"the template has a stray brace; {_ADVICE}") from None
        fields = [
            name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "")
            for _, name, spec, conversion in pieces
            if name is not None
        ]
        if unknown := [field for field in fields if field not in FIELDS]:
            raise UsageError(f"the template cannot have {{{unknown[0][:30]}}}; {_ADVICE}")
        if len(fields) > MAX_FIELDS:
            raise UsageError(f"a template may have {MAX_FIELDS} fields")
        return cls(text, frozenset(fields))

    @property
    def needs_path(self) -> bool:
        return bool(self.fields & {"name", "folder"})

    def fill(self, caption: str, path: str, keywords: Sequence[str] = ()) -> str:
        """`name` is the photo's without its suffix, and `folder` that of the folder it is in."""
        folder, file = os.path.split(os.path.abspath(path))
        return self.text.format(
            caption=caption,
            keywords=", ".join(keywords),
            name=_readable(os.path.splitext(file)[0]),
            folder=_readable(os.path.basename(folder)),
        )


def _readable(text: str) -> str:
    """A file's name or an argument may hold bytes that are no text."""
    return text.encode(errors="replace").decode()
