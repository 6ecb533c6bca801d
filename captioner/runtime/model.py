"""A model that runs: the decoder that a checkpoint describes, with its tokenisers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from captioner.config import SearchConfig
from captioner.data.inputs import Sentences
from captioner.decoding.filters import Suppress
from captioner.decoding.search import Hypothesis, follow
from captioner.decoding.steering import Steerer, Steering
from captioner.devices import to_arrays, to_tensors
from captioner.encoders.base import Encoder
from captioner.encoders.table import find_encoder, make_encoder
from captioner.errors import CaptionerError, UsageError, cause
from captioner.formats.checkpoint import FORMAT, Checkpoint
from captioner.model.annotators import Annotator, PhotoAnnotator, SentenceAnnotator
from captioner.model.decoder import Decoder
from captioner.model.family import FAMILY
from captioner.model.lexical import Evidence, Grounder
from captioner.model.memory import Features, Inputs
from captioner.model.packing import pack
from captioner.model.steps import make_decoder
from captioner.runtime.boxes import Grounding
from captioner.runtime.grounding import asked, inferred
from captioner.runtime.stepper import TorchStepper
from captioner.text.english import nouns
from captioner.text.tokenizers import SPECIALS, START, UNKNOWN, Tokenized

FREE = Steering()
EXPECTED = 100  # words


class Model:
    def __init__(self, checkpoint: Checkpoint, decoder: Decoder) -> None:
        self.checkpoint, self.decoder = checkpoint, decoder
        self.config, self.tokenizer = checkpoint.config, checkpoint.tokenizer

    @classmethod
    def load(cls, checkpoint: Checkpoint, device: torch.device | str = "cpu") -> "Model":
        check_weights(checkpoint)
        with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
            decoder = new_decoder(checkpoint)
        decoder.load_state_dict(to_tensors(checkpoint.weights))
        return cls(checkpoint, decoder.eval().to(device))

    @property
    def device(self) -> torch.device:
        return self.decoder.output_bias.device

    def snapshot(self) -> Checkpoint:
        """With the decoder's weights as they now are."""
        return replace(self.checkpoint, weights=to_arrays(self.decoder.state_dict()))

    def sources(self, sentences: Sequence[Sequence[str]]) -> tuple[list[Tokenized], torch.Tensor]:
        """A translation model's input, from each sentence's words."""
        assert self.checkpoint.source_tokenizer
        encoded = [*map(self.checkpoint.source_tokenizer.encode, sentences)]
        return encoded, Sentences([own.tokens for own in encoded]).batch(range(len(encoded)))

    def write(
        self,
        inputs: Inputs,
        config: SearchConfig,
        top: int = 1,
        steering: Steering = FREE,
        unknown: bool = False,
    ) -> list[list[tuple[Hypothesis, Tokenized]]]:
        """Each input's `top` best, with their words. Only `unknown` allows the unknown token."""
        steerer = Steerer(steering, self.tokenizer)
        stepper = TorchStepper(self.decoder, inputs.to(self.device), config.location)
        found = steerer.search(stepper, config, top, [] if unknown else [Suppress([UNKNOWN])])
        if steering != FREE and not all(found):
            raise UsageError("the model's words allow no caption that meets all these demands")
        return [[(each, steerer.decode(each.tokens)) for each in self._some(own)] for own in found]

    def follow(self, inputs: Inputs, text: Tokenized, location: str) -> Hypothesis:
        stepper = TorchStepper(self.decoder, inputs.to(self.device), location)
        return self._some(follow(stepper, text.tokens))[0]

    def read(self, words: Sequence[str]) -> Tokenized:
        """A given caption, as the decoder follows it."""
        return self.tokenizer.encode(words)

    @torch.no_grad()
    def ground(
        self, features: Features, captions: Sequence[Sequence[Sequence[str]]], location: str
    ) -> list[list[Grounding]]:
        """Where the words of each photo's captions are."""
        texts = [[*map(self.read, own)] for own in captions]
        packed = pack([[[START, *text.tokens] for text in own] for own in texts]).to(self.device)
        features = features.to(self.device)
        seen = self.decoder(features, packed, self.decoder.locator(location)).seen
        found = []
        for p, own in enumerate(texts):
            used = [seen.weights[packed.steps(p, c)] for c in range(len(own))]
            found.append(self.ground_one(features[p : p + 1], own, used))
        return found

    @torch.no_grad()
    def ground_one(
        self, photo: Features, texts: Sequence[Tokenized], used: Sequence[torch.Tensor]
    ) -> list[Grounding]:
        """`used` has the weights that each text's tokens were said with, (T, L)."""
        decoder, lexicon, photo = self.decoder, self.checkpoint.lexicon, photo.to(self.device)
        used = [own.to(self.device) for own in used]
        if decoder.grounder and lexicon:
            return asked(decoder.grounder, lexicon, photo, texts, used)
        return inferred(decoder, photo, texts, used, self._nouns)

    @cached_property
    def _nouns(self) -> frozenset[str]:
        return frozenset(nouns(self.tokenizer.vocabulary))

    def _some(self, found: list[Hypothesis]) -> list[Hypothesis]:
        if not found:
            raise CaptionerError(f"{self.checkpoint.name or 'the model'}: its output is not finite")
        return found

    @torch.no_grad()
    def expected_words(self, inputs: Inputs) -> list[dict[str, float]]:
        """The likeliest words of each input's captions, with their shares, from its summary alone.

        Only the bag-of-words loss teaches a model that.
        """
        if not self.config.loss.bag_of_words:
            return [{} for _ in range(len(inputs))]
        memory, _ = self.decoder.start(
            inputs.to(self.device), torch.arange(0, device=self.device), 1
        )
        guessed = self.decoder.guess(memory.summary, memory.likeness).exp()
        shares, tokens = guessed[:, len(SPECIALS) :].sort(descending=True)
        words = self.tokenizer.vocabulary[len(SPECIALS) :]
        likeliest = zip(tokens[:, :EXPECTED].tolist(), shares[:, :EXPECTED].tolist(), strict=True)
        return [{words[t]: share for t, share in zip(*own, strict=True)} for own in likeliest]


