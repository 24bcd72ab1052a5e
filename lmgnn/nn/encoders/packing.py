"""Sequence packing: a transformer runs on concatenated texts, and only attention knows their ends."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array, ranges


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

    @property
    def positions(self) -> Array:
        """Return each token's position in its window, [tokens]."""
        return ranges(np.zeros_like(self.lengths), self.lengths)


@dataclass(frozen=True)
class Packing:
    """A mapping between packed [tokens, ...] and padded [windows, longest, ...] tensors.

    If all windows have the same length, both directions are views.
    """

    shape: tuple[int, int]
    places: Tensor | None = None  # [tokens], in the flattened padded form
    bias: Tensor | None = None  # [windows, 1, 1, longest]: 0 for a token, -inf for padding
    spare: int = 0  # rows after the tokens in the packed form, which nothing reads
    offsets: Tensor | None = None  # [windows + 1]: if set, attention reads the packed form, and nothing pads
    host_offsets: Array | None = None  # the same, for the kernel of a CPU
    is_plain: bool = False  # if set, attention uses no fused kernel

    @classmethod
    def of(cls, windows: Windows, device: torch.device, multiple: int = 1) -> "Packing":
        if (mask := windows.mask).all():
            return cls(mask.shape)
        bias = np.where(mask, 0, -np.inf).astype(np.float32)[:, None, None]
        places = np.flatnonzero(mask)
        return cls(mask.shape, to_device(places, device), to_device(bias, device), -len(places) % multiple)

    @classmethod
    def without_padding(cls, windows: Windows, device: torch.device, multiple: int = 1) -> "Packing":
        offsets = np.r_[0, windows.lengths.cumsum()]
        shape = len(windows.lengths), int(windows.lengths.max())
        if device.type == "cpu":
            return cls(shape, spare=int(-offsets[-1] % multiple), host_offsets=offsets)
        return cls(shape, offsets=to_device(offsets.astype(np.int32), device))

    def pad(self, x: Tensor) -> Tensor:
        if self.places is not None:
            padded = x.new_zeros(self.shape[0] * self.shape[1], *x.shape[1:])
            x = padded.index_copy_(0, self.places, x[: len(self.places)])
        return x.unflatten(0, self.shape)

    def pack(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x if self.places is None else x.index_select(0, self.with_spare(self.places))

    def with_spare(self, values: Tensor) -> Tensor:
        """Extend `values` [tokens, ...] to [tokens + spare, ...] by repeating the last one."""
        return (
            torch.cat([values, values[-1:].expand(self.spare, *values.shape[1:])]) if self.spare else values
        )
