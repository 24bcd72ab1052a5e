"""Standardisation of one numeric column, robust to outliers."""

from typing import NamedTuple, Self

import numpy as np

from lmgnn.io.sharded import Array

SAMPLE, FEW_VALUES = 20_000, 10  # rows sampled to place the fences; with fewer distinct values, use all
FENCE = 3  # times the distance from the median within which nine in ten distinct values lie
GAP, BEYOND_GAP = 20, 0.1  # or else outliers are so many times as far out as the rest, and this rare
LOG_UNITS = 24  # between the fences
DOMINANCE = 3  # outliers are compressed if they make the standard deviation so many times as large


class Scaling(NamedTuple):
    """The map (x - centre) / scale, after compressing values beyond the fences. The defaults do nothing."""

    centre: float = 0.0
    scale: float = 1.0
    low_fence: float = -np.inf
    high_fence: float = np.inf
    smallest: float = -np.inf  # the range of the training values, without outliers
    largest: float = np.inf

    @classmethod
    def fit(cls, values: Array, robust: bool) -> Self:
        """Fit the scaling of a column. With `robust`, keep outliers from flattening the other values.

        A column of only 0 and 1 is left as it is.
        """
        if ((values == 0) | (values == 1)).all():
            return cls(smallest=0, largest=1)
        plain = cls(values.mean(), values.std() or 1, smallest=values.min(), largest=values.max())
        sample = values[:: -(-len(values) // SAMPLE)]
        if robust and len(np.unique(sample)) < FEW_VALUES:  # the sample may have missed a rare flag
            sample = values
        low, high = (_fences_at_a_gap(sample) or _fences(sample)) if robust else (-np.inf, np.inf)
        if low <= plain.smallest and plain.largest <= high:
            return plain
        compressed = cls(low_fence=low, high_fence=high).apply(values)
        if plain.scale <= DOMINANCE * compressed.std():
            return plain
        usual = values[(low <= values) & (values <= high)]
        return cls(compressed.mean(), compressed.std(), low, high, usual.min(), usual.max())

    def apply(self, values: Array) -> Array:
        if np.isfinite(self.low_fence):  # a logarithm keeps the order of the outliers
            inside = values.clip(self.low_fence, self.high_fence)
            unit, excess = (self.high_fence - self.low_fence) / LOG_UNITS, values - inside
            values = inside + unit * np.sign(excess) * np.log1p(np.abs(excess) / unit)
        return (values - self.centre) / self.scale

    def is_far(self, values: Array) -> Array:
        """Mark the values that lie outside the training range by more than its width."""
        width = self.largest - self.smallest
        return (values < self.smallest - width) | (values > self.largest + width)


def from_format_1(stored: Array) -> Array:
    """Widen format 1's centres and scales [2, columns] to [6, columns], with a range of 4 scales each way."""
    return np.transpose(
        [
            Scaling(centre, scale, smallest=centre - 4 * scale, largest=centre + 4 * scale)
            for centre, scale in stored.T
        ]
    )


def _fences(values: Array) -> tuple[float, float]:
    """Return the low and high fence, from distinct values so that many zeros or 999999s do not move them."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return -np.inf, np.inf
    median = distinct[(len(distinct) - 1) // 2]
    distances = np.sort(np.abs(distinct[distinct != median] - median))
    spared = min(max(len(distances) // 10, 3), len(distances) // 2)  # the farthest, which may be outliers
    reach = FENCE * distances[-1 - spared]
    return median - reach, median + reach


def _fences_at_a_gap(values: Array) -> tuple[float, float] | None:
    """Return fences that exclude a few rows beyond a wide gap, or None if there is no such gap.

    This finds outliers that are rare among the rows, even if they are many of the distinct values.
    """
    median = np.quantile(values, 0.5, method="lower")
    distances = np.sort(np.abs(values[values != median] - median))
    farthest = distances[int((1 - BEYOND_GAP) * len(distances)) - 1 :]
    if not len(gaps := np.flatnonzero(farthest[1:] > GAP * farthest[:-1])):
        return None
    return median - FENCE * farthest[gaps[0]], median + FENCE * farthest[gaps[0]]
