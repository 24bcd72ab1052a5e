"""References to read-only values that any worker can read, and per-node arrays stored in row shards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
T = TypeVar("T")
U = TypeVar("U")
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


class RowSource(Protocol):
    """Anything that gives the rows of nodes, whether it stores or computes them."""

    def take(self, nodes: Array) -> Array: ...


@dataclass(frozen=True)
class SelectedShard:
    """A shard of a `Selection`: the nodes at these places in it."""

    places: range
    nodes: Ref[Array]

    def __len__(self) -> int:
        return len(self.places)


Shard = range | SelectedShard


def indices(shard: Shard) -> Array:
    if isinstance(shard, SelectedShard):
        return shard.nodes.get()[indices(shard.places)]
    return np.arange(shard.start, shard.stop, shard.step)


def rows_of(array: Any, shard: Shard) -> Any:
    """Return the shard's rows of an array or a tensor that has a row for every node."""
    return array[shard.start : shard.stop : shard.step] if isinstance(shard, range) else array[indices(shard)]


def find_sorted(ascending: Array, values: Array) -> tuple[Array, Array]:
    """Return a mask of the `values` that are in `ascending`, and for those their positions there."""
    if not len(ascending):
        return np.zeros(len(values), bool), np.zeros(len(values), np.int64)
    places = np.searchsorted(ascending, values.astype(ascending.dtype, copy=False)).clip(
        max=len(ascending) - 1
    )
    return ascending[places] == values, places


def ranges(firsts: Array, counts: Array) -> Array:
    """Concatenate `arange(first, first + count)` for each pair of `firsts` and `counts`."""
    return np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())


@dataclass(frozen=True)
class Sharded(Generic[T]):
    """A value with one row per node, or per node of a selection, stored in the shards of `cut(num_rows)`.

    A reader fetches only the shards that it touches, and from another machine's disk only its rows.
    """

    shards: list[Ref[T]]
    num_rows: int
    nodes: Ref[Array] | None = None  # ascending: the nodes that have a row, if not all do

    @staticmethod
    def cut(num_rows: int) -> list[range]:
        return row_shards(num_rows)

    @property
    def selection(self) -> "Selection":
        return Selection(self.num_rows, self.nodes)

    def __iter__(self) -> Iterator[T]:
        return (shard.get() for shard in self.shards)

    def gather(self, nodes: Array, read: Callable[[T, Array], U]) -> tuple[list[U], list[Array]]:
        """Call `read(shard, rows)` on each shard that has some of `nodes`, on the machine that stores it.

        Return the results, and for each the positions in `nodes` of its rows.
        """
        shard_of, row_of = self._locate(self._places(nodes))
        order = np.argsort(shard_of, kind="stable")
        positions = np.split(order, np.flatnonzero(np.diff(shard_of[order])) + 1)
        shards = [self.shards[shard_of[each[0]] if len(each) else 0] for each in positions]
        return _read_each(shards, [row_of[each] for each in positions], read), positions

    def _places(self, nodes: Array) -> Array:
        if self.nodes is None:
            return nodes
        is_found, places = find_sorted(self.nodes.get(), nodes)
        if not is_found.all():
            raise IndexError("The array has no row for some of these nodes.")
        return places

    def _locate(self, places: Array) -> tuple[Array, Array]:
        shard_of = np.searchsorted(self._starts, places, side="right") - 1
        return shard_of, places - self._starts[shard_of]

    @cached_property
    def _starts(self) -> Array:
        return np.array([shard.start for shard in row_shards(self.num_rows)])


class ShardedArray(Sharded[Array]):
    @classmethod
    def of(cls, array: Array, put: Callable[[Array], Ref[Array]] = LocalRef) -> Self:
        """Cut `array` into shards, and store each with `put`."""
        shards = (np.ascontiguousarray(rows_of(array, shard)) for shard in cls.cut(len(array)))
        return cls(list(map(put, shards)), len(array))

    @cached_property
    def width(self) -> int:
        return self.take(np.empty(0, np.int64)).shape[-1]

    def take(self, nodes: Array) -> Array:
        """Return a copy [len(nodes), ...] of the rows of `nodes`, in that order."""
        return placed(*self.gather(nodes, _take_rows))


class StridedArray(ShardedArray):
    """A sharded array that no machine holds whole: only worker `s % workers` stores and reads shard s.

    Row i is in shard `i % len(shards)`, so any range of nodes is spread over all workers. This matters
    because files often list the training nodes first.
    """

    @staticmethod
    def cut(num_rows: int) -> list[range]:
        count = min(max(len(row_shards(num_rows)), MIN_STRIDED_SHARDS), num_rows)
        return [range(first, num_rows, count) for first in range(count)]

    def owner_rank(self, nodes: Array, workers: int) -> Array:
        """Return the rank of the worker that stores each node's row, [len(nodes)]."""
        return self._locate(self._places(nodes))[0] % workers

    def _locate(self, places: Array) -> tuple[Array, Array]:
        return places % len(self.shards), places // len(self.shards)


