"""Every setting, with its range. The defaults are the `default` recipe."""

import dataclasses
import difflib
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from captioner.errors import UsageError
from captioner.family import FAMILY, Design
from captioner.files import read_text

RECIPES = Path(__file__).parent / "recipes"
RECIPE_VERSION = 1

TRANSFORMERS = ("siglip", "dinov2")
ENCODERS = ("resnet50", "resnet18", "resnet101", "vgg19", *TRANSFORMERS)
LOCATIONS = ("likeliest", "sample", "expectation")
MAX_WORDS = 256
MAX_CHARACTERS = 10_000  # of a caption
MAX_WIDTH = 8192


def number(default: float, low: float, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def choice(*options: str) -> Any:
    """The first option is the default."""
    return dataclasses.field(default=options[0], metadata={"options": options})


@dataclass(frozen=True)
class EncoderConfig:
    name: str = choice(*ENCODERS)
    stage: int = number(0, 0, 12)  # 0: the last
    size: int = number(224, 32, 1024)
    weights: str = ""  # a local file, in place of the download
    grid: int = number(0, 0, 32)  # cells a side, by averaging; 0: as the encoder gives them


@dataclass(frozen=True)
class DataConfig:
    min_count: int = number(5, 1)
    max_vocabulary: int = number(10_000, 1, 200_000)
    max_words: int = number(50, 1, MAX_WORDS)
    max_val: int = number(5000, 1)  # photos decoded after each epoch
    limit: int = number(0, 0)  # photos of each split; 0: all
    mirror: bool = False  # also learn from each photo's mirror image
    cache: bool = True  # false: encode each photo anew whenever it is used
    crop: float = number(0.0, 0.0, 0.9)  # the largest share of each side that is cut off at random
    source: str = ""  # with `target`, the languages of a translation model
    target: str = ""


@dataclass(frozen=True)
class ModelConfig:
    attention: str = dataclasses.field(default="soft", metadata={"options": FAMILY})
    cell: str = choice("auto", "lstm", "gru")  # auto, here and below: as in the model's paper
    query: str = choice("auto", "previous", "current")
    reader: str = choice("auto", "none", "forward", "both")
    input_feeding: bool = True
    window: int = number(2, 1, 1024)  # R, for the local heads
    annotation_size: int = number(256, 0, MAX_WIDTH)  # 0: the encoder's output as it is
    embedding_size: int = number(256, 1, MAX_WIDTH)
    state_size: int = number(256, 1, MAX_WIDTH)
    attention_size: int = number(128, 1, MAX_WIDTH)
    tie_embeddings: bool = True
    query_word: bool = True
    summary: str = choice("mean", "pooled", "none")  # of a photo, known without attending
    feed_mean: bool = True  # the summary goes to every step, and not only to the first state
    dropout: float = number(0.3, 0.0, 0.95)
    channel_dropout: float = number(0.3, 0.0, 0.95)
    word_dropout: float = number(0.1, 0.0, 0.95)

    @property
    def design(self) -> Design:
        chosen: dict[str, Any] = {"cell": self.cell, "query": self.query, "reader": self.reader}
        changes = {part: value for part, value in chosen.items() if value != "auto"}
        return dataclasses.replace(FAMILY[self.attention], **changes)

    @property
    def annotation_width(self) -> int:
        """A plain dot product needs annotations as wide as the state."""
        return self.state_size if self.design.head == "Dot" else self.annotation_size


@dataclass(frozen=True)
class LossConfig:
    label_smoothing: float = number(0.1, 0.0, 0.9)
    consensus: float = number(1.0, 0.0, 4.0)
    bag_of_words: float = number(0.5, 0.0)
    penalty: float = number(0.02, 0.0)  # λ
    estimator: str = choice("straight-through", "reinforce")
    samples: int = number(1, 1, 64)  # N
    expectation: float = number(0.5, 0.0, 1.0)
    reinforce: float = number(0.5, 0.0)  # λ_r
    entropy: float = number(0.0, 0.0)  # λ_e
    boxes: float = number(0.5, 0.0)  # with --boxes
    reward: float = number(0.0, 0.0)  # above 0, training is self-critical
    draws: int = number(5, 2, 64)  # captions sampled for each photo's reward
    temperature: float = number(0.7, 0.1, 2.0)  # of those draws
    baseline: str = choice("others", "greedy")


@dataclass(frozen=True)
class TrainConfig:
    epochs: int = number(10, 1)
    batch_size: int = number(160, 1)  # captions
    lr: float = number(0.003, 0.0)
    encoder_lr: float = number(0.0, 0.0)  # above 0, the encoder is fine-tuned
    frozen_stages: int = number(1, 0, 11)  # of an encoder that is fine-tuned
    schedule: str = choice("one-cycle", "constant")
    weight_decay: float = number(0.05, 0.0)
    clip: float = number(5.0, 0.0)  # 0: no clipping
    patience: int = number(6, 0)  # 0: never stop early
    precision: str = choice("auto", "float32", "bfloat16")
    seed: int = number(0, 0, 2**32 - 1)


@dataclass(frozen=True)
class SearchConfig:
    beam_size: int = number(3, 1, 100)
    length_penalty: float = number(0.7, 0.0, 10.0)
    max_words: int = number(30, 1, MAX_WORDS)
    no_repeat: int = number(3, 0, MAX_WORDS)  # no run of this many words comes twice; 0: any may
    location: str = choice(*LOCATIONS)


@dataclass(frozen=True)
class Config:
    encoder: EncoderConfig = EncoderConfig()
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()

    @property
    def translates(self) -> bool:
        return bool(self.data.source)

    @property
    def task(self) -> str:
        return "translation" if self.translates else "captioning"

    @property
    def cached(self) -> bool:
        """Features can be kept only if neither the photos nor the encoder change."""
        return self.data.cache and not (self.data.crop or self.train.encoder_lr)

    def conflict(self) -> str | None:
        """What is wrong with settings that are each in range."""
        model = self.model
        if bool(self.data.source) != bool(self.data.target):
            return "translation needs both --source and --target"
        if self.translates and self.data.source == self.data.target:
            return "--source and --target must differ"
        if self.translates and not (self.cached and not self.data.mirror):
            return "data.cache, data.crop, data.mirror and train.encoder_lr are for photos"
        if self.translates and (self.loss.reward or model.summary != "mean"):
            return "loss.reward and model.summary are for photos"
        if model.summary == "pooled" and self.encoder.name not in TRANSFORMERS:
            return f"model.summary = pooled needs --encoder {' or '.join(TRANSFORMERS)}"
        width = model.annotation_width or self.translates * model.state_size
        if model.design.reader == "both" and width % 2:
            return f"a reader that runs both ways needs annotations of even width, not {width}"
        return None

    def settings(self) -> dict[str, Any]:
        """Every value, under keys such as `model.state_size`."""
        return _flatten(dataclasses.asdict(self))

    def updated(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with checked changes. A value may be text, as `--set` gives it."""
        config, known = self, self.settings()
        for key, value in settings.items():
            if key not in known:
                near = [k for k in known if k.endswith(f".{key}")]
                near = near or difflib.get_close_matches(key, known, n=1)
                hint = f"; did you mean {' or '.join(near)}?" if near else ""
                raise UsageError(f"there is no setting {key!r}{hint}")
            group, name = key.split(".")
            section = getattr(config, group)
            checked = _check(key, value, section.__dataclass_fields__[name])
            section = dataclasses.replace(section, **{name: checked})
            config = dataclasses.replace(config, **{group: section})
        return config

    def searching(self, top: int = 1, beam_size: int | None = None, **changes: Any) -> SearchConfig:
        """The search settings that give the `top` best, with those changes that are not None."""
        if beam_size is None:
            beam_size = max(top, self.search.beam_size)
        if not 1 <= top <= max(1, beam_size):
            raise UsageError(f"top must be from 1 to the beam size, {beam_size}, not {top}")
        changes["beam_size"] = beam_size
        return self.updated({f"search.{k}": v for k, v in changes.items() if v is not None}).search

    def to_toml(self) -> str:
        """A recipe that gives this very config."""
        return tomli_w.dumps({"version": RECIPE_VERSION} | dataclasses.asdict(self))


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}


def load_recipe(name_or_path: str | Path, base: Config | None = None) -> Config:
    """A recipe lists what it changes in `base`, which is the defaults unless given."""
    named = recipes()
    path = named.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise UsageError(f"{path}: neither a TOML file nor a recipe ({', '.join(named)})")
    try:
        tables = tomllib.loads(read_text(path))
        if tables.pop("version", RECIPE_VERSION) != RECIPE_VERSION:
            raise UsageError("written for a newer captioner; upgrade to use it")
        return (base or Config()).updated(_flatten(tables))
    except (tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from None


def _flatten(tables: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for group, table in tables.items():
        if isinstance(table, dict):
            flat |= {f"{group}.{name}": value for name, value in table.items()}
        else:
            flat[group] = table
    return flat


def _check(key: str, given: Any, field: dataclasses.Field[Any]) -> Any:
    kind: type = type(field.default)
    value = given
    try:
        if isinstance(value, str) and kind is bool:
            value = {"true": True, "false": False}[value.lower()]
        elif isinstance(value, str) or (kind is float and type(value) is int):
            value = kind(value)
    except (KeyError, ValueError, OverflowError):
        pass  # still of the wrong type, so refused next
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        raise UsageError(f"{key} must be {wanted[kind]}, not {given!r}")
    if (options := field.metadata.get("options")) and value not in options:
        raise UsageError(f"{key} must be one of {', '.join(options)}, not {given!r}")
    if (bounds := field.metadata.get("range")) and not bounds[0] <= value <= bounds[1]:
        low, high = bounds
        allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UsageError(f"{key} must be {allowed}, not {value}")
    return value
