"""References to read-only values in the object store, and per-node arrays stored there in row shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
T_co = TypeVar("T_co", covariant=True)

SMALLEST_SHARD = 512
LARGEST_SHARD = 65_536
ENOUGH_SHARDS = 64
MIN_STRIDED_SHARDS = 8


class Ref(Protocol[T_co]):
    """A small handle to a value, which can be sent to any worker. The value's arrays are read-only."""

    def get(self) -> T_co: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class LocalRef(Generic[T_co]):
    """A `Ref` to a value in this process."""

    value: T_co

    def get(self) -> T_co:
        return self.value


def row_shards(num_rows: int) -> list[range]:
    """Cut the rows into contiguous, even shards. The cut depends only on `num_rows`, not on the workers."""
    spread = 2 ** (max(num_rows // SMALLEST_SHARD, 1).bit_length() - 1)
    count = max(min(spread, ENOUGH_SHARDS), -(-num_rows // LARGEST_SHARD))
    return [range(a, b) for a, b in pairwise(num_rows * i // count for i in range(count + 1))]


def split_rows(array: Array, cut: list[range]) -> list[Array]:
    return [np.ascontiguousarray(array[shard.start : shard.stop : shard.step]) for shard in cut]


def indices(shard: range) -> Array:
    return np.arange(shard.start, shard.stop, shard.step)


@dataclass(frozen=True)
class ShardedArray:
    """An array with one row per node, stored in the shards of `cut(num_rows)`.

    A reader fetches only the shards that it touches.
    """

    shards: list[Ref[Array]]
    num_rows: int

    @staticmethod
    def cut(num_rows: int) -> list[range]:
        return row_shards(num_rows)

    @classmethod
    def of(cls, array: Array, put: Callable[[Array], Ref[Array]] = LocalRef) -> Self:
        """Cut `array` into shards, and store each with `put`."""
        return cls([put(shard) for shard in split_rows(array, cls.cut(len(array)))], len(array))

    @property
    def width(self) -> int:
        return self.shards[0].get().shape[-1]

    def __iter__(self) -> Iterator[Array]:
        return (shard.get() for shard in self.shards)

    def take(self, nodes: Array) -> Array:
        """Return a copy [len(nodes), ...] of the rows of `nodes`, in that order."""
        if len(nodes) == 0:
            return self.shards[0].get()[:0].copy()
        shard_of, row_of = self._locate(nodes)
        order = np.argsort(shard_of, kind="stable")
        first = self.shards[shard_of[0]].get()
        rows = np.empty((len(nodes), *first.shape[1:]), first.dtype)
        for places in np.split(order, np.flatnonzero(np.diff(shard_of[order])) + 1):
            rows[places] = self.shards[shard_of[places[0]]].get().take(row_of[places], axis=0)
        return rows

    def _locate(self, nodes: Array) -> tuple[Array, Array]:
        shard_of = np.searchsorted(self._starts, nodes, side="right") - 1
        return shard_of, nodes - self._starts[shard_of]

    @cached_property
    def _starts(self) -> Array:
        return np.array([shard.start for shard in row_shards(self.num_rows)])


class StridedArray(ShardedArray):
    """A sharded array that no machine holds whole: only worker `s % workers` stores and reads shard s.

    Node i is in shard `i % len(shards)`, so any range of nodes is spread over all workers. This matters
    because files often list the training nodes first.
    """

    @staticmethod
    def cut(num_rows: int) -> list[range]:
        count = min(max(len(row_shards(num_rows)), MIN_STRIDED_SHARDS), num_rows)
        return [range(first, num_rows, count) for first in range(count)]

    def owner_rank(self, nodes: Array, workers: int) -> Array:
        """Return the rank of the worker that stores each node's row, [len(nodes)]."""
        return self._locate(nodes)[0] % workers

    def _locate(self, nodes: Array) -> tuple[Array, Array]:
        return nodes % len(self.shards), nodes // len(self.shards)


@dataclass(frozen=True)
class Ragged:
    """An array with any number of rows for each node. Node i has `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    def __getitem__(self, node: int) -> Array:
        return self.values[self.offsets[node] : self.offsets[node + 1]]


@dataclass(frozen=True)
class ShardedRagged:
    """A `Ragged` array in the shards of `row_shards(num_rows)`."""

    shards: list[Ref[Ragged]]
    num_rows: int

    def take(self, nodes: Array) -> Array:
        """Return the rows of `nodes`, one node after another."""
        numbers = np.searchsorted(self._starts, nodes, side="right") - 1
        places = zip(numbers, nodes - self._starts[numbers], strict=True)
        return np.concatenate([self.shards[number].get()[row] for number, row in places])

    @cached_property
    def _starts(self) -> Array:
        return np.array([shard.start for shard in row_shards(self.num_rows)])
