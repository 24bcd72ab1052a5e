"""Random, time and scaffold splits. The arguments `valid` and `test` are the target fractions of the rows."""

import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lmgnn.errors import UserError
from lmgnn.io.sharded import Array

TRAIN, VALID, TEST, NO_SPLIT, IID_TEST = range(5)  # IID_TEST is the in-distribution test set


class Split(NamedTuple):
    """The row indices of each split, in ascending order."""

    train: Array
    valid: Array
    test: Array

    @classmethod
    def of(cls, rows: Array, parts: Array) -> "Split":
        return cls(rows[parts == TRAIN], rows[parts == VALID], rows[parts == TEST])

    @property
    def held_out(self) -> Array:
        return np.concatenate([self.valid, self.test])

    def parts(self, count: int) -> Array:
        """Return TRAIN, VALID, TEST or NO_SPLIT for each row, as int8 [count]."""
        parts = np.full(count, NO_SPLIT, np.int8)
        for number, rows in enumerate(self):
            parts[rows] = number
        return parts


def hash_ids(ids: pa.Array) -> Array:
    """Return 32 bits for each id, as uint64. They depend on its text alone, so 7 and "7" get the same."""
    texts = ids.cast(pa.large_string()).cast(pa.large_binary()).to_pylist()
    return np.fromiter(map(zlib.crc32, texts), np.uint64, len(texts))


def hash_pairs(src: Array, dst: Array) -> Array:
    """Combine the hashes of two ids into one key that does not depend on their order."""
    return np.asarray(np.minimum(src, dst) << np.uint64(32) | np.maximum(src, dst))


def at_random(rows: Array, keys: Array, valid: float, test: float, seed: list[int]) -> Split:
    """Split `rows` by a number in [0, 1] that depends only on each row's key and on the seed.

    The one exception is a tiny table: a split that would be empty takes the nearest key.
    """
    draws, places = np.unique(_uniform(keys, seed), return_inverse=True)

    def cut(bound: float, start: int, is_wanted: bool, spare: int) -> int:
        least = start + 1 if is_wanted else start
        return max(min(max(int(np.searchsorted(draws, bound)), least), len(draws) - spare), start)

    tested = cut(test, 0, test > 0, spare=2)
    validated = cut(test + valid, tested, valid > 0, spare=1)
    return Split.of(rows, TEST - np.digitize(places, [tested, validated]))


def _uniform(keys: Array, seed: list[int]) -> Array:
    """Mix each key with the seed by SplitMix64's finaliser."""
    bits = keys + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((bits ^ (bits >> np.uint64(31))) / 2.0**64)


def by_time(rows: Array, times: Array, valid: float, test: float) -> Split:
    """Split `rows` by time; the earliest train. Equal times stay together, so the shares are approximate."""
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) < 2 + (test > 0):
        raise UserError(
            f"A split by time needs {2 + (test > 0)} different times, and there are {len(sizes)}."
        )
    shares = sizes.cumsum() / len(rows)
    last_valid = int(np.abs(shares - (1 - test)).argmin().clip(1, len(sizes) - 1 - (test > 0)))
    last_train = min(int(np.abs(shares - (1 - test - valid)).argmin()), last_valid - 1)
    return Split.of(rows, np.digitize(places, [last_train, last_valid], right=True))


def by_scaffold(rows: Array, scaffolds: list[str], valid: float, test: float) -> Split:
    """Split by scaffold as OGB does: largest groups first, each into the first split that has room for it."""
    _, firsts, groups, sizes = np.unique(scaffolds, True, True, True)
    parts, filled = np.empty(len(sizes), int), [0, 0, 0]
    for group in np.lexsort((firsts, sizes))[::-1]:
        fits = [filled[0] <= (1 - valid - test) * len(rows) - sizes[group]]
        fits += [sum(filled[:2]) <= (1 - test) * len(rows) - sizes[group] or not test, True]
        parts[group] = fits.index(True)
        filled[parts[group]] += sizes[group]
    return Split.of(rows, parts[groups])
