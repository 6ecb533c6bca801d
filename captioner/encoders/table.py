"""The table of encoders. A family is named by its path, and imported only when it is used."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from captioner.config import EncoderConfig
from captioner.errors import UsageError, missing_extra

Pace = Literal["exact", "int8", "abridged"]
"""How an encoder runs: in full precision, in int8, or in int8 with some of its work left out."""


class Origin(NamedTuple):
    family: str | type  # an `Encoder`, or its path as module:Class
    model: str = ""  # its repository on Hugging Face's hub, or its name in timm
    revision: str = "main"
    pooled: bool = False  # whether one vector for the whole photo follows its grid
    extra: str = ""  # the package that it needs, and our extra of the same name
    recipe: str = "default"
    words: bool = False  # whether a text tower puts words in the space of its pooled vector


BASE, CONVNET = "captioner.encoders.base:Encoder", "captioner.encoders.convnets:ConvNet"
SIGLIP = "captioner.encoders.siglip:Siglip"
SIGLIP_PATCH = 16  # pixels a side

ENCODERS = {
    "resnet50": Origin(
        CONVNET, "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"
    ),
    "resnet18": Origin(
        CONVNET, "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"
    ),
    "resnet101": Origin(CONVNET),
    "vgg19": Origin(CONVNET),
    "siglip": Origin(
        SIGLIP,
        "google/siglip-base-patch16-224",
        "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
        pooled=True,
        recipe="transformer",
    ),
    "siglip2": Origin(
        SIGLIP,
        "google/siglip2-base-patch16-224",
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        pooled=True,
        recipe="transformer",
        words=True,
    ),
    "dinov2": Origin(
        "captioner.encoders.huggingface:Dinov2",
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        pooled=True,
        extra="transformers",
        recipe="transformer",
    ),
}
_BUILT_IN = frozenset(ENCODERS)

# Any model of these libraries, as in hf:google/vit-base-patch16-224 or timm:convnext_tiny.
LIBRARIES = {
    "hf": Origin("captioner.encoders.huggingface:HuggingFace", pooled=True, extra="transformers"),
    "timm": Origin("captioner.encoders.timm_models:Timm", pooled=True, extra="timm"),
}
_BY_NAME = re.compile(r"(\w+):(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w.-]+))?")  # library:model@revision


def register_encoder(name: str, encoder: str | type) -> None:
    """Add an encoder to the table: `hf:OWNER/MODEL`, `timm:MODEL`, or a subclass of `Encoder`."""
    if name in _BUILT_IN or not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} cannot name an encoder: it is built in, or is not a plain word")
    if isinstance(encoder, str):
        ENCODERS[name] = find_encoder(encoder)
    elif isinstance(encoder, type) and issubclass(encoder, resolve_name(BASE)):
        ENCODERS[name] = Origin(encoder, pooled=True)
    else:
        raise UsageError(
            f"{name}: {encoder!r} is neither a name nor a subclass of captioner.Encoder"
        )


def find_encoder(name: str) -> Origin:
    if name in ENCODERS:
        return ENCODERS[name]
    if (match := _BY_NAME.fullmatch(name)) and match[1] in LIBRARIES:
        library, model, revision = match.groups(default="main")
        return LIBRARIES[library]._replace(model=model, revision=revision)
    allowed = f"{', '.join(ENCODERS)}, hf:OWNER/MODEL or timm:MODEL"
    raise UsageError(f"encoder.name must be one of {allowed}, not {name!r}")


def mask_side(config: EncoderConfig) -> int:
    """The patches a side, if the encoder can keep only some of them for a region; or else 0."""
    origin = ENCODERS.get(config.name)
    return config.size // SIGLIP_PATCH if origin and origin.family == SIGLIP else 0


def make_encoder(config: EncoderConfig, weights: Mapping[str, Any] | None = None) -> Any:
    """A frozen `Encoder`, with the given weights or else the pretrained ones."""
    origin = find_encoder(config.name)
    if origin.extra and not find_spec(origin.extra):
        raise missing_extra(config.name, origin.extra)
    family = resolve_name(origin.family) if isinstance(origin.family, str) else origin.family
    return family(config, origin, weights)
