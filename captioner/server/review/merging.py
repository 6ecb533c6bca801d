"""Taking in a result that another program has saved, perhaps from a copy that it opened long ago.

The captions in a copy show how old it is at least. A change to a decision of that age was meant.
Any other difference may only be the copy's age, so the record stands, and the other text is kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from captioner.formats.review import Decision, Record, Step
from captioner.outputs.rows import name_key
from captioner.server.review.result import Line
from captioner.words.splitting import one_line


class Merged(NamedTuple):
    records: list[Record]
    steps: list[Step]  # that undo the changes which were taken in
    overruled: int  # how many decisions stand against the copy


def merged(before: Sequence[Record], lines: Sequence[Line]) -> Merged:
    said: dict[int, list[str]] = defaultdict(list)  # the copy's captions, by record
    records, doubtful = [*before], set()
    for line, owners in _owners(before, lines):
        caption = one_line(line.caption)
        number = owners[0] if owners else len(records)
        if not owners:
            records.append(Record(name=line.listed_as))
        if not records[number].paths:  # the note is of version 1, or has been deleted
            decision = Decision(caption=caption) if caption else records[number].decision
            captions = {caption: 0} if caption else {}
            records[number] = records[number].but(
                paths=(line.image,), decision=decision, captions=captions
            )
        if caption:
            said[number].append(caption)
        if len(owners) > 1:
            doubtful.add(number)

    age = max((_since(records[i], text) for i in said for text in said[i]), default=-1)
    steps, overruled = [], 0
    for number, record in enumerate(records):
        texts, decided = said.get(number, []), record.decision.caption
        others = [text for text in texts if text != decided]
        if not others and (texts or not decided or record.displaced):
            continue
        is_clear = len(texts) < 2 and number not in doubtful and not record.displaced
        if is_clear and record.turn <= age and not record.captions.keys() & texts:
            steps.append(Step(number, record.decision))
            decision = Decision(caption=texts[0] if texts else None)
            captions = record.captions | dict.fromkeys(texts, record.turn)
            records[number] = record.but(decision=decision, captions=captions)
        else:
            overruled += 1
            records[number] = record.but(rivals=(*dict.fromkeys([*record.rivals, *others]),))
    return Merged(records, steps, overruled)


def _owners(records: Sequence[Record], lines: Sequence[Line]) -> Iterator[tuple[Line, list[int]]]:
    """The records that each line may be of, likeliest first. A path may have had several photos."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for number, record in enumerate(records):
        by_name[name_key(record.name)].append(number)
        for path in record.paths:
            by_path[name_key(path)].append(number)
    for line in lines:
        # Once the folder has moved, a line's path is not its record's, and may even be another's.
        groups = [by_path.get(name_key(line.image), []), by_name.get(name_key(line.listed_as), [])]
        caption = one_line(line.caption)
        saying = ([i for i in group if caption in records[i].captions] for group in groups)
        owners = next(filter(None, (*saying, *groups)), [])
        ranks = {i: (records[i].displaced, records[i].path != line.image) for i in owners}
        yield line, sorted(owners, key=ranks.__getitem__)


def _since(record: Record, caption: str) -> int:
    """The first turn at which a copy could have had this row."""
    return record.captions.get(caption, min(record.captions.values(), default=-1))
