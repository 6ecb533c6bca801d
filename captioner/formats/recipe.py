"""A recipe: a TOML file that lists the settings that it changes."""

import re
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from captioner.config import RETIRED, Config, flatten
from captioner.errors import UsageError
from captioner.files import PathLike, read_text

VERSION = 1
FOLDER = Path(__file__).parent.parent / "recipes"
MAX_BYTES = 1 << 20


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def load_recipe(name_or_path: PathLike, base: Config | None = None) -> Config:
    """The recipe's changes to `base`, which is the defaults unless given."""
    named = recipes()
    path = named.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise UsageError(f"{path}: neither a TOML file nor a recipe ({', '.join(named)})")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError("is past the limit for a recipe, 1 MB")
        tables = _parsed(read_text(path))
        if tables.pop("version", VERSION) != VERSION:
            raise UsageError("written for a newer captioner; upgrade to use it")
        settings = {key: value for key, value in flatten(tables).items() if key not in RETIRED}
        return (base or Config()).updated(settings)
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply to be a recipe") from None


def _parsed(text: str) -> dict[str, Any]:
    """An error quotes its line, and so shows a fault that an editor hides, as a no-break space."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise UsageError(f"not valid TOML: {error} in {line[:80]!r}") from None


def as_recipe(config: Config) -> str:
    return tomli_w.dumps({"version": VERSION} | asdict(config))
