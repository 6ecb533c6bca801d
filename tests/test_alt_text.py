"""`captioner alt-text`. lxml and markdown-it, which it does not use, say what a page means."""

import csv
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import lxml.html
import pytest
from conftest import ROOT, make, square_photo
from markdown_it import MarkdownIt

from captioner.cli import main
from captioner.errors import CaptionerError
from captioner.formats.review import Decision, Record
from captioner.outputs.sites.pages import Page
from captioner.server.review.result import ResultFile
from captioner.server.review.sheet import read_rows

PICTURES = ("a.png", "b.png", "img/é 1.png", "static/s.png")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make(Path("site"), dict.fromkeys(PICTURES, b"a picture"))


@pytest.fixture
def model(monkeypatch):
    """It calls a picture by its name, and notes each that it is shown."""

    def caption_many(pictures, **options):
        fake.seen += pictures
        fake.options = options
        fake.meanwhile()
        return [
            SimpleNamespace(sentence=fake.says.get(path.name, f"Of {path.stem}."))
            if path.stat().st_size
            else CaptionerError(f"{path}: is empty")
            for path in pictures
        ]

    fake = SimpleNamespace(seen=[], says={}, caption_many=caption_many, meanwhile=lambda: None)
    monkeypatch.setattr("captioner.inference.loading.load_model", lambda *_, **__: None)
    monkeypatch.setattr("captioner.inference.captioning.Captioner", lambda _: fake)
    return fake


# «old→new» marks what changes.
FILLED = {
    "html": [
        '<IMG SRC="a.png"«→ alt="Of a."» Width=3>',
        "<img\n src='a.png'«→ alt='Of a.'»/>",
        '<img src=a.png?v=1&amp;w=2#top«→ alt="Of a."»>',
        '<img title="alt=x >" data-alt=y src="img/%C3%A9%201.png"«→ alt="Of &#233; 1."»>',
        '<img src="/s.png"«→ alt="Of s."»><img src="/a.png"«→ alt="Of a."»>',
        "<img ALT = «image→\"Of a.\"» src=a.png><img alt='«a.png→Of a.»' src=a.png>",
        '<img alt="«Screen Shot 2020-01-02 at 3.04.05 PM→Of a.»" src=a.png>',
        '<img«→ alt="Of b."» srcset="a.png 1x, b.png 1.5x">',
        '<picture><source srcset="b.png"><img src="gone.png"«→ alt="Of b."»></picture>',
        '<img src="a.png"«→ alt="Of b."» data-src="b.png">',
        '<base href="static/"><img src="s.png"«→ alt="Of s."»>',
        '<![odd]><!--><code>x<img src="a.png"«→ alt="Of a."»>',
        '<script>f(){/* c */ g()}</script><img src="a.png"«→ alt="Of a."»>{/* */}',
        '---\nx: <img src=a.png>\n---\n<img src="{{ "/a.png" | relative_url }}"«→ alt="Of a."»>',
    ],
    "md": [
        '\ufeff![«→Of a.»](a.png "Title") [![«alt text→Of b.»](b.png)](x.html)',
        "![«→Of é 1.»](<img/é 1.png>) ![«→Of é 1.»](img/e%CC%81%201.png)",
        "![«→Of a.»][r] ![«→Of b.][»image] ![«image][→Of b.][image»]\n\n[r]: a.png\n[image]: b.png",
        "|a|b|\n|-|-|\n|`x\\|`|![«→Of a.»](a.png)|\n\n[^1]: ![«b→Of b.»](b.png)",
        '> - é <img\n>   src="a.png"«→ alt="Of a."»\n>   width=3> ![«→Of b.»\n>   ](b.png)',
        '<p align="center">\n  <img src="a.png"«→ alt="Of a."»>\n</p>',
        "+++\nx = '![](a.png)'\n+++\n![«→Of a.»]({{ site.baseurl }}/a.png)\n\n---\n",
        "---\n![«→Of a.»]({{site.url}}{{ site.baseurl }}{% link a.png %})\n\n---\n",
        '{{< figure src="/s.png"«→ alt="Of s."» title="A \\"b\\"" >}}\n![«→Of a.»](a.png)',
        "!!! note\n\n    ![«→Of a.»](a.png)\n\n        ![](a.png)",
        '=== "Tab"\n\n    ![«→Of b.»](b.png)',
        '<figure markdown="span">\n  ![«→Of a.»](a.png){ width="3" }\n</figure>',
    ],
    "mdx": [
        "<Tab>\n    ![«→Of a.»](a.png)\n    ```\n    ![](b.png)\n    ```\n</Tab>",
        '<img src={require("./a.png").default}«→ alt="Of a."» style={{ width: 3 }} />',
        "import b from '@site/b.png';\n\n<img src={b}«→ alt=\"Of b.\"» />",
        '<img src="a.png"«→ alt="Of a."» />\n```\n<img src=a.png>\n```',
        "<img src={useBaseUrl('s.png')}«→ alt=\"Of s.\"» /> {/* ![](a.png) */}",
    ],
}
LEFT_ALONE = {
    "html": [
        '<img src=a.png alt=""><img src=a.png alt><img src=a.png alt=" "><img alt="A" src=A.png>',
        '<img src=a.png alt="Image of a dog"><img src=a.png alt="How to open a.png">',
        "<img src=a.png role=presentation><img src=a.png aria-hidden=true><img src=a.png :alt=x>",
        "<!-- <img src=a.png> --><script>'<img src=a.png>'</script><a title='<img src=a.png>'>",
        "<textarea><img src=a.png></textarea><pre><code><img src=a.png></code></pre>![](a.png)",
        '<img src="a.png" {% if x %}alt="y"{% endif %}>{# <img src=a.png> #}',
    ],
    "md": [
        "`![](a.png)` \\![](a.png)\n\n    ![](a.png)\n\n~~~\n<img src=a.png>\n~~~\n![][none]",
        "<!--\n\n![](a.png)\n\n-->\nx <!-- ![](a.png) --> <code>![](a.png)</code>",
        "![Ada](Ada.png) ![*A* [b]](a.png) ![](a.mp4) ![](a.png){: alt='Mine'}",
        "{% highlight md %}\n\n![](a.png)\n{% endhighlight %}",
        "{% comment %}![](a.png){% endcomment %}",
        '{{< figure src="a.png" caption="Mine" >}} {{</* figure src="a.png" */>}}',
        '```\n{{< figure src="a.png" >}}\n```',
    ],
    "mdx": ['<img src="a.png" alt={name} /> <img src="a.png" {...props} /> <!-- ![](a.png) -->'],
}


