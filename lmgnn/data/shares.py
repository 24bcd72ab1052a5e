"""Ways to share out rows among the splits. `valid` and `test` are the shares that they aim at."""

from typing import NamedTuple

import numpy as np

from lmgnn.errors import UserError
from lmgnn.store import Array

TRAIN, VALID, TEST, NO_SPLIT, FAMILIAR = range(5)  # the last is held out within the training distribution


class Split(NamedTuple):
    """Ascending numbers of rows."""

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
        """For each row: TRAIN, VALID, TEST or NO_SPLIT."""
        parts = np.full(count, NO_SPLIT, np.int8)
        for number, rows in enumerate(self):
            parts[rows] = number
        return parts


def at_random(rows: Array, groups: Array, valid: float, test: float, seed: int) -> Split:
    """Whole groups, in a random order, fill the test split and then the validation split."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    ends = np.concatenate([[0], sizes[order].cumsum()])

    def cut(share: float, start: int, spare: int) -> int:
        """After the group that comes nearest to the share: at least one, if `spare` ones are then left."""
        nearest = int(np.abs(ends - ends[start] - round(share * len(rows))).argmin())
        return max(min(max(nearest, start + (share > 0)), len(sizes) - spare), start)

    tested = cut(test, 0, 2)
    places, validated = np.argsort(order)[numbers], cut(valid, tested, 1)
    return Split.of(rows, TEST - np.digitize(places, [tested, validated]))


def by_time(rows: Array, times: Array, valid: float, test: float) -> Split:
    """The earliest train. Rows of one time stay together, so the shares are the nearest that allow that."""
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
    """As OGB does: the largest groups first, each into the first split that has room for it."""
    _, firsts, groups, sizes = np.unique(scaffolds, True, True, True)
    parts, filled = np.empty(len(sizes), int), [0, 0, 0]
    for group in np.lexsort((firsts, sizes))[::-1]:
        fits = [filled[0] <= (1 - valid - test) * len(rows) - sizes[group]]
        fits += [sum(filled[:2]) <= (1 - test) * len(rows) - sizes[group] or not test, True]
        parts[group] = fits.index(True)
        filled[parts[group]] += sizes[group]
    return Split.of(rows, parts[groups])
