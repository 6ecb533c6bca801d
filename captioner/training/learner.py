"""All that training changes, as one module from a batch to its loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.batches import Example
from captioner.model.annotators import as_products
from captioner.model.decoder import Decoder
from captioner.training.corpus import Corpus
from captioner.training.critic import SelfCritic
from captioner.training.hardware import uses_bfloat16
from captioner.training.losses import Objective
from captioner.training.team import Team
from captioner.training.transfer import inherit


class Learner(nn.Module):
    def __init__(
        self, config: Config, corpus: Corpus, team: Team, parent: Checkpoint | None = None
    ) -> None:
        super().__init__()
        encoder, source = corpus.encoder, corpus.source_vocabulary
        size = encoder.width if encoder else len(source)
        self.decoder = Decoder(config.model, size, len(corpus.vocabulary), config.translates)
        self.decoder.output_bias.data = _log_frequencies(corpus)
        if parent:
            inherit(self.decoder, parent.decoder)
        self.objective = Objective(config.loss, team)
        self.critic = None
        if config.loss.reward:
            self.critic = SelfCritic(config, corpus.examples, corpus.vocabulary, team)
        self.encoder = encoder if config.train.encoder_lr else None  # saved and optimised
        # Not the module itself, or a frozen encoder would become part of the state.
        self.encode = encoder.forward if encoder and not config.cached else None
        identity = encoder.identity() if encoder else {}
        stored = parent.encoder_weights if parent else {}
        self.model = Checkpoint(
            config, corpus.vocabulary, self.decoder, identity, {}, stored, source
        )

    def precision(self) -> torch.autocast:
        device, wanted = self.model.device, self.model.config.train.precision
        return torch.autocast(device.type, torch.bfloat16, uses_bfloat16(wanted, device))

    def forward(
        self, inputs: Tensor, batch: Sequence[Example], counts: bool = True
    ) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = inputs.to(self.model.device, non_blocking=True)
        with self.precision():
            if self.encode:
                inputs = self.encode(inputs)
            if inputs.is_floating_point():
                inputs = as_products(inputs)
            loss, parts = self.objective(self.decoder, inputs, batch, counts)
            if self.critic:
                criticism, parts["reward"] = self.critic(self.decoder, inputs, batch, counts)
                loss = loss + self.model.config.loss.reward * criticism
            return loss, parts

    def checkpoint(self) -> Checkpoint:
        """The model as it now is. A fine-tuned encoder goes with it."""
        if not self.encoder:
            return self.model
        tuned = self.encoder.frozen()
        return replace(self.model, encoder=tuned.identity(), encoder_weights=tuned.weights)


def _log_frequencies(corpus: Corpus) -> Tensor:
    """As the output's first bias, this spares the model learning how common each word is."""
    counts = Counter(word for e in corpus.examples for ids in e.captions for word in ids[1:])
    smoothed = torch.tensor([counts[word] + 1.0 for word in range(len(corpus.vocabulary))])
    return (smoothed / smoothed.sum()).log()