def versions(marked):
    """The page before and after."""
    first, *rest = marked.split("«")
    edits = [(*part.split("»")[0].split("→"), part.split("»")[1]) for part in rest]
    return [first + "".join(edit[side] + edit[2] for edit in edits) for side in (0, 1)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_way_to_write_a_picture_gains_alt_text_and_nothing_else(cli, site, model, line_end):
    pages = {
        f"{group}{number}.{suffix}": versions(page.replace("\n", line_end))
        for group, table in (("filled", FILLED), ("alone", LEFT_ALONE))
        for suffix, cases in table.items()
        for number, page in enumerate(cases)
    }
    make(site, {name: before for name, (before, _) in pages.items()})
    status, out, _ = cli("alt-text", site, "--check")
    assert (status, len(out), model.seen) == (1, str(FILLED).count("«"), [])
    status, out, err = cli("alt-text", site, "--write")
    assert (status, out, len(err)) == (0, [], 1)
    for name, (_, after) in pages.items():
        assert (site / name).read_bytes().decode() == after
    assert len(model.seen) == len(PICTURES)  # each once
    assert cli("alt-text", site, "--check")[:2] == (0, [])


HOSTILE = [*"\"'<>&\\`*_[](){}|!#$~^ é猫😀", "&amp;", "-->", "{{ x }}", "{% y %}", "</p>", "word"]
ENCODINGS = [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")]


def generated(rng, markdown):
    """Text, with a hole for each alt text: (what comes before it, its picture, what follows)."""

    def img():
        name, quote = rng.choice(["a.png", "b.png"]), rng.choice(["'", '"', ""])
        start = f"<{rng.choice(['img', 'IMG'])} {rng.choice(['', 'id=x ', 'title=é '])}"
        alt_quote = quote or '"'
        hole = (f" alt={alt_quote}", name, alt_quote)
        return [f"{start}src={quote}{name}{quote}", hole, rng.choice([">", " />", " width=3>"])]

    def image():
        name, end = rng.choice(
            [("a.png", "](a.png)"), ("b.png", "][b]"), ("a.png", '](a.png?x "t")')]
        )
        return ["![", ("", name, ""), end]

    decoys = ["café ", "<!-- <img src=a.png> -->", '<img src=a.png alt="Mine">', "&amp; "]
    decoys += ["<img src=a.png alt=''>"]
    decoys += ["`![](a.png)` ", "**b** ", "![Mine](a.png)"] if markdown else ["<br>", "1 < 2 "]
    frames = [("<p>", "</p>\n"), ("<div\n>", "</div>"), ("<script>'<img src=a.png>'</script>", "")]
    if markdown:
        frames = [("x ", "\n\n"), ("> x ", "\n\n"), ("-\tx ", "\n\n"), ("# x ", " #\n\n")]
        frames += [("|h|\n|-|\n|x ", "|\n\n"), ("```\n![](a.png)\n```\nx ", "\n\n")]
    pieces = ["[b]: b.png\n\n" if markdown else "<!DOCTYPE html>\n"]
    for opening, closing in rng.choices(frames, k=rng.randint(1, 5)):
        makers = [img, lambda: [rng.choice(decoys)], *[image] * markdown]
        inside = [piece for maker in rng.choices(makers, k=3) for piece in maker()]
        pieces += [opening, *inside, closing]
    return pieces


def shown(text, markdown):
    """What a reader gets: the alt texts, and the page without them."""
    html = MarkdownIt().enable("table").render(text) if markdown else text
    tree = lxml.html.document_fromstring(html)
    alts = [img.attrib.pop("alt", None) for img in tree.iter("img")]
    return alts, lxml.html.tostring(tree)


@pytest.mark.parametrize("seed", range(4))
def test_generated_pages_gain_any_caption_as_text_and_keep_every_other_byte(cli, site, model, seed):
    rng, pages = random.Random(seed), {}
    for name in ("a.png", "b.png"):
        model.says[name] = "".join(["A", *rng.sample(HOSTILE, len(HOSTILE)), "z"])
    for number in range(30):
        markdown, line_end = rng.random() < 0.5, rng.choice(["\n", "\r\n", "\r"])
        encoding, mark = rng.choice(
            ENCODINGS + [("cp1252", "<meta charset=cp1252>")] * (not markdown)
        )
        pieces = [
            piece.replace("\n", line_end) if isinstance(piece, str) else piece
            for piece in (mark, *generated(rng, markdown))
        ]
        path = site / f"{number}.{'md' if markdown else 'html'}"
        path.write_bytes("".join(p for p in pieces if isinstance(p, str)).encode(encoding))
        pages[path] = pieces, encoding, markdown, path.read_bytes()
    assert cli("alt-text", site, "--write")[0] == 0

    for path, (pieces, encoding, markdown, before) in pages.items():
        rest = after = path.read_bytes().decode(encoding)
        for piece in pieces:  # taking the new text out again leaves the old
            if isinstance(piece, str):
                assert rest.startswith(piece)
                rest = rest.removeprefix(piece)
            else:
                assert rest.startswith(piece[0] + "A")
                rest = rest.partition("z" + piece[2])[2]
        assert not rest and "{" not in after
        alts, page = shown(after.lstrip("\ufeff"), markdown)
        assert page == shown(before.decode(encoding).lstrip("\ufeff"), markdown)[1]
        holes = [model.says[piece[1]] for piece in pieces if not isinstance(piece, str)]
        assert [alt for alt in alts if alt not in ("", "Mine")] == holes

    written = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in pages}
    assert cli("alt-text", site, "--check")[0] == cli("alt-text", site, "--write")[0] == 0
    assert written == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in pages}


