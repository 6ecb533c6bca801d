"""Token merging (Bolya et al. 2023): patches that have come to say the same go on as one token.

N is the number of tokens, L that of the patches, and C the width.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

WHOLE_BLOCKS = 2  # the first ones tell patches apart by their colours, and not yet by their meaning
SHARE = 0.12  # of the tokens, which each later block merges away. Fewer, larger steps do more harm.
WARD = 0.3  # at 1, the cost of a merge is Ward's; at 0, one token may swallow a whole thing


def merged(photo: Tensor, members: Tensor, details: Tensor) -> list[Tensor]:
    """One photo's tokens, (1, N, C), made fewer; the next two brought up to date; and a bias.

    `members`, (N, L), has a 1 for each patch that a token stands for. `details`, (L, C), is what
    each patch has lost by merging, and adding it back keeps the maps sharp. With the bias,
    (1, 1, N, N), a token draws as much attention as its patches would have.
    """
    tokens, sizes = photo[0], members.sum(1, keepdim=True)
    length = int(tokens.shape[0])
    costs, partners = _costs(tokens, sizes).min(1)
    order, count = costs.argsort(), round(SHARE * length)
    joining, staying = order[:count], order[count:]  # of the even tokens
    joins = F.one_hot(partners[joining], length // 2).T.float()  # (odd tokens, count)

    def summed(rows: Tensor) -> Tensor:
        return torch.cat([rows[2 * staying], rows[1::2] + joins @ rows[2 * joining]])

    grown, joined = summed(sizes), summed(members)
    fewer = summed(tokens * sizes) / grown
    lost = tokens[members.argmax(0)] - fewer[joined.argmax(0)]
    return [fewer[None], joined, details + lost, grown.log().T.expand(1, 1, length - count, -1)]


def _costs(tokens: Tensor, sizes: Tensor) -> Tensor:
    """Of merging each even token with each odd one.

    The paper compares their keys by angle. Their distance spares the few very large tokens, in
    which the tower gathers what it knows of the whole photo.
    """
    even, odd = tokens[::2], tokens[1::2]
    squares = even.square().sum(1, keepdim=True) - 2 * (even @ odd.T) + odd.square().sum(1)
    return squares / (1 / sizes[::2] + 1 / sizes[1::2].T) ** WARD
