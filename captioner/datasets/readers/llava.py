"""Conversations about a photo, as LLaVA and chat templates have them."""

from typing import Any

from captioner.datasets.dataset import Dataset, Hints
from captioner.datasets.readers import columns, tables
from captioner.datasets.readers.caption_file import CaptionFile, expecting
from captioner.datasets.readers.columns import Table

TURNS = ("conversations", "conversation", "messages")


@expecting("not LLaVA's conversations")
def read(file: CaptionFile, hints: Hints) -> Dataset | None:
    key = next((key for key in TURNS if key in file.keys), None)
    if not key or (hints.caption_column != key and columns.of_captions(file.keys, hints)):
        return None
    table = Table(["image", "caption", "split"], [])
    for place, record in file.records:
        images = record.get(hints.image_column or "image") or record.get("images")
        names = columns.texts(images) or _photos_in(record.get(key))
        photo = names[0] if len(names) == 1 else ""  # what is said of several is no one's caption
        table.rows.append((place, [photo, answer(record.get(key)), str(record.get("split") or "")]))
    return tables.from_table(table, "llava", file, Hints(hints.images))


def caption_keys(keys: list[str], hints: Hints) -> list[str]:
    """Those of a shard's columns that hold the captions, which may be in a conversation."""
    likely = [keys[i] for i in columns.of_captions(keys, hints)]
    columns.refuse_rival_captions(likely)
    others = () if hints.caption_column else ("txt", "sentences_raw", *TURNS)
    return likely or [key for key in others if key in keys][:1]


def captions(key: str, value: Any) -> list[str]:
    return columns.texts(answer(value) if key in TURNS else value)


def answer(turns: Any) -> str:
    """The assistant's first reply. Later ones answer further questions, and describe nothing."""
    for turn in _objects(turns):
        if (turn.get("from") or turn.get("role")) in ("gpt", "assistant", "model"):
            texts = columns.texts(turn.get("value") or turn.get("content"))
            return " ".join(texts).replace("<image>", "").strip()
    return ""


def _photos_in(turns: Any) -> list[str]:
    parts = (part for turn in _objects(turns) for part in _objects(turn.get("content")))
    return columns.texts([part.get("image") or part.get("path") for part in parts])


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
