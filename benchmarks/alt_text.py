"""How long `alt-text --check` takes on made-up sites, and whether that grows with the pages.

    python benchmarks/alt_text.py --pages 1000 10000

Half of the pages are Markdown and half are HTML, each with three pictures. The check is timed as a
whole command, on a site where no alt text is missing and on one where every page lacks some.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORDS = ("the", "server", "reads", "each", "file", "before", "it", "starts", "café", "settings")


def page(rng: random.Random, markdown: bool, alt: str) -> str:
    def prose(words: int) -> str:
        return " ".join(rng.choices(WORDS, k=words))

    def section(number: int) -> str:
        text, picture = alt if number == 2 else prose(6), f"/img/{rng.randrange(1000)}.png"
        if markdown:
            items = "".join(f"- [{prose(3)}](/{n}.html) and `{prose(1)}`\n" for n in range(4))
            code = f"```sh\n{prose(12)}\n```"
            return f"## {prose(3)}\n\n{prose(150)}\n\n{items}\n![{text}]({picture})\n\n{code}\n\n"
        items = "".join(f'<li><a href="/{n}.html">{prose(3)}</a></li>\n' for n in range(8))
        attribute = f' alt="{text}"' if text else ""
        return (
            f'<h2 id="s{number}">{prose(3)}</h2>\n<p>{prose(150)}</p>\n<ul>\n{items}</ul>\n'
            f'<img src="{picture}"{attribute}>\n<pre><code>{prose(12)}</code></pre>\n'
        )

    start = "---\ntitle: A page\n---\n" if markdown else "<!DOCTYPE html>\n<title>A page</title>\n"
    return start + "".join(map(section, range(3)))


def processor_time() -> float:
    """That of the commands so far, which a busy machine changes less than it does the clock."""
    return os.times().children_user + os.times().children_system


def measure(pages: int, alt: str) -> None:
    rng, size = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        for number in range(pages):
            markdown = number % 2 == 0
            path = Path(folder, str(number // 100), f"{number}.{'md' if markdown else 'html'}")
            path.parent.mkdir(exist_ok=True)
            size += path.write_bytes(page(rng, markdown, alt).encode())
        began, used = time.perf_counter(), processor_time()
        call = [sys.executable, "-m", "captioner", "alt-text", folder, "--check"]
        missing = subprocess.run(call, capture_output=True).stdout.count(b"\n")
        seconds = time.perf_counter() - began
    assert missing == (0 if alt else pages)
    times = f"{seconds:7.2f} s, and {processor_time() - used:.2f} s on the processor"
    print(f"{pages:>8,} pages {size / 1e6:6.1f} MB {missing:>8,} missing {times}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, nargs="+", default=[1000, 10_000])
    for pages in parser.parse_args().pages:
        for alt in ("A settings dialog.", ""):
            measure(pages, alt)


if __name__ == "__main__":
    main()
