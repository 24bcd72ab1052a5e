"""How one column of numbers is standardised."""

from typing import NamedTuple, Self

import numpy as np

from lmgnn.store import Array

SAMPLE = 20_000  # rows that place the fences
FENCE = 3  # times the distance from the median within which nine in ten distinct values lie
LOG_UNITS = 24  # between the fences
DOMINANCE = 3  # outliers are compressed if they make the standard deviation so many times as large


class Scaling(NamedTuple):
    """(x - centre) / scale, after compressing what lies beyond the fences. The defaults change nothing."""

    centre: float = 0.0
    scale: float = 1.0
    low_fence: float = -np.inf
    high_fence: float = np.inf
    smallest: float = -np.inf  # the range of the training values, without outliers
    largest: float = np.inf

    @classmethod
    def fit(cls, values: Array, robust: bool) -> Self:
        """Leave a column of 0 and 1 as it is. With `robust`, keep outliers from flattening the others."""
        if ((values == 0) | (values == 1)).all():
            return cls(smallest=0, largest=1)
        plain = cls(values.mean(), values.std() or 1, smallest=values.min(), largest=values.max())
        low, high = _fences(values) if robust else (-np.inf, np.inf)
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
    """Widen format 1's [2, columns] of centres and scales, with a range of four deviations each way."""
    return np.transpose(
        [
            Scaling(centre, scale, smallest=centre - 4 * scale, largest=centre + 4 * scale)
            for centre, scale in stored.T
        ]
    )


def _fences(values: Array) -> tuple[float, float]:
    """Count each distinct value once, so that neither a column's zeros nor a repeated 999999 decide."""
    distinct = np.unique(values[:: -(-len(values) // SAMPLE)])
    if len(distinct) < 2:
        return -np.inf, np.inf
    median = distinct[(len(distinct) - 1) // 2]
    distances = np.sort(np.abs(distinct[distinct != median] - median))
    spared = min(max(len(distances) // 10, 3), len(distances) // 2)  # the farthest, which may be outliers
    reach = FENCE * distances[-1 - spared]
    return median - reach, median + reach
