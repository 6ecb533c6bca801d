"""The two numbers that training needs from each step's softmax, with a gradient made in place.

Autograd would fill four (W, V) tensors to get them, which is a fifth of a step's time on a CPU.
"""

from typing import Any

import torch
from torch import Tensor


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(1)
        ctx.save_for_backward(log_probs, targets)
        mean = log_probs.sum(1).float() / logits.shape[1]
        return log_probs[torch.arange(len(targets), device=targets.device), targets].float(), mean

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        """∂ log p_y / ∂ logit_k = [k = y] − p_k, and the mean's is 1 / V − p_k."""
        log_probs, targets = ctx.saved_tensors
        of_target, of_mean = (grad[:, None].to(log_probs.dtype) for grad in grads)
        result = log_probs.exp_().mul_(-of_target - of_mean).add_(of_mean / log_probs.shape[1])
        result[torch.arange(len(targets), device=targets.device), targets] += of_target[:, 0]
        return result, None


def target_and_mean(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """log p(y_t), and the mean of log p over all words: (W, V) and (W,) to (W,) each."""
    return _LogProbs.apply(logits, targets)
