"""Photos inside Parquet files and WebDataset tars."""

import gzip
import io
import json
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conftest import COLOURS, make, square_photo
from image_files import saved
from test_features import IDENTITY, Brightness

import captioner
from captioner.datasets import feature_cache, shards
from captioner.datasets.checks import checked
from captioner.datasets.dataset import Hints, Photo
from captioner.datasets.feature_cache import FeatureCache
from captioner.datasets.fetching import in_any_order
from captioner.datasets.inputs import Pixels
from captioner.datasets.readers.layouts import read_datasets
from captioner.errors import CaptionerError, UsageError


def png(i):
    photo = square_photo(COLOURS[i % 4], i // 4 % 4)
    photo.putpixel((0, 0), (i, i, i))
    return saved(photo, "PNG")


PNGS = [png(i) for i in range(24)]
TEXTS = [f"A big {COLOURS[i % 4]} square" for i in range(24)]


def tar(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member, data = tarfile.TarInfo(name), data.encode() if isinstance(data, str) else data
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def parquet(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), content := io.BytesIO(), **options)
    return content.getvalue()


def samples(items):
    return {f"{i}.{k}": v for i in items for k, v in (("png", PNGS[i]), ("txt", TEXTS[i]))}


def records(items):
    return [{"image": {"bytes": PNGS[i], "path": f"{i}.png"}, "text": TEXTS[i]} for i in items]


WRITERS = {
    "tar": lambda items: tar(samples(items)),
    "tar.gz": lambda items: gzip.compress(tar(samples(items))),
    "parquet": lambda items: parquet(records(items), row_group_size=3),
}


def sharded(folder, kind):
    ranges = {"train-0": range(8), "train-1": range(8, 16), "validation-0": range(16, 20)}
    ranges["test-0"] = range(20, 24)
    return make(folder, {f"data/{name}.{kind}": WRITERS[kind](p) for name, p in ranges.items()})


def usable(*paths, **hints):
    dataset = checked(read_datasets(paths, Hints(**hints)))
    return {p.path.name: p.captions for p in dataset.photos}, [text for _, text in dataset.problems]


def expected(*items):
    return {f"{i}.png": (TEXTS[i],) for i in items}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_shards_photos_give_the_pixels_and_features_of_files(tmp_path, kind):
    packed = read_datasets([sharded(tmp_path, kind)]).photos
    assert [photo.split for photo in packed] == ["train"] * 16 + ["val"] * 4 + ["test"] * 4
    make(tmp_path, samples(range(24)))
    files = [Photo(tmp_path / f"{i}.png", (), "train", i) for i in range(24)]
    items = random.Random(0).choices(range(24), k=30)
    want = Pixels(files, 8, 0.2, mirror=True).batch(items)
    for photos in (packed, in_any_order(packed)):
        assert torch.equal(Pixels(photos, 8, 0.2, mirror=True).batch(items), want)
    assert all(photo.packed.shard.seekable for photo in in_any_order(packed))
    cache = FeatureCache(Brightness(), IDENTITY)
    features, want = (cache.features(p, mirror=True).batch(items).values for p in (packed, files))
    assert torch.equal(features, want)


def test_each_process_opens_only_its_own_shards_and_a_changed_one_is_noticed(tmp_path):
    photos = read_datasets([sharded(tmp_path, "tar")]).split("train")
    cache = FeatureCache(encoder := Brightness(), IDENTITY)
    cache.fill(photos, False, 1, 2)
    cache.features(photos[8:])
    assert encoder.photos == 8
    make(tmp_path, {"data/train-1.tar": tar(samples(range(8, 24)))})
    FeatureCache(later := Brightness(), IDENTITY).features(photos[8:])
    assert later.photos == 8


def test_the_key_of_an_ordinary_file_is_as_caches_have_it(tmp_path):
    view = feature_cache.View(Photo(tmp_path.parents[-1] / "no-such.jpg", (), "val", 0), True)
    assert feature_cache._key(view).hex() == "5f9a84b9a131f5e99360bbf8f212eb4d"


@pytest.mark.parametrize(("kind", "crop"), [("parquet", 0), ("tar.gz", 0.1)])
def test_shards_train_evaluate_and_compare(cli, toy_options, tmp_path, kind, crop):
    data, run = sharded(tmp_path / "data", kind), tmp_path / "run"
    changes = {"data": data, "epochs": 1, "set": toy_options["set"] | {"data.crop": crop}}
    captioner.train(**toy_options | changes, out=run)
    call, results = {"data": data, "no_meteor": True}, tmp_path / "results.json"
    scores = captioner.evaluate(**call, checkpoint=run, results=results)
    assert (scores["split"], scores["images"]) == ("test", 4)
    assert captioner.evaluate(**call, predictions=results)["bleu1"] == scores["bleu1"]
    assert captioner.evaluate(**call, predictions=data)["bleu4"] == pytest.approx(100)
    if not crop:
        assert cli("compare", run, run, "--data", data, "--figure", tmp_path / "maps.png")[0] == 0
        assert (tmp_path / "maps.png").exists()


@pytest.mark.parametrize(
    "row",
    [
        lambda i: {"image": {"bytes": PNGS[i], "path": f"/x/{i}.png"}, "caption": [TEXTS[i]]},
        lambda i: {"jpg": PNGS[i], "file_name": f"{i}.png", "txt": TEXTS[i], "id": 7},
        lambda i: records([i])[0] | {"mask": {"bytes": b"?", "path": "m"}},
        lambda i: {"image": {"bytes": None, "path": f"{i}.png"}, "sentences": {"raw": TEXTS[i]}},
        lambda i: {"file_name": f"{i}.png", "text": TEXTS[i]},
        lambda i: {
            "images": [{"bytes": PNGS[i], "path": None}],
            "filename": f"{i}.png",
            "conversations": [{"from": "human", "value": "?"}, {"from": "gpt", "value": TEXTS[i]}],
        },
    ],
)
def test_parquets_columns(tmp_path, row):
    rows = [row(0), row(1)]
    beside = {} if PNGS[0] in (content := parquet(rows, compression="none")) else samples([0, 1])
    make(tmp_path, beside | {"mine.dat": content})
    assert usable(tmp_path / "mine.dat") == (expected(0, 1), [])


@pytest.mark.parametrize("name", [None, "image.png"])
def test_rows_are_one_photo_if_their_bytes_are(tmp_path, name):
    rows = [{"image": {"bytes": p, "path": name}, "text": t} for t in "ABC" for p in PNGS]
    make(tmp_path, {"0.parquet": parquet(rows[:30]), "1.parquet": parquet(rows[30:])})
    dataset = checked(read_datasets([tmp_path] * 2))
    assert [photo.captions for photo in dataset.photos] == [("A", "B", "C")] * 24
    assert dataset.repeats == 48
    assert {kind for kind, _ in dataset.problems} == {"duplicate"}  # from the second copy
    assert len({(photo.split, photo.id) for photo in dataset.photos}) == 24


def test_a_tars_samples(tmp_path):
    members = {
        "./x/0.txt": "One\r\nTwo\n",
        "1.png": PNGS[1],
        "1.json": json.dumps({"caption": ["From JSON"], "url": "u"}),
        "2.v1.png": PNGS[2],
        "2.v1.json": "{",
        "2.v1.txt": "Dotted",
        "3.rgb.png": PNGS[3],
        "3.caption.txt": "Fields",
        "./x/0.png": PNGS[0],
        "./x/._0.png": b"macOS",
    }
    make(
        tmp_path, {"00000.tar": tar(members), "00000.parquet": b"notes", "urls.tsv": "url\tcaption"}
    )
    captions = {"0.png": ("One", "Two"), "1.png": ("From JSON",), "2.v1.png": ("Dotted",)}
    assert usable(tmp_path) == (captions | {"3.rgb.png": ("Fields",)}, [])
    assert usable(tmp_path, caption_column="url")[0] == {"1.png": ("u",)}


def test_bad_samples_and_rows_are_named_and_the_rest_are_used(tmp_path):
    members = samples(range(5)) | {"1.png": b"?", "2.txt": b"\xff", "3.txt": "long " * 300_000}
    rows = records(range(5, 9))
    rows[1]["text"], rows[2]["image"], rows[3]["image"]["bytes"] = None, None, b"?"
    make(tmp_path, {"val.tar": tar(members | {"9.txt": "Lone"}), "val.parquet": parquet(rows)})
    captions, problems = usable(tmp_path / "val.tar", tmp_path / "val.parquet")
    assert captions == expected(0, 4, 5)
    assert [text.removeprefix(f"{tmp_path}/val.")[:42] for text in problems] == [
        "tar/2.png: 2.txt: 'utf-8' codec can't deco",
        "tar/3.png: 3.txt: is past the limit for a ",
        "tar: the sample 9 has no photo",
        "parquet: row 2 has no caption",
        "parquet/row-3: its row holds no photo",
        "parquet/8.png: not an image in a known for",
        "tar/1.png: not an image in a known format",
    ]


def damaged(kind):
    """A shard of photos 0 to 5, and those that can still be read."""
    whole = tar(samples(range(6)))
    third = tarfile.open(fileobj=io.BytesIO(whole)).getmember("2.png")  # noqa: SIM115
    at, table = third.offset, WRITERS["parquet"](range(6))
    chunk = pq.read_metadata(io.BytesIO(table)).row_group(0).column(2).data_page_offset
    return {
        "cut in a photo.tar": (whole[: third.offset_data + 9], [0, 1]),
        "cut at a header.tar": (whole[:at], [0, 1]),
        "bad header.tar": (whole[:at] + b"?" * 512 + whole[at + 512 :], [0, 1, 3, 4, 5]),
        "cut.tar.gz": (gzip.compress(whole, 0)[: at + 99], [0, 1]),
        "empty.tar": (b"", []),
        "no footer.parquet": (table[:-9], []),
        "bad page.parquet": (table[:chunk] + b"\xff" * 9 + table[chunk + 9 :], [3, 4, 5]),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        *("cut in a photo.tar", "cut at a header.tar", "bad header.tar", "cut.tar.gz"),
        *("empty.tar", "no footer.parquet", "bad page.parquet"),
    ],
)
def test_a_damaged_shard_is_named_and_the_rest_is_used(tmp_path, kind):
    (content, left), suffix = damaged(kind), kind.partition(".")[2]
    make(tmp_path, {kind: content, f"whole.{suffix}": WRITERS[suffix]([6])})
    for paths in ([tmp_path], sorted(tmp_path.iterdir())):
        captions, problems = usable(*paths)
        assert captions == expected(*left, 6)
        assert problems and all(kind in text for text in problems)
    if not left:
        with pytest.raises(CaptionerError, match=kind):
            usable(tmp_path / kind)