def test_a_jumble_of_markup_is_filled_or_refused(site):
    rng = random.Random(0)
    bits = ["![](a.png)", "<img src=a.png>", "![image]", "[image]: a.png", "<img ", "{{", "}}"]
    bits += [*"\n\n\r\t `\"'<>[]|\\é", "<!--", "-->", "```", "> ", "- ", "<![", "<pre>", "</pre>"]
    filled = 0
    for _ in range(300):
        path = site / f"page.{rng.choice(['md', 'mdx', 'html'])}"
        path.write_bytes("".join(rng.choices(bits, k=20)).encode())
        page = Page(path)
        try:
            text = page.filled(dict.fromkeys(page.lacking, "New."))
        except CaptionerError:
            continue
        assert text.count("New.") == len(page.lacking)
        filled += bool(page.lacking)
    assert filled > 100


@pytest.mark.parametrize(
    ("encoding", "start"),
    [
        ("shift_jis", "これは日本語の表示です。ソフトの機能を説明します。"),
        ("cp1252", "Un café très bon"),
    ],
)
def test_an_old_encoding_stays_and_a_caption_is_spelt_in_ascii(cli, site, model, encoding, start):
    model.says["a.png"] = "É"
    make(site, {"p.md": f"{start} ![](a.png)".encode(encoding)})
    assert cli("alt-text", site, "--write")[0] == 0
    assert (site / "p.md").read_bytes() == f"{start} ![&#201;](a.png)".encode(encoding)


