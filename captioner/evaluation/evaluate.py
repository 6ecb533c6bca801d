"""`captioner.evaluate`."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from captioner import files
from captioner.config import Config
from captioner.datasets.dataset import Hints
from captioner.datasets.instances import instance_files
from captioner.errors import CaptionerError, UsageError
from captioner.files import PathLike
from captioner.formats.checkpoint import Checkpoint
from captioner.formats.paths import DEFAULT


def evaluate(
    *,
    data: PathLike | Iterable[PathLike],
    checkpoint: PathLike | None = None,
    predictions: PathLike | Mapping[Any, str] | None = None,
    split: str | None = None,
    limit: int | None = None,
    images: PathLike | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    beam_size: int | None = None,
    length_penalty: float | None = None,
    location: str | None = None,
    boxes: PathLike | None = None,
    labels: bool = False,
    results: PathLike | None = None,
    overwrite: bool = False,
    no_meteor: bool = False,
    style: str | None = None,
    fast: bool | None = None,
    device: str = "auto",
    encoder_weights: PathLike | None = None,
) -> dict[str, Any]:
    """Score a model, or another system's `predictions`, on one split of a dataset.

    The arguments are the flags of `captioner evaluate`, and it returns what `--json` prints.
    """
    changes: dict[str, Any]
    changes = {"beam_size": beam_size, "length_penalty": length_penalty, "location": location}
    for_a_model = changes | {"checkpoint": checkpoint, "style": style, "fast": fast or None}
    if predictions is not None and (wrong := [k for k, v in for_a_model.items() if v is not None]):
        raise UsageError(f"--predictions does not go with --{wrong[0].replace('_', '-')}")
    if predictions is not None and boxes and not instance_files(Path(boxes)):
        raise UsageError("--predictions does not go with --boxes, unless they are COCO's")
    if results and os.path.lexists(results) and not (overwrite or _is_ours(Path(results))):
        raise UsageError(f"{results}: already exists and is not captioner's; add --overwrite")
    saved = None
    if predictions is None:
        saved = Checkpoint.load(checkpoint or DEFAULT)
    config = (saved.config if saved else Config()).updated({"data.limit": limit or 0})
    search = config.searching(**changes)
    if labels and config.task == "translation":
        raise UsageError("--labels are for photos, and this model translates")
    caption_column = caption_column or ("label" if labels else None)
    hints = Hints(Path(images) if images else None, image_column, caption_column)

    # Only now, so that a wrong call is refused without the wait for torch.
    from captioner.devices import choose_device
    from captioner.evaluation.splits import read_split
    from captioner.inference.on_torch import TorchModel

    model = TorchModel.load(saved, choose_device(device)) if saved else None
    split, held_out = read_split(files.as_paths(data), hints, config, split)
    boxed = held_out.read_boxes(Path(boxes), split) if boxes else None
    if model:
        model.style(style)  # a wrong one is refused before the photos are encoded
        held_out = held_out.prepared(model, encoder_weights, fast)
        texts = held_out.predict(model, search, range(len(held_out)), style)
    else:
        texts = held_out.read_predictions(predictions, hints)
    if results:
        _write_results(Path(results), held_out.results_file(texts))

    report = {"split": split, **held_out.facts()} | ({"search": asdict(search)} if model else {})
    report |= {"style": style} if style else {}
    if labels:
        report |= held_out.label_scores(texts)
    else:
        report |= held_out.scorer(texts) | held_out.more_scores(texts, not no_meteor)
    if boxed:
        report |= held_out.invention_scores(texts, boxed)
    if model and boxed:
        report |= held_out.map_scores(model, boxed, search.location)
    return report | ({"left_out": held_out.left_out} if held_out.left_out else {})


def _write_results(path: Path, text: str) -> None:
    """Their formats have no room for a mark, so the cache remembers which files we wrote."""
    files.write(path, text)
    with suppress(CaptionerError):  # then the next call asks for --overwrite
        files.write(_mark(path), "")


def _is_ours(path: Path) -> bool:
    return path.is_file() and _mark(path).exists()


def _mark(path: Path) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(path.resolve())))
    return files.cache_root() / "results" / digest.hexdigest()
