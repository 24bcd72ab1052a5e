"""Texts as token ids: made once, stored without padding, and padded only within a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.store import Array

TEXTS_AT_ONCE = 2048


@dataclass(frozen=True)
class Tokens:
    """Node i has `ids[offsets[i]:offsets[i + 1]]`, without the special tokens that frame every text."""

    ids: Array
    offsets: Array  # [nodes + 1]
    truncated: int  # how many texts were cut

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        ids = np.concatenate([part.ids for part in parts])
        return cls(ids, np.cumsum(lengths), sum(part.truncated for part in parts))

    def lengths(self, nodes: Array) -> Array:
        return self.offsets[nodes + 1] - self.offsets[nodes]


class Tokenizer:
    def __init__(self, pretrained: Any, max_length: int) -> None:
        self.pretrained = pretrained
        self.prefix, self.suffix = _frame(pretrained)
        self.room = max_length - len(self.prefix) - len(self.suffix)

    def __call__(self, texts: pa.Array) -> Tokens:
        starts = range(0, len(texts), TEXTS_AT_ONCE)
        return Tokens.join([self._tokenize(texts[start : start + TEXTS_AT_ONCE]) for start in starts])

    def pad(self, tokens: Tokens, nodes: Array) -> tuple[Array, Array]:
        """Framed input ids and their attention mask, both [nodes, longest]."""
        lengths = tokens.lengths(nodes)[:, None]
        place = np.arange(-len(self.prefix), lengths.max() + len(self.suffix))
        content, mask = (place >= 0) & (place < lengths), place < lengths + len(self.suffix)
        ids = np.full(mask.shape, self.pretrained.pad_token_id or 0, np.int64)
        ids[:, : len(self.prefix)] = self.prefix
        ids[content] = tokens.ids[(tokens.offsets[nodes, None] + place)[content]]
        ids[mask & (place >= lengths)] = np.tile(self.suffix, len(nodes))
        return ids, mask

    def _tokenize(self, texts: pa.Array) -> Tokens:
        encoded = self.pretrained(
            texts.to_pylist(),
            add_special_tokens=False,
            truncation=True,
            max_length=self.room + 1,  # one more than fits, to see which texts are cut
            return_attention_mask=False,
            return_token_type_ids=False,
        )
        kind = pa.uint16() if len(self.pretrained) <= 2**16 else pa.int32()
        whole = pa.array(encoded["input_ids"], pa.large_list(kind))
        truncated = int((np.diff(whole.offsets) > self.room).sum())
        kept = pc.list_slice(whole, 0, self.room)
        return Tokens(np.asarray(kept.values), np.asarray(kept.offsets), truncated)


def _frame(pretrained: Any) -> tuple[list[int], list[int]]:
    """The special tokens before and after a text, such as [CLS] and [SEP]."""
    bare = pretrained("A", add_special_tokens=False)["input_ids"]
    framed = pretrained("A")["input_ids"]
    if framed == bare:  # a decoder has none, but an empty text needs one token to average
        return [], [pretrained.eos_token_id or 0]
    start = framed.index(bare[0])
    return framed[:start], framed[start + len(bare) :]
