"""Handles on read-only values in the object store, and per-node arrays kept there in row shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T_co = TypeVar("T_co", covariant=True)

SMALLEST_SHARD = 512
LARGEST_SHARD = 65_536
ENOUGH_SHARDS = 64


class Stored(Protocol[T_co]):
    """A cheap handle that can be sent to any worker. The arrays in its value must not be written to."""

    def get(self) -> T_co: ...


@dataclass(frozen=True, eq=False)
class Held(Generic[T_co]):
    """A `Stored` value that lives in this process."""

    value: T_co

    def get(self) -> T_co:
        return self.value


def row_shards(num_rows: int) -> list[range]:
    """Cut the rows into even shards. The cut depends on their number alone, never on the workers."""
    spread = 2 ** (max(num_rows // SMALLEST_SHARD, 1).bit_length() - 1)
    count = max(min(spread, ENOUGH_SHARDS), -(-num_rows // LARGEST_SHARD))
    return [range(a, b) for a, b in pairwise(num_rows * i // count for i in range(count + 1))]


def split_rows(array: Array) -> list[Array]:
    return [array[shard.start : shard.stop] for shard in row_shards(len(array))]


def indices(shard: range) -> Array:
    return np.arange(shard.start, shard.stop)


@dataclass(frozen=True)
class Rows:
    """An array with one row per node, stored as `row_shards(num_rows)`.

    A reader fetches only the shards that it touches.
    """

    shards: list[Stored[Array]]
    num_rows: int

    @classmethod
    def of(cls, array: Array, put: Callable[[Array], Stored[Array]] = Held) -> "Rows":
        return cls([put(shard) for shard in split_rows(array)], len(array))

    @property
    def width(self) -> int:
        return self.shards[0].get().shape[-1]

    @cached_property
    def _starts(self) -> Array:
        return np.array([shard.start for shard in row_shards(self.num_rows)])

    def __iter__(self) -> Iterator[Array]:
        return (shard.get() for shard in self.shards)

    def take(self, nodes: Array) -> Array:
        """A copy of the rows of `nodes`, in that order."""
        if len(nodes) == 0:
            return self.shards[0].get()[:0].copy()
        shard_of = np.searchsorted(self._starts, nodes, side="right") - 1
        order = np.argsort(shard_of, kind="stable")
        first = self.shards[shard_of[0]].get()
        rows = np.empty((len(nodes), *first.shape[1:]), first.dtype)
        for places in np.split(order, np.flatnonzero(np.diff(shard_of[order])) + 1):
            shard = shard_of[places[0]]
            rows[places] = self.shards[shard].get().take(nodes[places] - self._starts[shard], axis=0)
        return rows
