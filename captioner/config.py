"""Every setting, with its range. The defaults are the `default` recipe."""

import dataclasses
import difflib
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from captioner.errors import UsageError

MAX_WORDS = 256
MAX_CHARACTERS = 10_000  # of a caption
MAX_WIDTH = 8192
MAX_BEAMS = 100
# Settings that are gone, most of them for rules that models now learn. Stored files may hold them.
RETIRED = (
    "search.tidy",
    "search.certainty",
    "search.rerank",
    "search.trim",
    "data.captions_per_photo",
)

Location = Literal["likeliest", "sample", "expectation"]
LOCATIONS = get_args(Location)

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Words = Annotated[int, Field(ge=1, le=MAX_WORDS)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
Weight = Annotated[FiniteFloat, Field(ge=0)]
DropoutRate = Annotated[Weight, Field(le=0.95)]


@dataclass(frozen=True)
class EncoderConfig:
    name: str = "resnet50"  # in the table of encoders
    stage: Annotated[Count, Field(le=64)] = 0  # 0: the last
    size: Annotated[int, Field(ge=32, le=1024)] = 224
    weights: str = ""  # a local file, in place of the download
    grid: Annotated[Count, Field(le=32)] = 0  # cells a side, by averaging; 0: the encoder's own
    resize: Literal["bicubic", "bilinear"] = "bicubic"  # how a photo is brought to its size


@dataclass(frozen=True)
class DataConfig:
    min_count: Positive = 5
    max_vocabulary: Annotated[Count, Field(le=200_000)] = 10_000  # 0: a model gains no words
    max_words: Words = 50
    max_val: Positive = 5000  # photos decoded after each epoch
    limit: Count = 0  # photos of each split; 0: all
    mirror: bool = False  # also learn from each photo's mirror image
    cache: bool = True  # false: encode each photo anew whenever it is used
    crop: Annotated[Weight, Field(le=0.9)] = 0.0  # the most of each side that is cut off at random
    fast: bool = False  # encode the photos in int8
    discreet: bool = False  # learn no caption, name or tag that guesses at a person, in English
    paired: bool = True  # false: learn from --text-data alone, and use photos only to validate
    text_per_epoch: Count = 0  # captions of --text-data, taken in turn; 0: all
    text_noise: Annotated[Weight, Field(le=4)] = 1.0  # on their stand-ins for photos
    source: str = ""  # with `target`, the languages of a translation model
    target: str = ""


@dataclass(frozen=True)
class ModelConfig:
    attention: str = "soft"  # in the table of attention models
    cell: Literal["auto", "lstm", "gru"] = "auto"  # auto, here and below: as in the model's paper
    query: Literal["auto", "previous", "current"] = "auto"
    reader: Literal["auto", "none", "forward", "both"] = "auto"
    input_feeding: bool = True
    window: Annotated[Positive, Field(le=1024)] = 2  # R, for the local heads
    annotation_size: Annotated[Count, Field(le=MAX_WIDTH)] = 256  # 0: the encoder's output as it is
    embedding_size: Width = 256
    state_size: Width = 256
    attention_size: Width = 128
    tie_embeddings: bool = True
    query_word: bool = True
    summary: Literal["mean", "pooled", "none"] = "mean"  # of a photo, known without attending
    feed_mean: bool = True  # the summary goes to every step, and not only to the first state
    word_bank: Annotated[Count, Field(le=MAX_WIDTH)] = 0  # the width of its codes; 0: none
    names: Annotated[Count, Field(le=256)] = 0  # of the bank's, that each photo may copy
    eagerness: Weight = 0.0  # outside training, onto the logit of a name, times the belief in it
    grounder_size: Annotated[Count, Field(le=1024)] = 0  # 0: none
    verifier: bool = False  # whether it has learnt from verdicts which captions are usable
    dropout: DropoutRate = 0.3
    channel_dropout: DropoutRate = 0.3
    word_dropout: DropoutRate = 0.1


@dataclass(frozen=True)
class LossConfig:
    label_smoothing: Annotated[Weight, Field(le=0.9)] = 0.1
    consensus: Annotated[Weight, Field(le=4)] = 1.0
    bag_of_words: Weight = 0.5
    repeats: Weight = 0.0  # on the likelihood of a word that the caption has already
    penalty: Weight = 0.02  # λ
    estimator: Literal["straight-through", "reinforce"] = "straight-through"
    samples: Annotated[Positive, Field(le=64)] = 1  # N
    expectation: Annotated[Weight, Field(le=1)] = 0.5
    reinforce: Weight = 0.5  # λ_r
    entropy: Weight = 0.0  # λ_e
    boxes: Weight = 0.5  # with --boxes
    grounder: Weight = 1.0  # likewise, for a model that has one
    risk: Weight = 20.0  # with --verdicts
    reward: Weight = 0.0  # above 0, training is self-critical
    draws: Annotated[int, Field(ge=2, le=64)] = 5  # captions sampled for each photo's reward
    temperature: Annotated[FiniteFloat, Field(ge=0.1, le=2)] = 0.7  # of those samples
    baseline: Literal["others", "greedy"] = "others"


@dataclass(frozen=True)
class TrainConfig:
    epochs: Positive = 10
    batch_size: Positive = 160  # captions
    lr: Weight = 0.003
    encoder_lr: Weight = 0.0  # above 0, the encoder is fine-tuned
    frozen_stages: Annotated[Count, Field(le=63)] = 1  # of an encoder that is fine-tuned
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    weight_decay: Weight = 0.05
    clip: Weight = 5.0  # 0: no clipping
    criterion: Literal["cider", "bleu4"] = "cider"  # picks the best epoch; for translation, BLEU
    min_val: Count = 0  # with fewer to validate on, no epoch is picked but the last
    patience: Count = 6  # 0: never stop early
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: bool = False  # with torch.compile, which is for a GPU
    seed: Annotated[Count, Field(le=2**32 - 1)] = 0


@dataclass(frozen=True)
class SearchConfig:
    beam_size: Annotated[Positive, Field(le=MAX_BEAMS)] = 3
    length_penalty: Annotated[Weight, Field(le=10)] = 0.7
    max_words: Words = 30
    no_repeat: Annotated[Count, Field(le=MAX_WORDS)] = 3  # no such n-gram comes twice; 0: any may
    location: Location = "likeliest"
    discreet: bool = False  # never guess at a person's origin, religion, health, weight and so on
    trust: Weight = 1.0  # with a verifier, its weight in ranking the finished captions
    word_reward: Weight = 0.1  # and what each word is worth, or it would pick the shortest


@dataclass(frozen=True)
class Config:
    encoder: EncoderConfig = EncoderConfig()
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()

    @property
    def task(self) -> str:
        return "translation" if self.data.source else "captioning"

    @property
    def cached(self) -> bool:
        """Features can be kept only if neither the photos nor the encoder change."""
        return self.data.cache and not (self.data.crop or self.train.encoder_lr)

    def settings(self) -> dict[str, Any]:
        """Every value, under keys such as `model.state_size`."""
        return flatten(dataclasses.asdict(self))

    def updated(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with checked changes. A value may be text, as `--set` gives it."""
        config, known = self, self.settings()
        for key, value in settings.items():
            if key not in known:
                near = [setting for setting in known if setting.endswith(f".{key}")]
                near = near or difflib.get_close_matches(key, known, n=1)
                hint = f"; did you mean {' or '.join(near)}?" if near else ""
                raise UsageError(f"there is no setting {key!r}{hint}")
            group, name = key.split(".")
            section = getattr(config, group)
            checked = _validated(key, value, _validator(section.__annotations__[name]))
            section = dataclasses.replace(section, **{name: checked})
            config = dataclasses.replace(config, **{group: section})
        return config

    def searching(self, top: int = 1, beam_size: int | None = None, **changes: Any) -> SearchConfig:
        """The search settings that give the `top` best, with those changes that are not None."""
        if beam_size is None:
            beam_size = min(max(top, self.search.beam_size), MAX_BEAMS)
        if not 1 <= top <= max(1, beam_size):
            raise UsageError(f"top must be from 1 to the beam size, {beam_size}, not {top}")
        changes["beam_size"] = beam_size
        settings = {f"search.{name}": value for name, value in changes.items() if value is not None}
        return self.updated(settings).search


def flatten(tables: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for group, table in tables.items():
        if isinstance(table, Mapping):
            flat |= {f"{group}.{name}": value for name, value in table.items()}
        else:
            flat[group] = table
    return flat


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


_KINDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
}


def _validated(key: str, value: Any, validator: TypeAdapter[Any]) -> Any:
    """pydantic checks the value. Our message gives all that is allowed, and not one bound alone."""
    try:
        return validator.validate_python(value, strict=isinstance(value, bool))  # true is not 1
    except ValidationError as error:
        schema = validator.json_schema()
        allowed = f"one of {', '.join(schema['enum'])}" if "enum" in schema else None
        if error.errors()[0]["type"].endswith("than_equal"):
            low, high = schema["minimum"], schema.get("maximum")
            allowed = f"from {low} to {high}" if high else f"at least {low}"
        wanted = allowed or _KINDS[schema["type"]]
        raise UsageError(f"{key} must be {wanted}, not {reprlib.repr(value)}") from None
