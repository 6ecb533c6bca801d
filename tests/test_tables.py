"""Caption tables as people really save them: each gives the clean file's result."""

import csv
import io
import json

import pytest
from conftest import make, summary
from hypothesis import given, settings
from hypothesis import strategies as st

from captioner.datasets.readers.layouts import read_datasets
from captioner.datasets.readers.verdicts import read_verdicts
from captioner.errors import CaptionerError

PHOTOS = {"images/a.jpg": "", "images/sub/é.jpg": ""}
CLEAN = [("images/a.jpg", "A dog, running", "Two"), ("images/sub/é.jpg", "B")]
BODY = 'a.jpg,"A dog, running"\na.jpg,Two\nsub/é.jpg,B\n'
TABBED = "a.jpg\tA dog, running\na.jpg\tTwo\nsub/é.jpg\tB\n"
RECORDS = [
    {"id": 1, "file_name": "a.jpg", "text": ["A dog, running", "Two"]},
    {"file_name": "sub/é.jpg", "text": "B"},
]

SAME = {
    "clean": f"image,caption\n{BODY}",
    "Excel's UTF-8": f"\ufeffimage,caption\n{BODY}".replace("\n", "\r\n"),
    "Excel's Unicode text": f"image\tcaption\n{TABBED}".encode("utf-16"),
    "old Mac lines": f"image,caption\n{BODY}".replace("\n", "\r"),
    "semicolons": f"sep=;\nImage;Caption\n{TABBED}".replace("\t", ";"),
    "title and empty rows": f'My photos, 2026\n,\n\n"File Name","DESCRIPTION",\n,\n{BODY}\n,\n',
    "pandas' index": ',image,caption\n0,a.jpg,"A dog, running"\n1,a.jpg,Two\n2,sub/é.jpg,B\n',
    "other order": 'id,text,path\n1,"A dog, running",a.jpg\n2,Two,a.jpg\n3,B,sub/é.jpg\n',
    "a column a caption": 'photo,caption 1,caption 2\na.jpg,"A dog, running",Two\nsub/é.jpg,B,\n',
    "typed by hand": "image,caption\n" + BODY.replace('"', ""),
    "spaces": 'image, caption\na.jpg, "A dog, running"\na.jpg , Two\nsub/é.jpg, B',
    "no header": TABBED,
    "joined files": f"image,caption\n{BODY}".replace("Two\n", "Two\nimage,caption\n"),
    "Windows paths": "image\tcaption\n"
    + TABBED.replace("a.jpg", r"C:\Me\images\a.jpg").replace("sub/", ".\\images\\sub\\"),
    "other case and accents": "image,caption\n"
    + BODY.replace("a.jpg", "A.JPG").replace("é", "e\u0301"),
    "no suffixes": "image_id,caption\n" + BODY.replace(".jpg", ""),
    "JSON Lines": "\n\n".join(map(json.dumps, RECORDS)),
    "a JSON list": json.dumps(RECORDS, indent=1),
}


def rows(folder, content, **hints):
    splits = summary(make(folder, PHOTOS | {"mine.dat": content}), "mine.dat", **hints)
    return sorted(row for split in splits.values() for row in split)


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(tmp_path, name):
    assert rows(tmp_path, SAME[name]) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1252", "Un garçon joue à côté de la rivière"),
        ("mac-roman", "Un garçon joue à côté de la rivière"),
        ("cp850", "Zwei Männer mit großen Hüten laufen über die Straße"),
        ("cp1251", "Собака бежит по траве, а девочка играет в парке"),
        ("cp932", "犬が草の上を走っている。女の子が公園で遊ぶ"),
        ("gbk", "一只狗在草地上奔跑，一个女孩在公园里玩"),
    ],
)
def test_excels_older_encodings(tmp_path, encoding, caption):
    content = f'image,caption\r\na.jpg,"{caption}"\r\n'.encode(encoding)
    assert rows(tmp_path, content) == [("images/a.jpg", caption)]


