"""What training minimises. Each term is per caption, then averaged over the batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.config import LossConfig
from captioner.datasets.batches import Batch
from captioner.datasets.things import Quiz
from captioner.encoders.features import Features
from captioner.model.decoder import Decoder, Unrolled
from captioner.model.grounder import Found
from captioner.model.hard import TINY, HardTraining, Locate, entropy, expectation
from captioner.model.memory import Memory
from captioner.model.packing import Packed
from captioner.model.retrieval import NEVER
from captioner.model.speedups import picked_and_mean, round_rows
from captioner.training.distributed import ALONE, World
from captioner.words.tokenizers import START

SHARPNESS = 0.5  # below 1, so that captions other than the likeliest are learnt from too


def log_likelihoods(
    decoder: Decoder,
    run: Unrolled,
    captions: Packed,
    policy: Callable[[Tensor], Tensor] = lambda logits: logits,
    others: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """log p of each step's token and of any `others`, (W, 1 + k), and the mean over all, (W,)."""
    picks = captions.targets[:, None]
    picks = picks if others is None else torch.cat([picks, others], 1)
    # Rounded here, the spare rows are cut from the results, and not from the (W, V) logits.
    logits = decoder.logits(round_rows(run.mixed), run.memory.rows(round_rows(captions.rows)))
    picked, mean = picked_and_mean(policy(logits), round_rows(picks))
    return picked[: len(picks)], mean[: len(picks)]


def repeats(captions: Packed, free: Tensor) -> Tensor:
    """The tokens before each step, (W, T), but for its own and the `free`, which become START."""
    table = captions.inputs.new_full((len(captions.lengths), len(captions.sizes)), START)
    table[captions.rows, captions.times] = captions.inputs
    said, times = table[captions.rows], torch.arange(table.shape[1], device=table.device)
    counts = (times <= captions.times[:, None]) & (said != captions.targets[:, None])
    return torch.where(counts & ~torch.isin(said, free), said, START)


def unlikelihood(log_probs: Tensor) -> Tensor:
    """−Σ log(1 − p) over the tokens that should not come (Welleck et al. 2020): (W, k) to (W,)."""
    return -(1 - log_probs.exp()).clamp(min=0.01).log().sum(1)


def risk(log_likelihood: Tensor, unusable: Tensor, slots: Tensor, shape: tuple[int, int]) -> Tensor:
    """Minimum risk training (Shen et al. 2016): each unusable caption's share of its photo's, (N,).

    Q(y) = p(y)^SHARPNESS / Σ_y' p(y')^SHARPNESS, over the judged captions y' of the same photo.
    `slots` are the captions' places in a table of that `shape`, which has a row for each photo.
    """
    table = log_likelihood.new_full(shape, NEVER).flatten()
    rivals = table.index_copy(0, slots, SHARPNESS * log_likelihood).view(shape)
    return unusable * rivals.softmax(1).flatten().index_select(0, slots)


def doubly_stochastic_penalty(
    alpha: Tensor, captions: Packed, mask: Tensor | None = None
) -> Tensor:
    """Xu Eq. 14, Σ_i (1 − Σ_t α_ti)², for each caption: (W, L) to (N,). `mask` is (N, L)."""
    gaps = 1 - captions.sum_steps(alpha)
    return (gaps if mask is None else gaps * mask).square().sum(1)


def bag_of_words(decoder: Decoder, memory: Memory, captions: Packed) -> Tensor:
    """−Σ_t log p(y_t | summary) for each caption: its tokens, from the input alone."""
    log_probs = decoder.guess(memory.summary, memory.likeness).float()  # (P, V)
    in_vocabulary = captions.targets < log_probs.shape[1]  # and not a copied name
    places = memory.owners[captions.rows] * log_probs.shape[1] + captions.targets * in_vocabulary
    return -captions.sum_steps(in_vocabulary * log_probs.flatten().index_select(0, places))


def box_loss(alpha: Tensor, covers: Tensor, captions: Packed) -> Tensor:
    """−Σ_t log Σ_i α_ti m_ti for each caption, over the tokens that have boxes m_t."""
    return -captions.sum_steps(covers.any(1) * ((alpha * covers).sum(1) + TINY).log())


