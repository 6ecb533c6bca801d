"""Putting together the decoder that a checkpoint describes."""

from collections.abc import Mapping
from typing import Any

import torch

from captioner.devices import to_tensors
from captioner.errors import cause, unregistered
from captioner.formats.checkpoint import FORMAT, Checkpoint
from captioner.model.annotators import Annotator, PhotoAnnotator, SentenceAnnotator
from captioner.model.decoder import Decoder
from captioner.model.family import FAMILY
from captioner.model.grounder import Grounder
from captioner.model.pointer import Pointer
from captioner.model.retrieval import Evidence
from captioner.model.speedups import Linear
from captioner.model.steps import make_decoder
from captioner.model.tagger import Tagger
from captioner.model.verifier import Verifier


def load_decoder(checkpoint: Checkpoint) -> Decoder:
    check_weights(checkpoint)
    with torch.random.fork_rng([]):  # loading leaves the caller's random numbers alone
        decoder = new_decoder(checkpoint)
    decoder.load_state_dict(to_tensors(checkpoint.weights))
    return decoder.eval()


def new_decoder(checkpoint: Checkpoint) -> Decoder:
    """With random weights."""
    config, source = checkpoint.config.model, checkpoint.source_tokenizer
    annotator: Annotator
    if source:
        annotator = SentenceAnnotator(config, len(source))
    else:
        annotator = PhotoAnnotator(config, checkpoint.encoder["width"])
    decoder = make_decoder(config, annotator, len(checkpoint.tokenizer))
    if word_bank := checkpoint.word_bank:
        decoder.evidence = Evidence(config, word_bank, len(checkpoint.tokenizer))
        if config.grounder_size:
            decoder.grounder = Grounder(config, word_bank, checkpoint.encoder["width"])
        if config.names:
            decoder.pointer = Pointer(config, word_bank, len(checkpoint.tokenizer), annotator.size)
        if config.verifier:
            decoder.verifier = Verifier()
    styles, kinds, tags = map(len, checkpoint.labels)
    if styles:
        decoder.style = Linear(1 + styles, decoder.cell.from_word.out_features, bias=False)
        torch.nn.init.normal_(decoder.style.weight, std=0.1)
    if kinds or tags:
        decoder.tagger = Tagger(checkpoint.encoder["width"], kinds, tags)
    return decoder


def check_weights(checkpoint: Checkpoint) -> None:
    if (head := checkpoint.config.model.attention) not in FAMILY:
        raise unregistered(checkpoint.name, "head", head)
    try:
        with torch.device("meta"):  # allocates nothing, whatever sizes the file claims
            blank = new_decoder(checkpoint).state_dict()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FORMAT.damaged(checkpoint.name, cause(error)) from None
    if _shapes(checkpoint.weights) != _shapes(blank):
        raise FORMAT.damaged(checkpoint.name, "its weights do not fit its settings and vocabulary")


def _shapes(weights: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in weights.items()}