def test_damage_below_a_pax_header_costs_only_its_own_photo(tmp_path):
    whole = tar(samples([0]) | {"é.png": PNGS[1]} | samples([2]))  # the accent needs such a header
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        start = archive.getmember("é.png").offset_data
    make(tmp_path, {"a.tar": whole[: start - 512] + b"?" * 512 + whole[start:]})
    captions, (problem,) = usable(tmp_path)
    assert captions == expected(0, 2) and "a.tar: is damaged at byte" in problem


def test_tars_that_were_joined_are_whole(tmp_path):
    make(tmp_path, {"a.tar": tar(samples([0])) + tar(samples([1]))})
    assert usable(tmp_path) == (expected(0, 1), [])


@pytest.mark.parametrize("kind", ["tar.gz", "parquet"])
def test_a_shard_that_unpacks_to_too_much_is_not_unpacked(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(shards, "MAX_GROWTH", 1 << 20)
    bomb = bytes(4 << 20)
    rows = [*records([0]), {"image": {"bytes": bomb, "path": "1.png"}, "text": "A"}]
    contents = {
        "tar.gz": gzip.compress(tar(samples([0]) | {"1.png": bomb})),
        "parquet": parquet(rows, row_group_size=1, compression="zstd"),
    }
    captions, (problem,) = usable(make(tmp_path, {f"val.{kind}": contents[kind]}))
    assert captions == expected(0) and "past the limit for compressed data" in problem


def test_inspect_tells_a_shard_from_a_checkpoint(cli, tmp_path):
    make(tmp_path, {"0.tar": tar(samples([0]))})
    torch.save({}, tmp_path / "model.tar")
    assert cli("inspect", tmp_path / "0.tar", "--dump")[1] == [
        f"{tmp_path}/0.tar/0.png\t{TEXTS[0]}"
    ]
    assert "this is a checkpoint" in cli("inspect", tmp_path / "model.tar", "--dump")[2][0]


def test_two_languages_of_one_repository_are_not_mixed(tmp_path):
    make(tmp_path, {f"{name}/train/0.parquet": parquet(records([0])) for name in ("de", "en")})
    with pytest.raises(CaptionerError, match="several datasets"):
        usable(tmp_path)
    assert usable(tmp_path / "en")[0] == expected(0)


def test_parquet_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr("captioner.datasets.readers.parquet.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"\.\[datasets\]"):
        usable(sharded(tmp_path, "parquet"))
