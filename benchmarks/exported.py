"""Whether an exported file gives torch's captions in float32, with ONNX Runtime alone.

python benchmarks/exported.py data/flickr8k --checkpoint soft --python bare/bin/python

`--python` is of an environment that has only onnxruntime, NumPy and Pillow.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from captioner.cli import main as command
from captioner.datasets.dataset import Hints
from captioner.encoders.siglip import Siglip
from captioner.evaluation.splits import read_photos
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel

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
    parser.add_argument("data", type=Path, help="its validation photos are used")
    parser.add_argument("--checkpoint", default="best")
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--python", default=sys.executable)
    args = parser.parse_args()

    model, Siglip.rounds = TorchModel.load(Checkpoint.load(args.checkpoint)), False
    config = model.config.updated({"data.limit": args.photos})
    held_out = read_photos([args.data], Hints(), config, "val")[1].prepared(model, None)
    expected = held_out.predict(model, config.search, range(len(held_out)))
    photos = [photo.path for photo in held_out.photos]
    with tempfile.TemporaryDirectory() as folder:
        command(["export", "--checkpoint", args.checkpoint, "--out", file := f"{folder}/m.onnx"])
        for batch in ("1", "16"):
            call = [args.python, "-I", "-c", PROGRAM, file, batch, *map(str, photos)]
            found = subprocess.check_output(call, text=True).splitlines()
            same = sum(ours == theirs for ours, theirs in zip(found, expected, strict=True))
            print(f"batch {batch}: {same} of {len(photos)} captions are the same", flush=True)


if __name__ == "__main__":
    main()