def new_decoder(checkpoint: Checkpoint) -> Decoder:
    """With random weights."""
    config, source = checkpoint.config.model, checkpoint.source_tokenizer
    annotator: Annotator
    if source:
        annotator = SentenceAnnotator(config, len(source))
    else:
        annotator = PhotoAnnotator(config, checkpoint.encoder["width"])
    decoder = make_decoder(config, annotator, len(checkpoint.tokenizer))
    if lexicon := checkpoint.lexicon:
        decoder.evidence = Evidence(config, lexicon, len(checkpoint.tokenizer))
        if config.grounder_size:
            decoder.grounder = Grounder(config, lexicon, checkpoint.encoder["width"])
    return decoder


def check_weights(checkpoint: Checkpoint) -> None:
    # A checkpoint holds only its head's name: we never import code because a file says so.
    if (head := checkpoint.config.model.attention) not in FAMILY:
        raise _unregistered(checkpoint, "head", head)
    try:
        with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
            blank = new_decoder(checkpoint).state_dict()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FORMAT.damaged(checkpoint.name, cause(error)) from None
    if _shapes(checkpoint.weights) != _shapes(blank):
        raise FORMAT.damaged(checkpoint.name, "its weights do not fit its settings and vocabulary")


def load_encoder(checkpoint: Checkpoint, weights: str | os.PathLike[str] | None = None) -> Encoder:
    """The very encoder that the decoder was trained on: other weights would give nonsense."""
    config, stored = checkpoint.config.encoder, checkpoint.encoder_weights
    try:
        find_encoder(config.name)
    except UsageError:
        raise _unregistered(checkpoint, "encoder", config.name) from None
    if weights:
        config = replace(config, weights=os.fspath(weights))
    encoder: Encoder = make_encoder(config, None if weights else to_tensors(stored))
    trained_with = checkpoint.encoder.get("weights_sha256"), checkpoint.encoder.get("width")
    if (encoder.weights_hash, encoder.width) != trained_with:
        advice = "it holds its own" if stored else "pass those as --encoder-weights FILE"
        raise CaptionerError(
            f"{config.weights or config.name}: not the encoder weights that this model was "
            f"trained with; {advice}"
        )
    return encoder


def _unregistered(checkpoint: Checkpoint, part: str, name: str) -> CaptionerError:
    return CaptionerError(
        f"{checkpoint.name}: needs the {part} {name!r}, which is not registered; call "
        f"captioner.register_{part} first, or upgrade if a newer captioner wrote it"
    )


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in weights.items()}
