"""How large is a gallery of 1,000 photos, and how soon does it open? Needs chromium.

    python benchmarks/gallery.py data/flickr8k/Images

Each photo is a collage of nine from the folder: large, and busier than most, so hard to compress.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from captioner.photos.finding import find_photos
from captioner.photos.loading import load_photo

PHOTOS = 1000
PIECE = (320, 240)
FIRST_PHOTO = """new Promise(done => new PerformanceObserver(paints => {
    const photo = paints.getEntries().find(paint => paint.element?.tagName === "IMG");
    if (photo) done(photo.startTime);
}).observe({ type: "largest-contentful-paint", buffered: true }))"""


def make_page(source: Path, folder: Path) -> Path:
    photos, rng = find_photos(source), random.Random(0)
    for number in range(PHOTOS):
        collage = Image.new("RGB", (3 * PIECE[0], 3 * PIECE[1]))
        for i, path in enumerate(rng.choices(photos, k=9)):
            piece = load_photo(path, PIECE[0]).resize(PIECE)
            collage.paste(piece, (i % 3 * PIECE[0], i // 3 * PIECE[1]))
        collage.save(folder / f"{number}.jpg", quality=90)
    page = folder / "gallery.html"
    call = [sys.executable, "-m", "captioner", "caption", str(folder), "--top", "3", "--html"]
    subprocess.run(
        [*call, str(page), "--checkpoint", "soft"], stdout=subprocess.DEVNULL, check=True
    )
    return page


@contextmanager
def timed(label: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{label}: {time.perf_counter() - start:.2f} s")


def measure(page: Path) -> None:
    print(f"{PHOTOS} photos: {page.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        with timed("read it all"):
            tab.goto(page.as_uri())
            tab.get_by_text(f"{PHOTOS:,} photos").wait_for()
        painted = tab.evaluate(FIRST_PHOTO) / 1000
        print(f"first photos on the screen: {painted:.2f} s")
        with timed("sort"):
            tab.get_by_label("Order").select_option(label="Least confident")
        with timed("search"):
            tab.get_by_role("searchbox").fill("dog")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    source = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as folder:
        measure(make_page(source, Path(folder)))


if __name__ == "__main__":
    main()
