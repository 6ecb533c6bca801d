"""All that training changes, as one module from a batch to its loss."""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor, nn

from captioner.datasets.batches import Batch
from captioner.devices import to_arrays, to_tensors, uses_bfloat16
from captioner.formats.checkpoint import Checkpoint
from captioner.inference.on_torch import TorchModel
from captioner.model.assembly import new_decoder
from captioner.training.corpus import Corpus
from captioner.training.distributed import World
from captioner.training.losses import Objective
from captioner.training.self_critical import SelfCritic
from captioner.words.bank import WordBank


class Learner(nn.Module):
    """The names of its tensors are part of a run state's format."""

    def __init__(self, corpus: Corpus, world: World, parent: Checkpoint | None = None) -> None:
        super().__init__()
        origin, encoder = corpus.origin, corpus.encoder
        self.config = config = origin.config
        self.decoder = new_decoder(origin)
        self.decoder.output_bias.data = _log_frequencies(corpus)
        if origin.word_bank:
            self.decoder.embedding.weight.data += _meanings(
                origin.word_bank, self.decoder.embedding
            )
        if parent:
            inherit(self.decoder, parent)
        self.model = TorchModel(origin, self.decoder)

        free = origin.tokenizer.encode(sorted(origin.language.function_words)).tokens
        self.objective = Objective(config.loss, self.decoder.design.hard, world, free)
        self.critic, self.photos = None, len(corpus.inputs)
        if config.loss.reward:
            self.critic = SelfCritic(config, corpus.examples, origin.tokenizer, world)
        self.encoder = encoder if config.train.encoder_lr else None  # saved and optimised
        # Not the module itself, or a frozen encoder would become part of the state.
        self.encode = encoder.forward if encoder and not config.cached else None

    def precision(self) -> torch.autocast:
        device, wanted = self.model.device, self.config.train.precision
        return torch.autocast(device.type, torch.bfloat16, uses_bfloat16(wanted, device))

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        batch = batch.map(lambda part: part.to(self.model.device, non_blocking=True))
        with self.precision():
            if self.encode:
                assert isinstance(batch.inputs, Tensor)
                batch = replace(batch, inputs=self.encode(batch.inputs))
            loss, parts = self.objective(self.decoder, batch)
            # A stand-in is made from the very captions that its reward would compare with.
            if self.critic and batch.examples[0].item < self.photos:
                criticism, parts["reward"] = self.critic(self.decoder, batch)
                loss = loss + self.config.loss.reward * criticism
            return loss, parts

    def checkpoint(self) -> Checkpoint:
        """The model as it now is. A fine-tuned encoder goes with it."""
        if not self.encoder:
            return self.model.snapshot()
        tuned = self.encoder.frozen()
        weights = to_arrays(tuned.weights)
        return replace(self.model.snapshot(), encoder=tuned.identity(), encoder_weights=weights)


def inherit(decoder: nn.Module, parent: Checkpoint) -> None:
    """New words, styles, kinds and tags follow the parent's, so their rows stay fresh."""
    # With no kinds, or no tags, a tagger has one row for them that stands for nothing.
    sorts = {"tagger.kind.": parent.labels.kinds, "tagger.tag.": parent.labels.tags}
    placeholders = tuple(layer for layer, labels in sorts.items() if not labels)
    fresh = decoder.state_dict()  # with no verifier, which knows only the decoder it was fitted to
    for name, learnt in to_tensors(parent.weights).items():
        if name in fresh and not name.startswith(placeholders):
            fresh[name][tuple(map(slice, learnt.shape))] = learnt


def _meanings(word_bank: WordBank, embedding: nn.Embedding) -> Tensor:
    """What moves random embeddings most of the way to the word bank's: alike words start alike."""
    count, width = embedding.weight.shape
    known = torch.tensor(word_bank.vectors[:count, :width])
    known = nn.functional.normalize(known / (known.std(0) + 1e-6).sqrt(), dim=1)
    return nn.functional.pad(known, (0, width - known.shape[1])) - 0.7 * embedding.weight.data


def _log_frequencies(corpus: Corpus) -> Tensor:
    """As the output's first bias, this spares the model learning how common each token is."""
    captions = (caption for example in corpus.examples for caption in example.captions)
    counts = Counter(token for caption in captions for token in caption[1:])
    for scene in corpus.texts.scenes if corpus.texts else ():
        counts.update(scene[0][1:])
    smoothed = torch.tensor([counts[token] + 1.0 for token in range(len(corpus.origin.tokenizer))])
    return (smoothed / smoothed.sum()).log()
