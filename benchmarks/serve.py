"""Twenty clients at once against the command line, and then with bad uploads too. Linux only.

    python benchmarks/serve.py data/flickr8k/Images

It checks every answer, and follows the server's memory. Neither side's time includes loading.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from typing import NamedTuple

from serving import COMMAND, fetch, started

from captioner.photos.finding import find_photos
from captioner.server.uploads import MAX_BYTES

CLIENTS = 20
WARM_UP = 16  # photos: the command line's first batch


class Upload(NamedTuple):
    kind: str
    body: bytes
    status: int
    caption: str | None = None


Answers = Counter[tuple[str, int, bool]]  # by kind of upload, status, and whether that was right


def command_line(photos: list[Path], flags: list[str]) -> tuple[float, list[Upload]]:
    """Photos a second after the first batch, and each photo with the caption that it got."""
    call = [*COMMAND, "caption", *map(str, photos), "--json", *flags]
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(call, stdout=subprocess.PIPE, env=unbuffered) as process:
        assert process.stdout
        times, lines = zip(*((time.perf_counter(), line) for line in process.stdout), strict=True)
    rows = map(json.loads, lines)
    good = [Upload("good", Path(row["image"]).read_bytes(), 200, row["caption"]) for row in rows]
    return (len(photos) - WARM_UP) / (times[-1] - times[WARM_UP - 1]), good


def clients(port: int, pid: int, uploads: list[Upload], answers: Answers) -> tuple[float, str]:
    """Uploads a second, and the range of the server's memory meanwhile."""

    def send(upload: Upload) -> tuple[float, tuple[str, int, bool]]:
        status, text = fetch(port, "/caption", upload.body)
        right = (status, json.loads(text).get("caption")) == (upload.status, upload.caption)
        return time.perf_counter(), (upload.kind, status, right)

    began, readings = time.perf_counter(), [megabytes(pid)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        sent = [pool.submit(send, upload) for upload in uploads]
        while wait(sent, timeout=0.1).not_done:
            readings.append(megabytes(pid))
    times, found = zip(*(each.result() for each in sent), strict=True)
    answers.update(found)
    return len(uploads) / (max(times) - began), f"{min(readings)} to {max(readings)} MB"


def megabytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 // 10**6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=208)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--checkpoint", default="soft")
    args = parser.parse_args()
    photos, flags = find_photos(args.folder)[: args.photos], ["--checkpoint", args.checkpoint]
    if len(photos) <= WARM_UP:
        parser.error(f"it needs more than {WARM_UP} photos")

    answers: Answers = Counter()
    ratios = []
    with started(*flags) as (server, port):
        print(f"memory before the first photo: {megabytes(server.pid)} MB")
        for _ in range(args.rounds):
            theirs, good = command_line(photos, flags)
            clients(port, server.pid, good[:WARM_UP], answers)
            ours, memory = clients(port, server.pid, good[WARM_UP:], answers)
            ratios.append(ours / theirs)
            print(f"photos a second: command line {theirs:.1f}, server {ours:.1f}, in {memory}")
        print(f"the server's share of the command line's speed: {median(ratios):.2f}")

        bad = [Upload("broken", body, 422) for body in (good[0].body[:5000], bytes(MAX_BYTES))]
        mixed = good[:40] + [*bad, Upload("oversized", bytes(2 * MAX_BYTES), 413)] * 20
        for seed in range(args.rounds):
            random.Random(seed).shuffle(mixed)
            print(f"with bad uploads too: {clients(port, server.pid, mixed, answers)[1]}")
    for (kind, status, right), count in sorted(answers.items()):
        print(f"{kind:10}{status}{count:6}  {'right' if right else 'WRONG'}")
    return int(not all(right for *_, right in answers))


if __name__ == "__main__":
    sys.exit(main())
