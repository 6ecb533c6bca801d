"""The share of usable captions, and the other figures, from a table of blind verdicts.

python benchmarks/usable.py data/everyday/held-out.tsv
"""

import argparse
import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from captioner.words.english.grammar import FUNCTION_WORDS
from captioner.words.splitting import folded_words

Row = dict[str, str]


def share(marks: Iterable[bool]) -> str:
    """With its standard error."""
    mean, count = fmean(own := [*marks]), len(own)
    return f"{mean:.1%} ± {100 * math.sqrt(mean * (1 - mean) / count):.1f} of {count}"


def repeats(caption: str) -> bool:
    counts = Counter(word for word in folded_words(caption) if word not in FUNCTION_WORDS)
    return max(counts.values(), default=0) > 1


def auc(rows: list[Row]) -> float:
    """How often a usable caption has the higher confidence than one that is not."""
    good, bad = ([float(r["confidence"]) for r in rows if r["usable"] == own] for own in "10")
    return fmean((a > b) + (a == b) / 2 for a in good for b in bad)


def report(rows: list[Row]) -> dict[str, str]:
    def marked(column: str, some: Iterable[Row]) -> str:
        return share(row[column] == "1" for row in some)

    photos, others = ([row for row in rows if row["photograph"] == own] for own in "10")
    surest = sorted(rows, key=lambda row: -float(row["confidence"] or 0))[: len(rows) // 2]
    found = {
        "usable": marked("usable", rows),
        "  photographs": marked("usable", photos),
        "  other pictures": marked("usable", others),
        "says the kind": marked("says_kind", others),
        "invents a person": marked("says_person", (row for row in rows if row["people"] == "0")),
        "repeats a word": share(repeats(row["caption"]) for row in rows),
        "words": f"{fmean(len(folded_words(row['caption'])) for row in rows):.1f}",
    }
    if rows[0]["confidence"]:
        found |= {"AUC": f"{auc(rows):.3f}", "usable, surer half": marked("usable", surest)}
    if right := [mark == "1" for row in rows for mark in row["keywords_right"]]:
        found["keywords right"] = share(right)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    by_model = defaultdict(list)
    with parser.parse_args().table.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            by_model[row["model"]].append(row)
    for model, rows in by_model.items():
        print(model, *(f"  {name:22}{value}" for name, value in report(rows).items()), sep="\n")


if __name__ == "__main__":
    main()
