"""`caption --from` and `--template`: text stays as it was typed, and with its own photo."""

import csv
import io
import json
import random
import shlex
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import openpyxl
import pytest
from conftest import ROOT, make, square_photo

from captioner import Captioner, CaptionerError
from captioner.datasets.readers.given import read_given_captions
from captioner.formats.review import Decision
from captioner.outputs.packet import DESCRIPTION, SUBJECT, Packet
from captioner.outputs.records import csv_row
from captioner.outputs.xmp import XmpSidecars
from captioner.server.review.progress import Review
from captioner.words.template import Template

TYPED = '-Zoë\'s "Café" <b>&amp; CRÈME, brûlée… {name}; 5 $ à $6!'
PHOTOS = {"a/1.png": ("red", 0), "a/2.png": ("blue", 1), "b/1.png": ("green", 2)}


def table(*rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def sheet(*rows):
    return table(["image", "caption"], *rows)


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def matched(file, folder="."):
    photos = sorted(path.as_posix() for path in Path(folder).rglob("*.png"))
    return read_given_captions(Path(file)).of(photos)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make(tmp_path, {f"set/{name}": square_photo(*how) for name, how in PHOTOS.items()})


@pytest.fixture(scope="module")
def model(toy_run):
    return Captioner.load(toy_run)


@pytest.fixture
def caption(cli, toy_run, model, monkeypatch):
    """The command, with a model that is loaded already. Its `load` records the calls."""

    def run(*call):
        return cli("caption", *call, "--checkpoint", toy_run)

    run.load = mock.Mock(return_value=model)
    monkeypatch.setattr("captioner.cli.caption._load", run.load)
    return run


def reviewed(file, captions):
    review = Review(Path(file), None)
    for index, row in enumerate(review.rows):
        text = next((text for name, text in captions.items() if row.photo.endswith(name)), None)
        review.decide(index, Decision(caption=text, rejected=not text))
    return review


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool on the PATH")
def test_a_corrected_caption_reaches_exiftool_after_the_folder_has_moved(caption, here):
    caption("set", "--output", "set/c.csv", "--xmp")
    keywords = Packet(Path("set/a/1.png.xmp").read_bytes()).values(SUBJECT)
    reviewed("set/c.csv", {"a/1.png": TYPED})
    Path("set").rename("Été 2024")
    caption.load.reset_mock()
    status, out, errors = caption("Été 2024", "--from", "Été 2024/c.reviewed.csv", "--xmp")
    assert (status, out) == (0, [f"Été 2024/a/1.png\t{TYPED}"])
    assert errors[-1].endswith("a caption: 1; photos without one, which were left alone: 2")
    caption.load.assert_not_called()

    caption("Été 2024", "--xmp")  # the model's caption does not replace a person's
    sidecars = [f"Été 2024/{name}" for name in ("a/1.png.xmp", "a/1.xmp", "b/1.png.xmp")]
    *ours, namesake = json.loads(subprocess.check_output(["exiftool", "-json", *sidecars]))
    for stored in ours:
        assert (stored["Description"], stored["AltTextAccessibility"]) == (TYPED, TYPED)
        assert sorted(stored["Subject"]) == keywords
    assert "square" in namesake["Description"]


def test_the_command_that_a_review_ends_with_works_from_any_folder(cli, here, monkeypatch):
    make(here, {"it's here/c.csv": sheet(["../set/a/1.png", "x"], ["../set/b/1.png", "y"])})
    _, *call = shlex.split(reviewed("it's here/c.csv", {"b/1.png": TYPED}).delivery())
    XmpSidecars(overwrite=False).write("set/b/1.png", "a square", ["square", "green"])
    monkeypatch.chdir(ROOT)
    assert cli(*call)[0] == 0
    sidecar = Packet((here / "set/b/1.png.xmp").read_bytes())
    assert (sidecar.theirs(DESCRIPTION), sidecar.values(SUBJECT)) == ([TYPED], ["green", "square"])
    assert not (here / "set/a/1.png.xmp").exists()


def test_every_output_gets_the_caption_as_it_was_typed(caption, here):
    make(here, {"c.csv": sheet(["set/a/1.png", TYPED])})
    call, whole = ["set", "--from", "c.csv", "--template", "x_Y, {caption}"], f"x_Y, {TYPED}"
    assert caption(*call, "--sidecar", "--output", "out.csv")[0] == 0
    assert Path("set/a/1.txt").read_text("utf-8") == whole + "\n"
    assert matched("out.csv") == {"set/a/1.png": whole}
    assert json.loads(*caption(*call, "--json")[1]) == {"image": "set/a/1.png", "caption": whole}
    caption.load.assert_not_called()

    with mock.patch("captioner.outputs.overlays.save_figure") as save:
        _, (line,), _ = caption(*call, "--json", "--maps", "--html", "p.html", "--overlay", "o")
    row = json.loads(line)
    assert (row["caption"], row["words"][0]["word"]) == (whole, "Zoë's")
    assert save.call_args.args[0].get_suptitle().split() == whole.split()
    page = Path("p.html").read_text("utf-8")
    entry, _ = json.JSONDecoder().raw_decode(page, page.index('{"name":"set/a/1.png"'))
    assert entry["beams"][0]["text"] == "".join(entry["beams"][0]["pieces"]) == whole


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + csv_row(["image", "caption"]) + csv_row(["a/1.png", TYPED]),
        table(["File Name", "Alt Text"], ["A\\1.PNG", TYPED], encoding="utf-16", delimiter="\t"),
        table(["Shoot"], ["id", "path", "description"], [1, "./a/1.png", TYPED], delimiter=";"),
        table(["SourceFile", "Description"], ["a/1.png", TYPED], ["a/2.png", ""]),
        table(["image", "caption", "caption_2", "comment"], ["a/1.png", TYPED], ["a/2.png", "", 2]),
        table(["a/1.png", TYPED], ["a/1.png", "its second"]),
        sheet(["C:\\Users\\me\\set\\a\\1.png", TYPED], ["C:\\Users\\me\\set\\c\\1.png", "gone"]),
        {"a/1": {"caption": TYPED}},
        [{"file_name": "a/1.png", "text": TYPED}, {"file_name": "a/2.png", "error": "damaged"}],
        workbook(["photo", "caption"], ["a/1.png", TYPED]),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("file", ["set/captions", "elsewhere/captions"])
def test_files_as_programs_save_them_give_the_same_caption(here, content, file):
    make(here, {file: content})
    assert matched(file) == {"set/a/1.png": TYPED}


def test_any_text_survives_a_spreadsheet(here):
    rng, letters = random.Random(0), [*"aZé'\",;\t|\n=+{}\\ 犬🐕", "e\u0301"]
    texts = {f"set/{i}.png": f"Ü{''.join(rng.choices(letters, k=12))}." for i in range(300)}
    make(here, dict.fromkeys(texts, "") | {"c.csv": sheet(*texts.items())})
    assert matched("c.csv") == texts


@pytest.mark.parametrize(
    ("file", "names", "expected"),
    [
        ("set/a/c.csv", ["1.png", "2.png"], ["set/a/2.png"]),
        ("set/a/c.csv", ["1", "2"], ["set/a/2.png"]),
        ("set/c.csv", ["a/1.png", "a/2.png"], ["set/a/2.png"]),
        ("c.csv", ["a/1.png", "a/2.png"], ["set/a/2.png"]),
        ("c.csv", ["{here}/set/a/1.png"], []),
        ("c.csv", ["/gone/a/1.png", "/gone/a/2.png"], ["set/a/2.png"]),
    ],
)
def test_a_photo_that_has_gone_leaves_its_caption_to_no_namesake(here, file, names, expected):
    make(here, {file: sheet(*([name.format(here=here), "mine"] for name in names))})
    Path("set/a/1.png").unlink()
    assert [*matched(file)] == expected


def test_a_name_that_fits_two_photos_is_reported_and_goes_to_neither(caption, here):
    make(here, {"c.csv": sheet(["1.png", "one"], ["2.png", "two"])})
    _, out, (warning, _) = caption("set", "--from", "c.csv")
    assert out == ["set/a/2.png\ttwo"] and "1.png could be any of several photos" in warning
    assert caption("set/b", "--from", "c.csv")[1] == ["set/b/1.png\tone"]


@pytest.mark.parametrize("file", ["c.csv", "c.reviewed.csv"])
def test_a_caption_follows_its_photo_and_no_other_takes_its_place(caption, here, file):
    caption("set", "--output", "c.csv")
    reviewed("c.csv", {name: name for name in PHOTOS})
    before = matched(file)
    shutil.copytree("set/b", "copy")
    Path("set/a").rename("kept")
    Path("kept/2.png").rename("kept/renamed.png")
    make(here, {"set/a/1.png": square_photo("yellow", 3)})
    now = {"kept/1.png": "a/1.png", "kept/renamed.png": "a/2.png", "set/b/1.png": "b/1.png"}
    assert matched(file) == {photo: before[f"set/{was}"] for photo, was in now.items()}
    assert "1.png has changed since it was listed" in caption("set", "--from", file)[2][0]


def test_new_metadata_does_not_part_a_reviewed_photo_from_its_caption(here):
    make(here, {"c.csv": sheet(["set/a/1.png", "x"])})
    reviewed("c.csv", {"a/1.png": TYPED})
    square_photo("red", 0).save("set/a/1.png", dpi=(300, 300))
    assert matched("c.reviewed.csv") == {"set/a/1.png": TYPED}
    Path("set").rename("moved")
    assert matched("c.reviewed.csv") == {"moved/a/1.png": TYPED}


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_result_with_absolute_paths_is_read_and_then_mended(here, version):
    for stored in ("review-v1", f"review-v{version}"):  # both versions wrote the same result
        shutil.copytree(ROOT / "tests/formats" / stored, "old", dirs_exist_ok=True)
    make(here, {"old/b.png": square_photo("blue", 0), "old/c.csv": sheet(["b.png", "blue"])})
    assert matched("old/c.reviewed.csv") == {"old/b.png": "a blue café"}
    Review(Path("old/c.csv"), None)
    assert "\nb.png,a blue café," in Path("old/c.reviewed.csv").read_text("utf-8")


def test_a_review_whose_photos_take_each_others_paths_keeps_its_decisions(here):
    make(here, {"set/1.png": square_photo("yellow", 0)})
    make(here, {"set/c.csv": sheet(["1.png", "x"], ["a/1.png", "y"])})
    reviewed("set/c.csv", {"set/1.png": "outer", "a/1.png": "inner"})
    Path("set").rename("a")
    Path("set").mkdir()
    Path("a").rename("set/a")
    assert Review(Path("set/a/c.csv"), None).disputed == set()
    assert matched("set/a/c.reviewed.csv") == {"set/a/1.png": "outer", "set/a/a/1.png": "inner"}


@pytest.mark.parametrize(
    ("content", "flags", "status", "message"),
    [
        (None, "--from c.csv", 1, "c.csv: No such file"),
        (None, "--from set", 1, "set: is a folder"),
        ("x,y\n1,2\n", "--from c.csv", 1, "c.csv: needs a column called image"),
        ("image,caption\n1.png,\n", "--from c.csv", 1, "c.csv: holds no captions"),
        ("image,caption\n,mine\n", "--from c.csv", 1, "line 2 has a caption, but names no photo"),
        ("image,text,alt\n1.png,a,b\n", "--from c.csv", 1, "'text' and 'alt' could each"),
        ("image,caption\n9.png,a\n", "--from c.csv", 1, "no caption for any of these photos"),
        ('{"2.png": "\\ud83d"}', "--from c.csv", 1, "half of a character"),
        ({"2.png": "a" * 10_001}, "--from c.csv", 1, "may have 10,000 characters"),
        ("", "--from c.csv --sentence --prefix a", 2, "takes no --prefix or --sentence"),
        ("", "--from c.csv --output c.csv --overwrite", 2, "is the --from file"),
        (None, "--template {captoin}", 2, "cannot have {captoin}; its fields are {caption},"),
        (None, "--template {caption.__class__}", 2, "cannot have {caption.__class__}"),
        (None, "--template {caption:9999999999}", 2, "cannot have {caption:9999999999}"),
        (None, "--template {}", 2, "cannot have {}"),
        (None, "--template {caption", 2, "stray brace"),
        (None, "--template=", 2, "is empty"),
    ],
    ids=range(17),
)
def test_a_mistake_gets_one_line_before_any_work(caption, here, content, flags, status, message):
    make(here, {} if content is None else {"c.csv": content})
    before = sorted(here.rglob("*"))
    code, out, (error,) = caption("set", "--sidecar", *flags.split())
    assert (code, out, sorted(here.rglob("*"))) == (status, [], before)
    assert message in error
    caption.load.assert_not_called()


def test_a_caption_that_the_model_cannot_follow_fails_alone(caption, here):
    make(here, {"c.csv": sheet(["set/a/1.png", "🐕"], ["set/a/2.png", "Rex"])})
    status, out, (error, *_) = caption("set", "--from", "c.csv", "--html", "p.html")
    assert (status, out) == (1, ["set/a/2.png\tRex"]) and "set/a/1.png: for the model" in error


def test_a_template_is_literal_round_each_of_the_best_captions(caption, here, model):
    template, plain = "ohwx_Style, {{{folder}/{name}}} {caption} | {keywords}", []
    for flags in (["--keywords"], ["--template", template, "--sidecar"]):
        plain += caption("set/a/2.png", "--json", "--sentence", "--top", 2, *flags)[1]
    before, after = map(json.loads, plain)
    texts = [row["caption"] for row in (before, *before["alternatives"])]
    expected = [f"ohwx_Style, {{a/2}} {text} | {', '.join(before['keywords'])}" for text in texts]
    assert [row["caption"] for row in (after, *after["alternatives"])] == expected
    assert (after["words"], Path("set/a/2.txt").read_text()) == (
        before["words"],
        expected[0] + "\n",
    )

    photo = square_photo("red", 0)
    assert model.caption(photo, template="x_Y {caption}").text == f"x_Y {model.caption(photo).text}"
    assert model.explain("set/b/1.png", "red", template="{folder}: {caption}").text == "b: red"
    with pytest.raises(CaptionerError, match="needs the photo's path"):
        model.caption(photo, template="{name}")


def test_any_literal_text_comes_through_a_template():
    rng, pieces = random.Random(0), [*"{}!:%$\\ _Aé犬\n", "{name}", "caption"]
    for _ in range(500):
        before, text, after = ("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(3))
        left, right = (side.replace("{", "{{").replace("}", "}}") for side in (before, after))
        assert Template.of(f"{left}{{caption}}{right}").fill(text, "") == before + text + after


def test_a_resumed_job_knows_its_template_and_its_file(caption, here):
    make(here, {"c.csv": sheet(["set/a/1.png", "One"], ["set/b/1.png", "Two"])})
    job = ["--output", "out/job.csv", "--resume"]
    assert caption("set/a", *job, "--from", "c.csv", "--template", "x_Y {caption}")[0] == 0
    assert caption("set", *job, "--sidecar")[0] == 0
    assert matched("out/job.csv") == {"set/a/1.png": "x_Y One", "set/b/1.png": "x_Y Two"}
    assert Path("set/a/1.txt").read_text() == "x_Y One\n"
    status, _, (error,) = caption("set", *job, "--template", "{caption}")
    assert status == 2 and "template was x_Y {caption}, is now {caption}" in error
    make(here, {"c.csv": sheet(["set/a/1.png", "Uno"], ["set/b/1.png", "Two"])})
    status, _, (error,) = caption("set", *job)
    assert status == 2 and "that file has been edited" in error
    caption.load.assert_not_called()
