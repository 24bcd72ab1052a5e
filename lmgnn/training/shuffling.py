"""An epoch's batches of very many examples, each computed when it is needed."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lmgnn.config import Config
from lmgnn.io.sharded import Array

MAX_SHUFFLED_AT_ONCE = 2**20  # examples
BATCHES_SORTED_TOGETHER = 32
ROUNDS = 6


def is_too_many_to_shuffle(count: int, config: Config) -> bool:
    return count > MAX_SHUFFLED_AT_ONCE and config.format > 1


class LazyBatches(Sequence[Array]):
    """Shuffled `rows` in nearly equal batches of at most `size`, at a cost that does not grow with the rows.

    With `lengths`, a function of rows, they are sorted by that within groups of batches.
    """

    def __init__(
        self,
        rows: Array,
        size: int,
        random: np.random.Generator,
        lengths: Callable[[Array], Array] | None = None,
    ) -> None:
        self.rows, self.lengths, self.length = rows, lengths, -(-len(rows) // size)
        self.keys = random.integers(2**63, size=ROUNDS, dtype=np.uint64)
        self._group = lru_cache(1)(self._draw_group)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        group, place = divmod(range(self.length)[number], BATCHES_SORTED_TOGETHER)
        return self._group(group)[place]

    def _draw_group(self, group: int) -> list[Array]:
        first, count = group * BATCHES_SORTED_TOGETHER, len(self.rows)
        last = min(first + BATCHES_SORTED_TOGETHER, self.length)
        places = np.arange(first * count // self.length, last * count // self.length)
        rows = self.rows[permuted(places, count, self.keys)]
        if self.lengths is not None:
            rows = rows[np.argsort(self.lengths(rows), kind="stable")]
        batches = np.array_split(rows, last - first)
        return [batches[i] for i in np.random.default_rng([*self.keys, group]).permutation(len(batches))]


def permuted(places: Array, count: int, keys: Array) -> Array:
    """Return these `places` of a pseudo-random permutation of `range(count)`.

    It is a Feistel network with a round for each key, applied again until the value is in range.
    """
    bits = ((count - 1).bit_length() + 1) // 2
    values, outside, mask = places.astype(np.uint64), np.arange(len(places)), 2**bits - 1
    while len(outside):
        left, right = values[outside] >> bits, values[outside] & mask
        for key in keys:
            mixed = (right ^ key) * 0x9E3779B97F4A7C15
            left, right = right, left ^ (((mixed ^ (mixed >> 32)) * 0xBF58476D1CE4E5B9) >> 32) & mask
        values[outside] = left << bits | right
        outside = outside[values[outside] >= count]
    return values.astype(np.int64)
