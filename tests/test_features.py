from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from PIL import Image
from test_pictures import sidecar

from captioner.datasets import feature_cache
from captioner.datasets.dataset import Photo
from captioner.datasets.feature_cache import FeatureCache
from captioner.datasets.inputs import Pixels
from captioner.encoders.features import Features
from captioner.errors import CaptionerError

IDENTITY = {"name": "test", "preprocessing": {"size": 2, "resize": "bicubic"}}


class Brightness:
    """An encoder whose features tell which photo they came from."""

    def __init__(self, dies_after=None):
        self.photos, self.dies_after = -1, dies_after  # the cache first probes its shape

    def __call__(self, pixels):
        if self.photos == self.dies_after:
            raise KeyboardInterrupt
        self.photos += len(pixels)
        return Features(pixels.flatten(1, 2).half(), (2, 2))


def cached(photos, encoder, weights="a"):
    features = FeatureCache(encoder, IDENTITY | {"weights_sha256": weights}).features(photos)
    return features.batch(range(len(features))).values[:, 0, 0].tolist()


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPTIONER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_cache, "COMMIT_EVERY", 2)
    for i in range(5):
        Image.new("L", (2, 2), i).save(tmp_path / f"{i}.png")
    return [Photo(tmp_path / f"{i}.png", ("a",), "train", i) for i in range(5)]


def test_each_photo_is_encoded_once_in_any_order_and_company(photos):
    assert cached(photos[2:], Brightness()) == [2, 3, 4]
    encoder = Brightness()
    assert cached(photos[::-1], encoder) == [4, 3, 2, 1, 0]
    assert encoder.photos == 2


def test_a_photo_reached_through_a_link_is_not_encoded_again(photos, tmp_path):
    cached(photos, Brightness())
    (tmp_path / "link").symlink_to(tmp_path)
    encoder = Brightness()
    assert cached([Photo(tmp_path / "link/3.png", ("a",), "train", 3)], encoder) == [3]
    assert encoder.photos == 0


def test_a_changed_photo_or_encoder_is_noticed(photos):
    cached(photos, Brightness())
    Image.new("L", (30, 30), 99).save(photos[1].path)
    same, other = Brightness(), Brightness()
    assert cached(photos, same) == cached(photos, other, weights="b") == [0, 99, 2, 3, 4]
    assert (same.photos, other.photos) == (1, 5)


def test_a_killed_run_resumes_and_its_half_written_row_is_not_served(photos, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cached(photos, Brightness(dies_after=2))
    for name in ("rows", "keys"):
        with next(tmp_path.rglob(name)).open("ab") as file:
            file.write(b"torn!")
    encoder = Brightness()
    assert cached(photos, encoder) == [0, 1, 2, 3, 4]
    assert encoder.photos == 3


@pytest.mark.parametrize("name", ["rows", "keys"])
def test_damage_that_keeps_a_files_size_costs_only_its_own_photo(photos, tmp_path, name):
    cached(photos, Brightness())
    content = bytearray((path := next(tmp_path.rglob(name))).read_bytes())
    content[1] ^= 0x40
    path.write_bytes(content)
    first, second = Brightness(), Brightness()
    assert cached(photos, first) == cached(photos, second) == [0, 1, 2, 3, 4]
    assert (first.photos, second.photos) == (1, 0)


def test_a_photo_that_its_library_has_turned_is_encoded_again(photos, tmp_path):
    Image.frombytes("L", (2, 2), bytes([0, 10, 20, 30])).save(photos[0].path)
    cached(photos, Brightness())
    (tmp_path / "0.png.xmp").write_text(sidecar(3))
    assert cached(photos, Brightness()) == [30, 1, 2, 3, 4]


def test_unreadable_photos_are_left_out(photos):
    photos[0].path.unlink()
    photos[3].path.write_text("not a photo")
    assert cached(photos, Brightness()) == [1, 2, 4]


def test_a_full_disk_is_refused_before_any_work(photos, monkeypatch):
    usage = feature_cache.shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(feature_cache.shutil, "disk_usage", lambda _: usage)
    encoder = Brightness()
    with pytest.raises(CaptionerError, match="set CAPTIONER_CACHE"):
        cached(photos, encoder)
    assert encoder.photos == 0


@pytest.mark.parametrize("kept", [True, False])
def test_training_with_mirror_images_shows_each_side_of_a_photo_in_turn(photos, kept):
    for i, photo in enumerate(photos):
        Image.frombytes("L", (2, 2), bytes([i, 10, 20, 30])).save(photo.path)
    cache = FeatureCache(Brightness(), IDENTITY)

    def seen(mirror):
        inputs = cache.features(photos, mirror) if kept else Pixels(photos, 2, mirror=mirror)
        batches = (inputs.batch([2, 3], epoch) for epoch in (0, 1))
        return [(b.values if kept else b)[..., 0].flatten(1).tolist() for b in batches]

    assert seen(False) == [[[2, 10, 20, 30], [3, 10, 20, 30]]] * 2
    assert seen(True) == [[[2, 10, 20, 30], [10, 3, 30, 20]], [[10, 2, 30, 20], [3, 10, 20, 30]]]


def test_writers_that_share_out_the_photos_work_at_once_and_spoil_nothing(photos):
    together = Barrier(2, timeout=60)

    def fill(part):
        encoder = Brightness()
        cache = FeatureCache(encoder, IDENTITY | {"weights_sha256": "a"})
        cache.encode = lambda pixels: (together.wait(), encoder(pixels))[1]
        cache.fill(photos[:4], False, part, 2)
        return encoder.photos

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fill, range(2))) == [2, 2]
    encoder = Brightness()
    assert (cached(photos, encoder), encoder.photos) == ([0, 1, 2, 3, 4], 1)


def test_a_crop_changes_with_the_epoch_repeats_on_resuming_and_keeps_to_its_share(photos):
    Image.linear_gradient("L").save(photos[0].path)  # row y has the value y
    pixels = Pixels(photos, 64, crop=0.25)
    views = [pixels.batch([0], epoch)[0, :, 0, 0].tolist() for epoch in (*range(30), 0)]
    assert views[0] == views[-1]
    spans = [view[-1] - view[0] for view in views]
    assert 185 < min(spans) < 205 < 240 < max(spans)
