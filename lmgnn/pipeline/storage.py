"""The saving of a stage's results, shard by shard, and their loading in a later attempt or run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.distributed.group import Group, saveable
from lmgnn.distributed.usage import Usage
from lmgnn.io.cache import Cache
from lmgnn.io.records import Kind, Record
from lmgnn.io.sharded import Ref, Selection, ShardedArray
from lmgnn.io.tensor_store import TensorStore, shard_name
from lmgnn.report.console import ConsoleLog

Results = tuple[Record, dict[str, ShardedArray]]  # of a stage: its fitted values, and its arrays by name


@dataclass(frozen=True)
class RunStorage:
    """Where a run saves work: the checkpoint for its own, and the cache for what other runs can reuse."""

    checkpoint: Checkpoint
    cache: Cache | None = None

    def state(self) -> object:
        """Return a value that changes whenever more work is saved, to detect progress between failures."""
        return self.checkpoint.names(), self.cache and self.cache.saves

    def shared(self, kind: str, *inputs: object) -> TensorStore:
        """Return the cache's entry for these inputs, or without a cache the checkpoint."""
        return self.cache.store(kind, *inputs) if self.cache and self.cache.writable else self.checkpoint


@dataclass(frozen=True)
class Saver:
    """Runs stages on a group, unless their results are saved."""

    group: Group
    storage: RunStorage
    display: ConsoleLog

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time a stage, and send the workers' progress to its display."""
        outer = self.group.on_progress
        with self.display.stage(name) as self.group.on_progress:
            yield
        self.group.on_progress = outer
        if usage := self.group.usage():
            self.display.usage[name] = self.display.usage.get(name, Usage()) + usage

    def shards(
        self,
        stage: str,
        store: TensorStore,
        name: str,
        count: int,
        compute: Callable[[list[int]], Iterable[Ref[Any]]],
        kind: Kind = None,
    ) -> list[Ref[Any]]:
        """Load those of `count` shards that `store` has. Compute the others by number, and save each."""
        shards, present = dict[int, Ref[Any]](), set(store.names())
        if numbers := [number for number in range(count) if shard_name(name, number) in present]:
            with self.stage(f"{stage} (loaded)"):
                shards = self.load(store, name, numbers, kind)
        if missing := [number for number in range(count) if number not in shards]:
            with self.stage(stage):
                shards |= self.save(store, name, zip(missing, compute(missing), strict=True))
        return [shards[number] for number in range(count)]

    def results(self, name: str, nodes: Selection, compute: Callable[[], Results]) -> Results:
        """Return what `compute` gives, whose arrays have rows for `nodes`. A run on disk checkpoints that."""
        checkpoint, numbers = self.storage.checkpoint, list(range(len(nodes.shards())))
        if not self.group.on_disk:
            return compute()
        present = set(checkpoint.names())
        if name in present and (saved := checkpoint.load(name)):
            names = {each: f"{name}-{number}" for number, each in enumerate(saved.facts["arrays"])}
            if present.issuperset(shard_name(each, number) for each in names.values() for number in numbers):
                loaded = {
                    key: nodes.array(self.load(checkpoint, each, numbers).values())
                    for key, each in names.items()
                }
                return Record(saved.arrays, saved.facts["facts"]), loaded
        record, arrays = compute()
        for number, array in enumerate(arrays.values()):
            self.save(checkpoint, f"{name}-{number}", enumerate(array.shards))
        checkpoint.save(name, Record(record.arrays, {"facts": record.facts, "arrays": list(arrays)}))
        return record, arrays

    def load(
        self, store: TensorStore, name: str, numbers: list[int], kind: Kind = None
    ) -> dict[int, Ref[Any]]:
        """Return these shards by number, without any that a cache finds damaged."""

        def load(number: int) -> Ref[Any] | None:
            return self.group.load(store, shard_name(name, number), number, kind)

        with ThreadPoolExecutor(2 * self.group.size) as pool:
            shards = zip(numbers, (pool.map if self.group.on_disk else map)(load, numbers), strict=True)
            return {number: each for number, each in shards if each is not None}

    def save(
        self, store: TensorStore, name: str, shards: Iterable[tuple[int, Ref[Any]]]
    ) -> dict[int, Ref[Any]]:
        """Save each shard as it arrives. Those on the workers' disks are saved side by side."""
        saved, saving = {}, deque[Future[None]]()
        with ThreadPoolExecutor(2 * self.group.size) as pool:
            for number, shard in shards:
                saved[number], save = shard, partial(store.save, shard_name(name, number), saveable(shard))
                saving.append(pool.submit(save)) if self.group.on_disk else save()
                while saving and saving[0].done():
                    saving.popleft().result()
            for each in saving:
                each.result()
        return saved
