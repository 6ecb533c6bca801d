"""The pictures of a page of Markdown or MDX. pulldown-cmark reads it, and gives every position."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pyromark import Markdown, Options

from captioner.outputs.sites.html_pictures import Tags
from captioner.outputs.sites.masking import Masked, blank
from captioner.outputs.sites.pictures import Picture

_PARSER = Markdown(options=Options.ENABLE_TABLES | Options.ENABLE_FOOTNOTES)
_PLAYED = re.compile(r"\.(mp4|webm|mov|m4v|ogv|mp3|ogg|wav|m4a|pdf)([?#]|$)", re.IGNORECASE)
# MkDocs indents what is in a note or a tab, as CommonMark does only for code and in a list.
_ADMONITION = re.compile(r'^([ \t]*+)((?:!!!|\?\?\?\+?) \S.*|===[+!]? ".*)', re.MULTILINE)
# kramdown and MkDocs read Markdown within such an element.
_HOLDS_MARKDOWN = re.compile(r"""<(?=(?!img)\w+\s[^<>]*?(?<=\s)markdown\b(?!=["']?0))""")
_ALT_IN_BRACES = re.compile(r"\{[^{}\n]*?\balt=")  # ![](a.png){: alt="..." }
_FENCE = re.compile(r"^((?:[ \t>]|[-*+] |\d+[.)] )++)((?:```|~~~)[^\r\n]*)", re.MULTILINE)
_INDENT = re.compile(r"^(?: (?=   | {0,2}\t)|\t)(?=[ \t]*+\S)", re.MULTILINE)
_IMPORT = re.compile(r"""import(?<![^\n]import)\s+(\w+)\s+from\s+(['"][^'"\n]+['"])""")

Span = tuple[int, int]


def markdown_pictures(page: str, masked: Masked, mdx: bool) -> list[Picture]:
    source = _from_mdx(masked.text) if mdx else _from_dialects(masked.text)
    images, html, code = _parse(source, page, masked)
    # In MDX, tags and Markdown mix freely, so all that is not code may be a tag.
    markup = "".join(_around(masked.text, code) if mdx else _only(source, html))
    tags = Tags(markup, page, masked, "html in markdown")
    pictures = [*tags.pictures, *(image for image in images if not tags.is_code(image.start))]
    imported = {f"{{{name}}}": f"{{{file}}}" for name, file in _IMPORT.findall(page)}
    return [
        replace(picture, addresses=tuple(imported.get(name, name) for name in picture.addresses))
        for picture in sorted(pictures, key=lambda picture: picture.start)
    ]


def _from_dialects(source: str) -> str:
    """As CommonMark would have to be written to mean the same."""
    if any(mark in source for mark in ("!!!", "???", "===")):
        source = _ADMONITION.sub(lambda note: note[1] + "-   ".ljust(len(note[2]), "x"), source)
    return _HOLDS_MARKDOWN.sub("x", source)


def _from_mdx(mdx: str) -> str:
    """MDX has no blocks of HTML and no indented code, and a fence may be indented at will."""
    unindented = _FENCE.sub(lambda fence: fence[2].ljust(len(fence[0])), mdx)
    return re.sub(r"<(?<!\]\(<)(?<!\]: <)", "x", _INDENT.sub("x", unindented))


def _parse(source: str, page: str, masked: Masked) -> tuple[list[Picture], list[Span], list[Span]]:
    """Markdown's own pictures, and where there is HTML and code."""
    encoded = source.encode()
    is_first_byte = np.frombuffer(b"\x80" + encoded, np.uint8) & 0xC0 != 0x80
    characters = np.cumsum(is_first_byte, dtype=np.int32)  # before each byte

    def span(in_bytes: Any) -> Span:
        return int(characters[in_bytes["start"]]), int(characters[in_bytes["end"]])

    images, html, code = [], [], []
    events: Iterator[tuple[Any, Any]] = _PARSER.events_with_range(source)
    for event, where in events:
        if isinstance(event, str) or "Text" in event or "End" in event:
            continue
        ((kind, content),) = event.items()
        opened = content if kind == "Start" and isinstance(content, dict) else {}
        if kind in ("Html", "InlineHtml"):
            html.append(span(where))
        elif kind == "Code" or "CodeBlock" in opened:
            code.append(span(where))
        elif "Image" in opened:
            start, end = span(where)
            label_end = start + len("![")
            for inner, inner_where in events:
                if inner == {"End": "Image"} and inner_where == where:
                    break
                label_end = max(label_end, span(inner_where)[1])
            address = masked.restored(opened["Image"]["dest_url"])
            if not _PLAYED.search(address) and not _ALT_IN_BRACES.match(page, end):
                label = start + len("!["), source.index("]", label_end)
                images.append(_image(page, label, address, opened["Image"]["link_type"]))
    return images, html, code


def _image(page: str, label: Span, address: str, link_type: str) -> Picture:
    start, end = label
    written = page[start:end]
    is_blank = re.fullmatch(r"[ \t]*+([\r\n][\s>]*)?", written)  # perhaps within a quotation
    alt = None if is_blank else re.sub(r"\\(\W|_)", r"\1", written)
    if "\n" in written or "\r" in written:  # the lines stay as they are
        return Picture((address,), alt, "markdown", start, start)
    if link_type in ("Shortcut", "Collapsed"):  # the label also names the reference, so it stays
        end += len("][") * (link_type == "Collapsed")
        return Picture((address,), alt, "markdown", start, end, after=f"][{written}")
    return Picture((address,), alt, "markdown", start, end)


def _only(source: str, spans: list[Span]) -> Iterator[str]:
    done = 0
    for start, end in spans:
        yield " " * (start - done)
        # A tag that runs over several lines of a quotation holds the quotation's marks.
        yield re.sub(
            r"\n[ \t]*+>[ \t>]*(?=.)(?!$)", lambda marks: blank(marks[0]), source[start:end]
        )
        done = end


def _around(source: str, spans: list[Span]) -> Iterator[str]:
    done = 0
    for start, end in spans:
        yield source[done:start] + " " * (end - start)
        done = end
    yield source[done:]