class ShardedColumn(Sharded[pa.Array]):
    """An Arrow column, such as the ids or the texts."""

    @classmethod
    def of(cls, column: pa.Array, put: Callable[[pa.Array], Ref[pa.Array]] = LocalRef) -> Self:
        """Store copies of the column's shards, since a slice would send a worker the whole column."""
        shards = (pa.concat_arrays([column[each.start : each.stop]]) for each in cls.cut(len(column)))
        return cls(list(map(put, shards)), len(column))

    def take(self, nodes: Array) -> pa.Array:
        parts, positions = self.gather(nodes, _take_cells)
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(original_order(positions))


@dataclass(frozen=True)
class Selection:
    """The nodes that a stage computes rows for: the ascending `nodes`, or else the first `count`."""

    count: int
    nodes: Ref[Array] | None = None

    def shards(self, kind: type[Sharded[Any]] = Sharded) -> list[Shard]:
        return [
            each if self.nodes is None else SelectedShard(each, self.nodes) for each in kind.cut(self.count)
        ]

    def array(self, shards: Iterable[Ref[Array]], kind: type[ShardedArray] = ShardedArray) -> ShardedArray:
        return kind(list(shards), self.count, self.nodes)

    def indices(self) -> Array:
        return np.arange(self.count) if self.nodes is None else self.nodes.get()


@dataclass(frozen=True)
class Ragged:
    """An array with any number of rows for each node. Node i has `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def lengths(self, nodes: Array) -> Array:
        return self.offsets[nodes + 1] - self.offsets[nodes]

    def take(self, nodes: Array) -> Array:
        """Return the rows of `nodes`, one node after another."""
        return self.select(nodes).values

    def select(self, nodes: Array) -> "Ragged":
        counts = self.lengths(nodes)
        return Ragged(
            self.values.take(ranges(self.offsets[nodes], counts), axis=0), np.r_[0, counts.cumsum()]
        )

    @staticmethod
    def join(parts: Sequence["Ragged"]) -> "Ragged":
        counts = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return Ragged(np.concatenate([part.values for part in parts]), counts.cumsum())


class ShardedRagged(Sharded[Ragged]):
    """A `Ragged` array in shards, with the same methods."""

    def __len__(self) -> int:
        return self.num_rows

    def lengths(self, nodes: Array) -> Array:
        return placed(*self.gather(nodes.ravel(), Ragged.lengths)).reshape(nodes.shape)

    def take(self, nodes: Array) -> Array:
        return self.select(nodes).values

    def select(self, nodes: Array) -> Ragged:
        parts, positions = self.gather(nodes, Ragged.select)
        return parts[0] if len(parts) == 1 else Ragged.join(parts).select(original_order(positions))


def placed(parts: list[Array], positions: list[Array]) -> Array:
    """Join the arrays that `Sharded.gather` returns, in the order of its nodes."""
    if len(parts) == 1:
        return parts[0] if parts[0].flags.writeable else parts[0].copy()
    rows = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    for part, places in zip(parts, positions, strict=True):
        rows[places] = part
    return rows


def original_order(positions: list[Array]) -> Array:
    """Return the permutation that puts the joined results of `Sharded.gather` in the order of its nodes."""
    return np.argsort(np.concatenate(positions), kind="stable")


def get_all(refs: list[Ref[T]]) -> list[T]:
    """Return the values of `refs`, with one request to each other machine. None is cached in its `Ref`."""
    return _read_each(refs, [np.empty(0)] * len(refs), _whole)


def _whole(value: T, rows: Array) -> T:
    return value


def _read_each(shards: list[Ref[T]], rows: list[Array], read: Callable[[T, Array], U]) -> list[U]:
    """Return `read(shard, rows)` for each shard, with one request to each other machine that stores some."""
    by_server: dict[Any, list[int]] = defaultdict(list)
    for number, shard in enumerate(shards):
        by_server[getattr(shard, "server", None)].append(number)
    here = by_server.pop(None, [])
    requests = [
        (numbers, server.start("read", [shards[n] for n in numbers], [rows[n] for n in numbers], read))
        for server, numbers in by_server.items()
    ]
    results = {number: read(shards[number].get(), rows[number]) for number in here}
    for numbers, wait in requests:
        results.update(zip(numbers, wait(), strict=True))
    return [results[number] for number in range(len(shards))]


def _take_rows(shard: Array, rows: Array) -> Array:
    return shard.take(rows, axis=0)


def _take_cells(shard: pa.Array, rows: Array) -> pa.Array:
    return shard.take(rows)
