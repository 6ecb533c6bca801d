"""Whether an exported file gives torch's captions in float32, with ONNX Runtime alone.

python benchmarks/exported.py data/flickr8k/Images --checkpoint soft --python bare/bin/python

`--python` is of an environment that has only onnxruntime, NumPy and Pillow.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from captioner import Caption, Captioner
from captioner.cli import main as command
from captioner.data.images import find_photos
from captioner.encoders.siglip import Siglip

PROGRAM = """
import json, sys, numpy, onnxruntime
from PIL import Image
file, batch, *paths = sys.argv[1:]
session = onnxruntime.InferenceSession(file)
facts = session.get_modelmeta().custom_metadata_map
words, end, size = json.loads(facts["vocabulary"]), int(facts["end"]), [int(facts["side"])] * 2
for first in range(0, len(paths), int(batch)):
    photos = [Image.open(path).convert("RGB").resize(size) for path in paths[first:][: int(batch)]]
    for tokens in session.run(["tokens"], {"pixels": numpy.stack(photos)})[0]:
        print(" ".join(words[token] for token in tokens if token != end))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--python", default=sys.executable)
    args = parser.parse_args()

    photos, Siglip.rounds = find_photos(args.folder)[: args.photos], False
    results = Captioner.load(args.checkpoint, device="cpu").caption_many(photos)
    expected = [result.text for result in results if isinstance(result, Caption)]
    with tempfile.TemporaryDirectory() as folder:
        command(["export", "--checkpoint", args.checkpoint, "--out", file := f"{folder}/m.onnx"])
        for batch in ("1", "16"):
            call = [args.python, "-I", "-c", PROGRAM, file, batch, *map(str, photos)]
            found = subprocess.check_output(call, text=True).splitlines()
            same = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
            print(f"batch {batch}: {same} of {len(photos)} captions are the same", flush=True)


if __name__ == "__main__":
    main()
