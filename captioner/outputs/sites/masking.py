"""Hiding a generator's own syntax from the parsers: front matter, templates and JSX's expressions.

No parser reads Liquid, Go templates, Jinja and JSX alike, and only their delimiters matter here.
"""

import re
from collections.abc import Iterator

_FRONT_MATTER = re.compile(
    r"\s*?^(---|\+\+\+)[ \t]*\r?\n(?!\s*[!<])(.*?\n)??(\1|\.\.\.)[ \t]*\r?$", re.M | re.S
)
# Each opens a comment or a block of code, and is followed by what closes it.
_INERT = {
    r"\{%-?\s*comment\b": r"\{%-?\s*endcomment\b",
    r"\{%-?\s*highlight\b": r"\{%-?\s*endhighlight\b",
    r"\{%-?\s*codeblock\b": r"\{%-?\s*endcodeblock\b",
    r"\{\{[<%]\s*highlight\b": r"\{\{[<%]\s*/\s*highlight\b",
    r"\{(?:\{[<%-]?\s*)?/\*": r"\*/",
    r"\{#[\s-]": r"#\}",
}
_OPENERS = re.compile(r"(?=\{)(?:" + "|".join(f"({opener})" for opener in _INERT) + ")")
_CLOSERS = [*map(re.compile, _INERT.values())]
_FIGURE = re.compile(
    r'(\{\{[<%]\s*figure)(\s(?:"(?:[^"\\\n]|\\.)*+"|`[^`]*+`|[^"`{}<>%])*+)([>%]\}\})'
)
_TEMPLATE = (
    r"\{\{(?:[^{}`\n]|\n(?![ \t\r]*\n))*+\}\}|\{%(?:[^{}`%\n]|%(?!\})|\n(?![ \t\r]*\n))*+%\}"
)
_JSX = r"(?<==)\{(?:[^{}\n]|\{[^{}\n]*+\})*+\}|\{\.\.\.\w+\}"
_EXPRESSIONS = {False: re.compile(_TEMPLATE), True: re.compile(f"{_JSX}|{_TEMPLATE}")}
# An expression becomes a run of one private character, by which it is found again.
_FIRST_MARK, _MARKS = 0x100000, 0xFFFE
MARKED = re.compile("([\U00100000-\U0010fffd])\\1*")


def blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


class Masked:
    """A page's `text`, of the same length, as plain HTML or Markdown. Hugo's figure is an `img`."""

    def __init__(self, page: str, jsx: bool) -> None:
        self._marks: dict[str, str] = {}
        text = re.sub(r"\r(?!\n)", "\n", "\n" + page[1:] if page[:1] == "\ufeff" else page)
        text = text.encode(errors="replace").decode()  # a "?" for each byte that had no meaning
        if front := _FRONT_MATTER.match(text):
            text = blank(front[0]) + text[front.end() :]
        if "{" in text:
            text = _FIGURE.sub(_as_img, "".join(_without_inert(text)))
            text = _EXPRESSIONS[jsx].sub(self._mark, text)
        self.text = text
        self._expressions = {mark: expression for expression, mark in self._marks.items()}

    def restored(self, masked: str) -> str:
        def restore(run: re.Match[str]) -> str:
            expression = self._expressions.get(run[1], run[0])
            return expression * (len(run[0]) // len(expression))

        return MARKED.sub(restore, masked)

    def _mark(self, expression: re.Match[str]) -> str:
        if len(self._marks) < _MARKS - 1:
            self._marks.setdefault(expression[0], chr(_FIRST_MARK + len(self._marks)))
        return self._marks.get(expression[0], chr(_FIRST_MARK + _MARKS - 1)) * len(expression[0])


def _without_inert(text: str) -> Iterator[str]:
    """Only what could start a picture goes, so that the Markdown round it keeps its shape."""
    done, never_closed = 0, set()
    for opener in _OPENERS.finditer(text):
        closer = _CLOSERS[(opener.lastindex or 0) - 1]
        if opener.start() < done or closer in never_closed:
            continue
        if closed := closer.search(text, opener.end()):
            yield text[done : opener.start()]
            yield re.sub("[<!]|(?<=\\{)%", "x", text[opener.start() : closed.start()])
            done = closed.start()
        else:
            never_closed.add(closer)
    yield text[done:]


def _as_img(figure: re.Match[str]) -> str:
    """The letter before it keeps the tag from starting a block of HTML."""
    opening, parameters, closing = figure.groups()
    parameters = re.sub("`[^`]*`|\\\\.", _as_quoted, parameters)
    return "x<img".ljust(len(opening)) + parameters + ">".ljust(len(closing))


def _as_quoted(raw: re.Match[str]) -> str:
    return '"' + raw[0][1:-1].replace('"', "'") + '"' if raw[0][0] == "`" else "xx"
