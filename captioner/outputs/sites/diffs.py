"""A page's changes as a unified diff, which `git apply` and `patch -p1` take."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from captioner.outputs.records import printable

CONTEXT = 3


def unified_diff(path: Path, old: str, new: str) -> Iterator[str]:
    """No line is ever added or removed, so difflib's search, which is quadratic, is not needed."""
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    pairs = [*zip(old_lines, new_lines, strict=True)]
    hunks: list[range] = []
    for line in (line for line, (was, now) in enumerate(pairs) if was != now):
        start = max(line - CONTEXT, 0)
        if hunks and start <= hunks[-1].stop:
            start = hunks.pop().start
        hunks.append(range(start, min(line + CONTEXT + 1, len(pairs))))
    whole = Path(os.path.abspath(path))
    start_of_name = Path.cwd() if whole.is_relative_to(Path.cwd()) else Path(whole.anchor)
    name = printable(whole.relative_to(start_of_name).as_posix())
    end = "\t\n" if " " in name else "\n"
    if hunks:
        yield from (f"--- a/{name}{end}", f"+++ b/{name}{end}")
    for hunk in hunks:
        lines = f"{hunk.start + 1},{len(hunk)}"
        yield f"@@ -{lines} +{lines} @@\n"
        for was, now in pairs[hunk.start : hunk.stop]:
            for marked in [f" {was}"] if was == now else [f"-{was}", f"+{now}"]:
                yield marked if marked[-1] == "\n" else marked + "\n\\ No newline at end of file\n"
