"""All that depends on whether a model reads photos or sentences, behind one `Task` object."""

from collections.abc import Sequence
from pathlib import Path

from captioner.config import Config
from captioner.data.dataset import Hints
from captioner.tasks.base import Task
from captioner.tasks.captioning import Captioning
from captioner.tasks.translation import Translating

TASKS: dict[str, type[Task]] = {"captioning": Captioning, "translation": Translating}


def read_task(
    paths: Sequence[Path], hints: Hints, config: Config, styles: Sequence[str] = ()
) -> Task:
    return TASKS[config.task](paths, hints, config, styles)
