"""Faster forms of plain operations. `benchmarks/speedups.py` times each against the plain one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAST_STEP = 8  # rows; 0 turns rounding off


def round_rows(values: Tensor) -> Tensor:
    """Add rows of zeros, up to one of 16 sizes between each power of two and the next.

    In bfloat16 a CPU compiles a kernel for each shape of matrix product, which costs milliseconds
    and is kept in memory. Packed batches would otherwise have every number of rows.
    """
    if not (LEAST_STEP and values.is_cpu and torch.is_autocast_enabled("cpu")):
        return values
    extra = -len(values) % max(LEAST_STEP, 1 << len(values).bit_length() >> 5)
    return torch.cat([values, values.new_zeros(extra, *values.shape[1:])]) if extra else values


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on rounded rows."""
    rounded = round_rows(values)
    result = F.linear(rounded, weight, bias)
    return result if rounded is values else result[: len(values)]


class Linear(nn.Linear):
    in_loop: Callable[[Tensor], Tensor] | None = None  # set by `gradients_at_once`

    def forward(self, values: Tensor) -> Tensor:
        return self.in_loop(values) if self.in_loop else linear(values, self.weight, self.bias)


@contextmanager
def gradients_at_once(module: nn.Module) -> Iterator[None]:
    """Round a time loop: each weight's gradient is then one product, over the rows of all steps.

    Autograd would fill a whole matrix for each step's few rows, and add them up. This is for a CPU
    in float32, and for layers with no bias.
    """
    plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    parts = module.modules() if plain and torch.is_grad_enabled() else ()
    linears = (part for part in parts if isinstance(part, Linear))
    layers = [layer for layer in linears if layer.weight.is_cpu and not torch.is_tensor(layer.bias)]
    for layer in layers:
        layer.in_loop = _looped(layer.weight)
    try:
        yield
    finally:
        for layer in layers:
            layer.in_loop = None


Uses = list[tuple[Tensor, Tensor]]  # of a weight: each step's input, and its output's gradient


def _looped(weight: Tensor) -> Callable[[Tensor], Tensor]:
    uses: Uses = []
    shared = _SharedWeight.apply(weight, uses)  # type: ignore[no-untyped-call, unused-ignore]
    return lambda values: _Use.apply(values, shared, uses)  # type: ignore[no-untyped-call, unused-ignore]


class _SharedWeight(torch.autograd.Function):
    """Autograd comes to it only after every `_Use` of it."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None]:
        values, grads = map(torch.cat, zip(*ctx.uses, strict=True))
        ctx.uses.clear()
        return grads.t() @ values, None


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, uses: Uses) -> Tensor:
        ctx.uses = uses
        ctx.save_for_backward(values, weight)
        return F.linear(values, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        values, weight = ctx.saved_tensors
        ctx.uses.append((values.detach(), grads[0]))
        return grads[0] @ weight, None, None


def autocast(values: Tensor) -> Tensor:
    """In the precision of matrix products: cast once here, and not again at each step."""
    device = values.device.type
    mixed = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if mixed else torch.float32
    # An idle cast would be traced, and after a transpose it crashes ONNX Runtime 1.24 and older.
    return values if values.dtype == dtype else values.to(dtype)


class Dropout(nn.Dropout):
    """On a CPU, torch spends a random number on each element. This cuts each 64-bit one into four.

    The rate is then exact to 1 in 65,536.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        count = values.numel()
        draws = torch.empty(count // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[:count] >= round((self.p - 0.5) * 2**16)
        return values * kept.view(values.shape).to(values.dtype).div_(1 - self.p)


class SharedDropout(Dropout):
    """One mask serves all of axis 1: a channel in every cell, or a token's whole embedding."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p):
            return values
        return values * super().forward(torch.ones_like(values[:, :1]))


def picked_and_mean(logits: Tensor, picks: Tensor) -> tuple[Tensor, Tensor]:
    """Of log softmax(logits), (W, V): the entries `picks`, (W, k), and the mean of all, (W,).

    The gradient is made in place, where autograd would fill four more (W, V) tensors.
    """
    return _PickedAndMean.apply(logits, picks)  # type: ignore[no-untyped-call, unused-ignore]


class _PickedAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, picks: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(1)
        ctx.save_for_backward(log_probs, picks)
        return log_probs.gather(1, picks).float(), log_probs.sum(1).float() / logits.shape[1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        """∂ log p_y / ∂ logit_k = [k = y] − p_k, and the mean's is 1 / V − p_k."""
        log_probs, picks = ctx.saved_tensors
        of_picks, of_mean = (grad.to(log_probs.dtype) for grad in (grads[0], grads[1][:, None]))
        total = of_picks.sum(1, keepdim=True) + of_mean
        result = log_probs.exp_().mul_(-total).add_(of_mean / log_probs.shape[1])
        return result.scatter_add_(1, picks, of_picks), None