def test_a_caption_cannot_end_hugos_shortcode(cli, site, model):
    model.says["a.png"] = 'A "b" >}}\n\\'
    make(site, {"p.md": '{{< figure src="a.png" >}}'})
    assert cli("alt-text", site, "--write")[0] == 0
    assert (site / "p.md").read_text("utf-8") == r'{{< figure src="a.png" alt="A \"b\" >}} ＼" >}}'


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_diff_changes_nothing_and_git_applies_it(site, model, capsysbinary):
    lines = ["![](a.png)\r\n", *["é\r\n"] * 9, "![](b.png)\r\n", "\f\r\n", "![](a.png)"]
    before = {"my page.md": "".join(lines).encode(), "p.html": b"\xe9t\xe9 <img src=a.png>\n"}
    make(site, before)
    assert main(["alt-text", "site"]) == 0
    assert {name: (site / name).read_bytes() for name in before} == before
    subprocess.run(["git", "apply"], input=capsysbinary.readouterr().out, check=True)
    patched = {name: (site / name).read_bytes() for name in before}
    make(site, before)
    assert main(["alt-text", "site", "--write"]) == 0
    assert {name: (site / name).read_bytes() for name in before} == patched != before


def test_a_terminal_is_sent_no_control_character(cli, site, model, monkeypatch):
    make(site, {"p.md": "\x1b[2J ![](a.png) ![](<\x1b.png>)"})
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for flags in ([], ["--check"]):
        _, out, err = cli("alt-text", site, *flags)
        assert "\\x1b" in "".join(out) and "\x1b" not in "".join(out + err)


def test_what_is_out_of_reach_is_listed_and_not_read(cli, site, model):
    make(Path(), {"secret.png": b"x", "secret.md": "![](a.png)"})
    os.symlink("../secret.png", site / "link.png")
    os.symlink("../secret.md", site / "link.md")
    reasons = dict.fromkeys(["../secret.png", "%2e%2e/secret.png", "link.png"], "outside the root")
    reasons |= {"/../secret.png": "outside the root", "gone.png": "no such file"}
    reasons |= dict.fromkeys(["https://example.invalid/a.png", "//a.png"], "nothing is fetched")
    reasons |= {
        "data:image/png;base64,AA": "embedded",
        "{{ page.x }}": "template",
        "%00": "no file",
    }
    make(site, {"p.md": "".join(f"![]({address})\n" for address in reasons)})
    status, out, (link, *listed, last) = cli("alt-text", site, "--write")
    assert (status, out, model.seen) == (0, [], []) and "link.md" in link
    for number, (line, (address, reason)) in enumerate(
        zip(listed, reasons.items(), strict=True), 1
    ):
        assert f"p.md:{number}: {address}: " in line and reason in line
    assert "10 pictures have none" in last and cli("alt-text", site, "--check")[0] == 1
    cli("alt-text", site / "p.md", "--root", ".")
    assert model.seen == [Path("secret.png").resolve()]