def overlap_loss(boxes: Tensor, true: Tensor) -> Tensor:
    """1 − generalised IoU (Rezatofighi et al. 2019). torchvision's has masks, which stall a GPU."""

    def area(start: Tensor, end: Tensor) -> Tensor:
        width, height = (end - start).clamp(min=0).unbind(-1)
        return width * height

    (start, end), (true_start, true_end) = boxes.chunk(2, -1), true.chunk(2, -1)
    shared = area(start.maximum(true_start), end.minimum(true_end))
    hull = area(start.minimum(true_start), end.maximum(true_end))
    union = area(start, end) + area(true_start, true_end) - shared
    return 1 - shared / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def grounder_loss(found: Found, quiz: Quiz) -> Tensor:
    """For each photo, the mean over its questions of how far off the cells and the box are."""
    there = quiz.covers.any(2)
    cells = F.binary_cross_entropy_with_logits(found.logits, quiz.covers, reduction="none").mean(2)
    # A small thing has few cells, so its map as a whole must also fall inside.
    inside = (found.log_likelihood.softmax(2) * quiz.covers).sum(2)
    box = overlap_loss(found.boxes, quiz.boxes) + (found.boxes - quiz.boxes).abs().sum(2)
    absent = F.softplus(found.logits.amax(2))
    by_question = 4 * cells + torch.where(there, box - (inside + 0.01).log(), 0.3 * absent)
    return (by_question * quiz.asked).sum(1) / quiz.asked.sum(1).clamp(min=1)


class Objective(nn.Module):
    free: Tensor

    def __init__(
        self, config: LossConfig, hard: bool = False, world: World = ALONE, free: Sequence[int] = ()
    ) -> None:
        """The `free` tokens, such as "a", may be repeated."""
        super().__init__()
        self.register_buffer("free", torch.tensor([START, *free]), persistent=False)
        self.config, self.world = config, world
        self.hard = HardTraining(config) if hard else None
        self.copies = config.samples if hard else 1  # of each caption in a batch

    def forward(self, decoder: Decoder, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and its parts for the log.

        `batch` is this rank's share. The mean of all ranks' losses is the whole batch's loss, and
        the parts are the whole batch's.
        """
        config, captions = self.config, batch.captions
        locate: Locate = expectation
        if self.hard:
            sampling, locate = self.hard.choose(captions)
        run = decoder(batch.inputs, captions, locate, batch.prompt)
        memory, _, (alpha, locations, _, _), _ = run

        again = repeats(captions, self.free) if config.repeats else None
        picked, any_token = log_likelihoods(decoder, run, captions, others=again)
        log_likelihood = captions.sum_steps(picked[:, 0])
        loss = -torch.lerp(log_likelihood, captions.sum_steps(any_token), config.label_smoothing)
        if config.repeats:
            loss = loss + config.repeats * captions.sum_steps(unlikelihood(picked[:, 1:]))
        if config.bag_of_words:
            loss = loss + config.bag_of_words * bag_of_words(decoder, memory, captions)
        mask = None if memory.mask is None else memory.by_row(memory.mask)
        penalty = doubly_stochastic_penalty(alpha, captions, mask)
        if decoder.design.penalised:
            loss = loss + config.penalty * penalty
        if config.boxes and batch.covers is not None:
            loss = loss + config.boxes * box_loss(alpha, batch.covers, captions)
        if decoder.tagger and batch.labels and isinstance(batch.inputs, Features):
            pairs = zip(decoder.tagger(batch.inputs), batch.labels, strict=True)
            loss = loss - memory.by_row(torch.stack([(a * b).sum(1) for a, b in pairs]).sum(0))
        if (
            config.grounder
            and decoder.grounder
            and batch.quiz
            and isinstance(batch.inputs, Features)
        ):
            found = decoder.grounder(batch.inputs, batch.quiz.words)
            loss = loss + config.grounder * memory.by_row(grounder_loss(found, batch.quiz))
        if self.hard:
            loss = loss + self.hard.loss(sampling, alpha, locations, captions, log_likelihood)
        loss = loss * batch.weights
        if config.risk and batch.unusable is not None:
            shape = len(memory.summary), captions.width
            loss = loss + config.risk * risk(log_likelihood, batch.unusable, captions.slots, shape)

        spread = entropy(alpha.detach(), captions)
        figures = [torch.ones_like(loss), captions.lengths, log_likelihood, penalty, spread]
        totals = self.world.total((batch.counts * torch.stack(figures).detach()).sum(1))
        rows, steps, likelihood, penalty, spread = totals
        if self.hard:
            self.hard.observe(likelihood / steps)
        parts = {"nll": -likelihood / steps, "penalty": penalty / rows, "entropy": spread / steps}
        return self.world.size * (loss * batch.counts).sum() / rows, parts
