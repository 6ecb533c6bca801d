"""A copy of a checkpoint with other search settings, for `captioner evaluate` to score.

python benchmarks/variant.py best unjudged.safetensors search.trust=0 search.word_reward=0
"""

import argparse
from dataclasses import replace
from pathlib import Path

from captioner.formats.checkpoint import Checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="+", metavar="KEY=VALUE")
    args = parser.parse_args()
    saved = Checkpoint.load(args.checkpoint)
    config = saved.config.updated(dict(own.split("=", 1) for own in args.settings))
    replace(saved, config=config).save(args.out)


if __name__ == "__main__":
    main()
