"""The viewer as one HTML page that needs nothing else. Its parts are the files in web/."""

import base64
import hashlib
import html
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import resources
from string import Template

from captioner.photos.finding import MASTERS, SUFFIXES
from captioner.visual.entries import Entry, data_url
from captioner.visual.painting import rules
from captioner.visual.scene import LEGENDS, View
from captioner.visual.word_forms import word_forms

WEB = resources.files("captioner.visual") / "web"
MARK = '<meta name="generator" content="captioner">'  # tells our pages from the user's
CARD_SCRIPTS = (
    "dom.js",
    "export.js",
    "light.js",
    "boxes.js",
    "snapshot.js",
    "pointing.js",
    "photo.js",
    "alignment.js",
    "card.js",
)
# Besides the one that has the view's name.
BROWSING = ("search.js", "steps.js")
EDITING = (*BROWSING, "kept.js", "list.js", "editor.js")
VIEW_SCRIPTS = {
    "gallery": BROWSING,
    "live": (*EDITING, "album.js", "intake.js", "ask.js", "region.js"),
    "review": (*EDITING, "shortcuts.js"),
}
MAX_LIVE_PHOTOS = 1000
FIRST = 48  # entries that come before the scripts, and so show while the rest are being read
NOTEBOOK_HEIGHT = 480  # pixels


def page(entries: Sequence[Entry], start: View | None = None) -> str:
    """One entry by itself, or a gallery of several."""
    forms = word_forms(" ".join(map(_searched, entries))) if len(entries) > 1 else []
    return assemble("gallery", "'none'", entries[:FIRST], entries[FIRST:], start, forms)


def live_page(styles: Mapping[str, Sequence[str]], max_bytes: int) -> str:
    """The page that sends photos to the server that it came from. `styles` are by model."""
    data = {
        "models": [{"name": name, "styles": own} for name, own in styles.items()],
        "run": secrets.token_hex(8),  # the next server may have another model under the same name
        "maxBytes": max_bytes,
        "maxPhotos": MAX_LIVE_PHOTOS,
        "suffixes": [*SUFFIXES, *MASTERS],
        "sample": data_url("webp", (WEB / "sample.webp").read_bytes()),
    }
    return assemble("live", "'self'", data)


def notebook_frame(entry: Entry) -> str:
    """In a frame, so that neither the notebook's styles and scripts nor ours reach the other."""
    return (
        '<iframe title="Attention" sandbox="allow-scripts allow-downloads" '
        f'srcdoc="{html.escape(page([entry]))}" '
        f'style="width: 100%; height: {NOTEBOOK_HEIGHT}px; border: 0"></iframe>'
    )


def assemble(
    view: str,
    connect: str,
    data: object,
    rest: Sequence[Entry] = (),
    start: View | None = None,
    forms: Sequence[Sequence[str]] = (),
) -> str:
    scripts = [_web_file(name) for name in (*CARD_SCRIPTS, *VIEW_SCRIPTS[view], f"{view}.js")]
    digests = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    return Template(_web_file("page.html")).substitute(
        mark=MARK,
        # The browser runs these scripts and no other, whatever a name or a caption holds.
        allowed=" ".join(f"'sha256-{digest}'" for digest in digests),
        connect=connect,
        style=_web_file("viewer.css") + ("" if view == "gallery" else _web_file("desk.css")),
        view=_web_file(f"{view}.html"),
        shown=_json(asdict(start or View())),
        legends=_json(LEGENDS),
        paint=_json(rules()),
        forms=_json(forms),
        data=_json(data),
        rest=_json(rest),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _searched(entry: Entry) -> str:
    return " ".join([entry["name"], *(beam["text"] for beam in entry.get("beams", ()))])


def _json(data: object) -> str:
    """With no "<" in it, no text can end the element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")


def _web_file(name: str) -> str:
    return (WEB / name).read_text(encoding="utf-8")
