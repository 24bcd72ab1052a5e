"""Sequence packing: a transformer runs on concatenated texts, and only attention sees padding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from lmgnn.io.sharded import Array
from lmgnn.nn.dropout import dropout

# In these models tokens interact only in attention, and each token's position is an input.
PACKABLE = {"bert", "distilbert", "esm", "roberta", "xlm-roberta"}


@dataclass(frozen=True)
class Windows:
    """A batch of texts as the transformer reads them: cut into windows, each with its special tokens."""

    ids: Array  # [tokens], window after window
    lengths: Array  # [windows]
    rows: Array  # [windows]: the position in the batch of each window's text

    @property
    def mask(self) -> Array:
        """Return a mask [windows, longest] that is true for tokens and false for padding."""
        return np.arange(self.lengths.max()) < self.lengths[:, None]


@dataclass(frozen=True)
class Packing:
    """A mapping between packed [tokens, ...] and padded [windows, longest, ...] tensors.

    If all windows have the same length, both directions are views.
    """

    shape: tuple[int, int]
    places: Tensor | None = None  # [tokens], in the flattened padded form
    bias: Tensor | None = None  # [windows, 1, 1, longest]: 0 for a token, -inf for padding
    spare: int = 0  # rows after the tokens in the packed form, which nothing reads

    @classmethod
    def of(cls, mask: Tensor, places: Tensor, multiple: int = 1) -> "Packing":
        shape = mask.shape[0], mask.shape[1]
        if len(places) == mask.numel():
            return cls(shape)
        return cls(shape, places, torch.where(mask, 0, -torch.inf)[:, None, None], -len(places) % multiple)

    def pad(self, x: Tensor) -> Tensor:
        if self.places is not None:
            padded = x.new_zeros(self.shape[0] * self.shape[1], *x.shape[1:])
            x = padded.index_copy_(0, self.places, x[: len(self.places)])
        return x.unflatten(0, self.shape)

    def pack(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x if self.places is None else x.index_select(0, self.with_spare(self.places))

    def with_spare(self, values: Tensor) -> Tensor:
        """Extend `values` [tokens] to [tokens + spare] by repeating the last value."""
        return torch.cat([values, values[-1:].expand(self.spare)])


def allow_packing(transformer: Any) -> bool:
    """Switch to `_attention` if the architecture permits it, and return whether the switch was made."""
    from transformers import AttentionInterface

    if transformer.config.model_type not in PACKABLE or getattr(transformer.config, "is_decoder", False):
        return False
    AttentionInterface.register("lmgnn_packed", _attention)
    transformer.set_attn_implementation("lmgnn_packed")
    return transformer.config._attn_implementation == "lmgnn_packed"


def _attention(
    module: Any, *heads: Tensor, packing: Packing, scaling: float, **settings: Any
) -> tuple[Tensor, None]:
    """Run attention within each window.

    Queries, keys and values are [1, heads, tokens, width], and the result is [1, tokens, heads, width].
    """
    query, key, value = (packing.pad(x.squeeze(0).transpose(0, 1)).transpose(1, 2) for x in heads[:3])
    rate, bias = settings["dropout"], packing.bias
    if rate and not query.is_cuda:  # the CPU's fused attention has no dropout, and its fallback is slow
        scores = (query * scaling) @ key.mT
        mixed = dropout((scores if bias is None else scores.add_(bias)).softmax(dim=-1), rate) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, bias, rate, scale=scaling)
    return packing.pack(mixed.transpose(1, 2))[None], None
