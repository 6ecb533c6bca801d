"""The two transformers of SigLIP (Zhai et al. 2023) and SigLIP 2 (Tschannen et al. 2025).

They are written out here so that the default model needs no heavy library. The layers have the
names that the published weights give them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from captioner.encoders.table import SIGLIP_PATCH

EPSILON = 1e-6


class Layout(NamedTuple):
    """The defaults are those of the base models."""

    width: int = 768
    layers: int = 12
    heads: int = 12
    patch: int = SIGLIP_PATCH
    side: int = 14  # patches
    positions: int = 64  # of a text


class Attention(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.heads = layout.heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(layout.width, layout.width) for _ in range(4)
        )

    def forward(self, tokens: Tensor, shared: Tensor | None = None) -> Tensor:
        """The tokens, (N, T, C), read each other, and any that all N have `shared`, (1, S, C)."""
        keys, values = self.k_proj(tokens), self.v_proj(tokens)
        if shared is not None:
            keys = torch.cat([keys, self.k_proj(shared).expand(len(tokens), -1, -1)], 1)
            values = torch.cat([values, self.v_proj(shared).expand(len(tokens), -1, -1)], 1)
        queries, keys, values = map(self._by_head, (self.q_proj(tokens), keys, values))
        mixed = F.scaled_dot_product_attention(queries, keys, values)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def _by_head(self, x: Tensor) -> Tensor:
        """From (N, T, C) to (N, heads, T, C / heads)."""
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layer_norm1, self.self_attn = nn.LayerNorm(layout.width, EPSILON), Attention(layout)
        self.layer_norm2, self.mlp = nn.LayerNorm(layout.width, EPSILON), MLP(layout.width)

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        """The tokens `x` also read any `others`, which are not themselves brought forward."""
        x = x + self.self_attn(*map(self.layer_norm1, (x, *others)))
        return x + self.mlp(self.layer_norm2(x))


class Blocks(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(layout) for _ in range(layout.layers))

    def forward(self, x: Tensor) -> Iterator[Tensor]:
        """The tokens after each block, (N, T, C)."""
        for layer in self.layers:
            yield (x := layer(x))


class Patches(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.side = layout.side
        self.patch_embedding = nn.Conv2d(3, layout.width, layout.patch, layout.patch)
        self.position_embedding = nn.Embedding(layout.side**2, layout.width)

    def places(self, side: int) -> Tensor:
        """The positions' embeddings, stretched to a grid of that side: (side², C)."""
        learnt = self.position_embedding.weight
        if side == self.side:
            return learnt
        grid = learnt.T.unflatten(1, (self.side, self.side))[None]
        return F.interpolate(grid, side, mode="bicubic")[0].flatten(1).T

    def forward(self, images: Tensor) -> Tensor:
        maps = self.patch_embedding(images)
        return maps.flatten(2).transpose(1, 2) + self.places(maps.shape[2])


class Pool(nn.Module):
    """One learned query reads all the patches."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.randn(1, 1, layout.width))
        self.attention = nn.MultiheadAttention(layout.width, layout.heads)
        self.layernorm, self.mlp = nn.LayerNorm(layout.width, EPSILON), MLP(layout.width)

    def forward(self, patches: Tensor) -> Tensor:
        # Given a strided input, a frozen layer would copy its weights once for each patch.
        patches = patches.transpose(0, 1).contiguous()  # (L, P, C)
        x = self.attention(self.probe.repeat(1, patches.shape[1], 1), patches, patches)[0][0]
        return x + self.mlp(self.layernorm(x))


class VisionTower(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.embeddings, self.encoder = Patches(layout), Blocks(layout)
        self.post_layernorm, self.head = nn.LayerNorm(layout.width, EPSILON), Pool(layout)

    def forward(
        self, images: Tensor, stage: int, kept: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The patches after that many blocks, (P, L, C), and the photo's embedding, (P, C).

        Both are of the patches that are `kept`, (L,), though those have seen the whole photo.
        """
        for done, x in enumerate(self.encoder(self.embeddings(images)), 1):
            if done == stage:
                patches = self.post_layernorm(x)
        if kept is not None:
            patches, x = patches[:, kept], x[:, kept]
        return patches, self.head(self.post_layernorm(x))


class Tokens(nn.Module):
    def __init__(self, layout: Layout, vocabulary_size: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocabulary_size, layout.width)
        self.position_embedding = nn.Embedding(layout.positions, layout.width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.token_embedding(tokens) + self.position_embedding.weight


class TextTower(nn.Module):
    def __init__(self, layout: Layout, vocabulary_size: int) -> None:
        super().__init__()
        self.embeddings, self.encoder = Tokens(layout, vocabulary_size), Blocks(layout)
        self.final_layer_norm = nn.LayerNorm(layout.width, EPSILON)
        self.head = nn.Linear(layout.width, layout.width)

    def forward(self, tokens: Tensor) -> Tensor:
        """From texts that are padded to the full length, (N, T), to their embeddings, (N, C)."""
        *_, x = self.encoder(self.embeddings(tokens))
        return self.read_out(x)

    def read_out(self, x: Tensor) -> Tensor:
        return self.head(self.final_layer_norm(x[:, -1]))