@settings(max_examples=150)
@given(
    st.lists(st.text('ab ,;|"\n\té犬', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_csv_writes_comes_back(tmp_path_factory, captions, separator, quoting, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([("image", "caption"), *(("a.jpg", caption) for caption in captions)])
    read = rows(tmp_path_factory.getbasetemp() / "csv", text.getvalue().encode(encoding))
    assert read == [("images/a.jpg", *captions)]


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [*',\t"\n{}[]:\\/\0 1', "a.jpg", '"image"', "image", "text", "split", "null"]
        )
    )
)
def test_any_file_gives_its_own_photos_or_a_line_that_names_it(tmp_path_factory, pieces):
    try:
        read = rows(tmp_path_factory.getbasetemp() / "noise", "".join(pieces))
    except CaptionerError as error:
        assert "mine.dat" in str(error)
    except ValueError as error:  # from `summary`, of a photo outside the folder
        assert "subpath" in str(error)
    else:
        assert any(name == "images/a.jpg" for name, *_ in read)


def test_quotes_in_a_file_that_quotes_nothing(tmp_path):
    content = 'image\tcaption\na.jpg\t"Stop" on a sign\na.jpg\tA 5" nail'
    assert rows(tmp_path, content) == [("images/a.jpg", '"Stop" on a sign', 'A 5" nail')]


@pytest.mark.parametrize("separator", ["\t", "|", "| "])
def test_two_stray_quotes_do_not_join_the_rows_between_them(tmp_path, separator):
    captions = ['"A dog', "Two", 'A nail of 5"']
    content = "".join(f"a.jpg{separator}{caption}\n" for caption in captions)
    assert rows(tmp_path, content) == [("images/a.jpg", *captions)]


def test_a_split_column_is_followed(tmp_path):
    make(tmp_path, PHOTOS | {"m.csv": "image,caption,Split\na.jpg,A,Validation\nsub/é.jpg,B,test"})
    assert summary(tmp_path) == {
        "val": [("images/a.jpg", "A")],
        "test": [("images/sub/é.jpg", "B")],
    }


def test_flags_name_the_columns(tmp_path):
    content = "Bild;caption;Größe\na.jpg;no;ja"
    read = rows(tmp_path, content, image_column="bild", caption_column="Größe")
    assert read == [("images/a.jpg", "ja")]


def test_a_photo_in_another_folder_does_not_stand_in_for_a_missing_one(tmp_path):
    assert rows(tmp_path, "image,caption\na.jpg,A\ngone/a.jpg,B")[1] == ("images/gone/a.jpg", "B")


def test_rows_that_lack_a_half_are_reported_by_line(tmp_path):
    make(tmp_path, PHOTOS | {"m.csv": "Title\nimage,caption\na.jpg,A\n,B\na.jpg,"})
    messages = [problem.message.split(": ")[1] for problem in read_datasets([tmp_path]).problems]
    assert messages == ["line 4 has no photo", "line 5 has no caption"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption,description\na.jpg,A,B", "'caption' and 'description'.*--caption-column"),
        ("image,photo,text\na.jpg,sub/é.jpg,B", "'image' and 'photo'.*--image-column"),
        ("Bild;Satz\na.jpg;A", "among 'Bild', 'Satz'; name them"),
        ('image,caption\na.jpg,"A dog\na.jpg,B', "line 2: a quote is not closed"),
        ("caption,image\nA dog, running,a.jpg", "line 2 has more cells"),
        ("image,caption,split\na.jpg,A,later", "line 2: the split 'later'"),
        ('{"image": "a.jpg", "text": "A"}\n{"image": ', "not valid JSON .*line 2"),
        (b"PK\x03\x04" + bytes(range(256)), "not a text file"),
        ("", "holds no captions"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, content, message):
    with pytest.raises(CaptionerError, match=rf"mine\.dat: .*{message}"):
        rows(tmp_path, content)


def test_a_broken_table_of_verdicts_is_named(tmp_path):
    make(tmp_path, {"judged.csv": 'image,caption,usable\na.jpg,"A dog,yes'})
    with pytest.raises(CaptionerError, match=r"judged\.csv: line 2: a quote is not closed"):
        read_verdicts(tmp_path / "judged.csv")