def test_a_bad_page_or_picture_gets_one_line_and_the_rest_go_on(cli, site, model):
    make(site, {"b.png": b"", "p.md": "![](a.png) ![](b.png)", "zero.md": b"\0\0![](a.png)"})
    with (site / "huge.html").open("wb") as file:
        file.truncate(33 << 20)
    status, _, err = cli("alt-text", site, "gone.md", site / "a.png", "--write")
    causes = ["32 MB", "not a text file", "gone.md: No such", "not an HTML", "is empty", "1 page"]
    assert status == 1 and all(cause in line for cause, line in zip(causes, err, strict=True))
    assert (site / "p.md").read_text() == "![Of a.](a.png) ![](b.png)"
    assert cli("alt-text", site / "img", "--check")[0] == 1  # a wrong folder must not pass


def test_what_is_typed_while_the_model_runs_is_kept_and_so_is_a_link(cli, site, model):
    make(site, {"real.md": "![](a.png) ![](b.png)"})
    os.symlink("real.md", site / "link.md")
    model.meanwhile = lambda: make(site, {"real.md": "New ![Mine](a.png) ![](b.png)"})
    assert cli("alt-text", site / "link.md", "--write")[0] == 0
    assert (site / "real.md").read_text() == "New ![Mine](a.png) ![Of b.](b.png)"


@pytest.mark.parametrize("installed", [True, False])
def test_writing_is_read_if_it_can_be(cli, site, model, monkeypatch, installed):
    monkeypatch.setattr("captioner.inference.writing.can_read_text", lambda: installed)
    make(site, {"p.md": "![](a.png)"})
    for flags, expected in (([], installed), (["--no-read-text"], False)):
        assert cli("alt-text", site, *flags)[0] == 0 and model.options["read_text"] == expected


def test_captions_go_out_for_review_and_come_back_as_typed(cli, site, toy_run):
    page = "![](a.png) ![](b.png)"
    make(site, {"a.png": square_photo("red", 0), "b.png": square_photo("blue", 1), "p.md": page})
    call = ["alt-text", site, "--output", "out/alt.csv", "--checkpoint", toy_run, "--no-read-text"]
    assert cli(*call)[:2] == (0, []) and (site / "p.md").read_text() == page
    assert cli(*call)[0] == 2  # the file may have been edited
    first, _ = csv.DictReader(Path("out/alt.csv").read_text("utf-8-sig").splitlines())
    assert first["caption"].startswith("A big ") and first["caption"].endswith(".")
    rows, _ = read_rows(Path("out/alt.csv"), None, [], {})
    (row,) = (row for row in rows if row.photo == str((site / "a.png").resolve()))
    decided = Record(name=row.name, paths=(row.photo,), decision=Decision(caption="=Zoë's café"))
    ResultFile(Path("out/alt.reviewed.csv")).write([decided])
    status, _, err = cli("alt-text", site, "--from", "out/alt.reviewed.csv", "--write")
    assert status == 0 and "1 picture has none" in err[-1]
    assert (site / "p.md").read_text("utf-8") == "![=Zoë's café](a.png) ![](b.png)"


@pytest.mark.parametrize(
    "flags",
    ["--check --write", "--check --from a.csv", "--output a.txt", "--root no", "--check --neutral"],
)
def test_a_wrong_call_gets_one_line(cli, site, flags):
    status, out, err = cli("alt-text", site, *flags.split())
    assert (status, out, len(err)) == (2, [], 1)


def test_the_check_imports_no_model(site):
    make(site, {"p.md": "\n![](a.png)"})
    program = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
sys.modules.update(dict.fromkeys(["torch", "onnxruntime", "captioner.inference"]))
from captioner.cli import main
sys.exit(main(["alt-text", "site", "--check"]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, f"{site / 'p.md'}:2: a.png\n")
