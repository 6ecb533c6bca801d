"""The files of `--text-data` and `add-words --file`, as people and spreadsheets save them."""

import gzip

import pytest
from conftest import make

from captioner.datasets.readers.name_lists import read_names
from captioner.datasets.readers.texts import Scene, read_texts
from captioner.errors import CaptionerError

TABLE = 'id,caption\n1,a red kite\n1,"a kite, flying"\n2,two mugs\n'
BARE = TABLE.partition("\n")[2]
TABLES = {
    "plain.csv": TABLE,
    "misnamed.txt": TABLE,
    "packed.csv.gz": gzip.compress(TABLE.encode()),
    "bare.csv": BARE,
    "unquoted.txt": BARE.replace('"', ""),
    "excel.csv": "sep=;\r\nID;Caption;\r\n1;a red kite;\r\n1;a kite, flying;\r\n;;\r\n2;two mugs;",
    "titled.csv": f"Our captions\n\n{TABLE}3,\n",
    "fenced.csv": f"```csv\n{TABLE}```\n",
    "quoted.tsv": '"1.0"\t"a red kite"\n"1.0"\t"a kite, flying"\n"2.0"\t"two mugs"\n',
    "titled.tsv": "Our captions\n# 2024\n\n1\ta red kite\n1\ta kite, flying\n2\ttwo mugs",
    "scenes.tsv": "my scene\ttext\n1\ta red kite\n1\ta kite, flying\n2\ttwo mugs\n3\t\n",
    "wide.csv": "id|text|image_id\n7|a red kite|1\n8|a kite, flying|1\n9|two mugs|2",
    "columns.csv": 'id,caption 1,caption 2\n1,a red kite,"a kite, flying"\n2,two mugs,',
    "lists.jsonl": '{"id": 1.0, "text": ["a red kite", "a kite, flying"]}\n'
    '{"id": 2, "text": "two mugs"}',
}


def saved(folder, name, content):
    return make(folder, {name: content}) / name


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_header_and_ids_are_no_words_of_its_captions(tmp_path, name):
    scenes = read_texts([saved(tmp_path, name, TABLES[name])])
    assert scenes == [Scene("1", ["a red kite", "a kite, flying"]), Scene("2", ["two mugs"])]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("header", ["", "Caption\n"])
def test_a_line_with_commas_and_numbers_is_still_one_caption(tmp_path, name, header):
    lines = ["a sign, text", "1,000 birds", "2 dogs, running", "3只狗,在跑"]
    scenes = read_texts([saved(tmp_path, name, header + "\n".join(lines))])
    assert scenes == [Scene("", [line]) for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.csv", "nr,Beschreibung\n1,ein Hund\n2,zwei Tassen", "line 1 has no id"),
        ("a.csv", "kite,a red kite\nmugs,two mugs", "no header calls one `caption`"),
        ("a.csv", "id,text,description\n1,a,b", "cannot tell which of 'id', 'text'"),
        ("a.csv", 'id,caption\n1,"a kite\n2,two mugs', "line 2: a quote is not closed"),
        ("a.json", '["a kite", "two mugs"]', "no JSON objects"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, name, content, reason):
    with pytest.raises(CaptionerError, match=f"{name}: .*{reason}"):
        read_texts([saved(tmp_path, name, content)])


@pytest.mark.parametrize(
    "content",
    [
        "# our things\nSegway\n\nShiba Inu = dog\n",
        "1. Segway\n2. Shiba Inu = dog",
        "Name\nSegway\nShiba Inu = dog",
        "Segway\t\r\nShiba Inu\tdog",
        '"Segway",""\n"Shiba Inu","dog"',
        "Our things\n;;\nKind;Name;Price\n;Segway;9\ndog;Shiba Inu;1,5",
        "```\nSegway\nShiba Inu = dog\n```",
    ],
)
def test_only_the_names_of_a_list_are_added(tmp_path, content):
    assert read_names(saved(tmp_path, "names.txt", content)) == ["Segway", "Shiba Inu = dog"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [("Segway, Vespa, Brompton", "line 1 has more than a name"), ('["Segway"]', "JSON")],
)
def test_several_names_on_a_line_do_not_become_one(cli, tmp_path, content, reason):
    file = saved(tmp_path, "names.txt", content)
    status, _, (line,) = cli("add-words", "--file", file, "--out", tmp_path / "m.safetensors")
    assert (status, "names.txt" in line, reason in line) == (1, True, True)
