"""Gathering a dataset's styles, kinds and tags, for a model to learn."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from captioner.datasets.dataset import Photo
from captioner.formats.checkpoint import Labels

LEAST_TAGGED = 4  # photos, from which a tag can be learnt
MOST = 4000  # labels of one sort


def gathered(
    photos: Sequence[Photo],
    text_styles: Iterable[str],
    known: Labels,
    unwanted: Callable[[list[str]], bool],
) -> Labels:
    """The `known` labels keep their places, and the new ones follow."""
    styles = [style for photo in photos for _, style in photo.notes.styles]
    kinds = Counter(photo.notes.kind for photo in photos)
    tags = Counter(tag for photo in photos for tag in photo.notes.tags)
    common = [
        tag
        for tag, count in tags.most_common(MOST)
        if count >= LEAST_TAGGED and not unwanted(tag.split())
    ]
    found = [*styles, *text_styles], [kind for kind, _ in kinds.most_common(MOST)], common
    pairs = zip(known, found, strict=True)
    return Labels(*(tuple(filter(None, dict.fromkeys([*old, *new]))) for old, new in pairs))
