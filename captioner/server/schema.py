"""The service's queries and answers, as OpenAPI describes them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from captioner.server import uploads

UNNAMED = "upload"


class Call(BaseModel):
    """The query: the flags of `captioner caption`, and what to call the photo."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(UNNAMED, description="What to call a photo that has no file name.")
    checkpoint: str | None = Field(None, description="One that /health lists. Default: the first.")
    text: str | None = Field(None, description="Follow this caption, and write none.")
    top: int = Field(1, description="How many captions to give.")
    beam_size: int | None = Field(None, description="The width of the search; 1 is greedy.")
    length_penalty: float | None = Field(None, description="Rank captions by log p / length^X.")
    location: str | None = Field(None, description="likeliest, sample or expectation.")
    style: str | None = Field(None, description="One of the model's, such as everyday or coco.")
    neutral: bool = Field(False, description="Use no gendered word.")
    prefix: str | None = Field(None, description="The words that the caption begins with.")
    include: list[str] = Field([], description="Words or phrases that the caption must hold.")
    exclude: list[str] = Field([], description="Words that the caption must not hold.")
    min_words: int | None = Field(None, description="The fewest words that the caption may have.")
    max_words: int | None = Field(None, description="The most words that the caption may have.")
    region: str | None = Field(
        None, description="Caption only X0,Y0,X1,Y1, in fractions of the photo from its top left."
    )
    read_text: bool = Field(False, description="Read the writing, and quote what is prominent.")
    template: str | None = Field(
        None, description="Literal text round {caption}, {keywords}, {name} and {folder}."
    )
    maps: bool = Field(False, description="Add each word's grids of attention and grounding.")
    sentence: bool = Field(False, description="Add a capital and a full stop.")
    keywords: bool = Field(False, description="Add ranked keywords.")


# The answers are written by `outputs.records`. A test holds them to the models below.


class Word(BaseModel):
    word: str
    probability: float
    gate: float | None = None
    unknown: bool = False
    absent: bool = False
    box: list[float] | None = Field(description="X0, Y0, X1, Y1, in fractions of the photo.")
    attention: list[list[float]] | None = None
    grounding: list[list[float]] | None = None


class Beam(BaseModel):
    caption: str
    log_prob: float
    confidence: float
    truncated: bool = False
    keywords: list[str] | None = None
    words: list[Word]


class Line(BaseModel):
    text: str
    box: list[float] = Field(description="X0, Y0, X1, Y1, in fractions of the photo.")
    confidence: float


class Captioned(Beam):
    image: str
    region: list[float] | None = None
    kind: str | None = Field(None, description="Such as photo, screenshot or chart.")
    writing: list[Line] | None = Field(None, description="With read_text, from the top down.")
    alternatives: list[Beam] | None = None


class Refused(BaseModel):
    image: str
    error: str


class Health(BaseModel):
    status: str = "ok"
    version: str
    checkpoints: list[str] = Field(description="The loaded models. The first is the default.")
    requests: int = Field(description="How many are waiting, arriving or being answered.")
    max_requests: int = uploads.MAX_QUEUE


_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"photo": {"type": "array", "items": _FILE}}}
BODY = {
    "required": True,
    "description": "One photo as the whole body, or a form with files under any field names.",
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": _FORM},
    },
}

_REFUSALS = {
    400: "A parameter is unknown or out of range, or the demands cannot be met.",
    404: "The checkpoint is not loaded.",
    408: f"The upload took more than {uploads.UPLOAD_SECONDS} seconds.",
    413: "The upload is too large, or holds too many photos.",
    415: "The body claims to be a form, and cannot be read as one.",
    422: "The photo is missing, damaged or has too many pixels.",
    503: "The queue is full. Retry-After says when to try again.",
}
ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {
        "model": Captioned | list[Captioned | Refused],
        "description": "The photo's caption or, for a form, a list with a row for each file.",
    },
    **{status: {"model": Refused, "description": why} for status, why in _REFUSALS.items()},
}
