"""The driver's interface to a group of workers, and an in-process group of one that needs no Ray."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from lmgnn.config import Config
from lmgnn.distributed.ranks import Ranks
from lmgnn.distributed.usage import Usage
from lmgnn.io.disk import SERVERS, Disk, FileRef, Server, fetch_to
from lmgnn.io.memory import release_freed_memory
from lmgnn.io.paths import AnyPath
from lmgnn.io.records import Kind, Record
from lmgnn.io.sharded import LocalRef, Ref
from lmgnn.io.tensor_store import TensorStore

P = ParamSpec("P")
Part = TypeVar("Part")
T = TypeVar("T")
ProgressCallback = Callable[[float, str], None]  # takes the fraction done, and a note
Worker = Any  # whatever the factory builds; a group sets `report` and `disk`, and reads `ranks` and `device`
WorkerFactory = Callable[[Config, Ranks], Worker]


class Group(ABC):
    """A set of workers that run jobs, which are functions whose first argument is a `Worker`.

    The driver owns whatever the jobs return. With `storage=disk`, an array stays in a file on its worker's
    machine until the driver drops its reference.
    """

    config: Config  # with the workers and their resources filled in
    servers: list[Server]  # each rank's disk
    machines: list[str]  # each rank's
    spans_machines = False  # whether a worker is on another machine than the driver
    on_progress: ProgressCallback = staticmethod(lambda fraction, note: None)  # for the current call

    @abstractmethod
    def put(self, value: T) -> Ref[T]:
        """Store `value` on the driver's machine."""

    @abstractmethod
    def own(self, file: FileRef[T]) -> FileRef[T]:
        """Return the driver's reference to a new `file`, which is deleted when that is dropped."""

    @abstractmethod
    def broadcast(self, job: Callable[[Worker], T]) -> Ref[T]:
        """Run `job` on all workers at once, and store rank 0's result."""

    @abstractmethod
    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: list[Part],
        ranks: Sequence[Sequence[int]],
    ) -> Iterator[list[Ref[T]]]:
        """Run `job` on each part, and yield references to its `results` values, in the order of `parts`.

        `ranks` lists the workers that may take each part. Results stay on that worker's machine. `parts` is
        emptied, so that each is freed after its job.
        """

    @property
    def size(self) -> int:
        return self.config.workers or 1

    @property
    def on_disk(self) -> bool:
        return self.config.storage == "disk"

    def could_grow(self) -> bool:
        """Return whether the group is short of workers and the cluster now has room for them."""
        return False

    def usage(self) -> Usage | None:
        """Return the memory and the traffic since the last call, or None if there are no Ray workers."""
        return None

    def using(self, **settings: Any) -> "Group":
        """Return a view of this group whose jobs run with these top-level settings replaced."""
        return _View(self, self.config.model_copy(update=settings))

    def describe(self) -> str:
        config = self.config
        where = f"Ray workers: {config.workers}, each with" if config.workers else "In this process, with"
        return f"{where} {config.cpus_per_worker} CPU and {config.gpus_per_worker} GPU."

    def run_on_all(self, job: Callable[..., T], *args: Any) -> Ref[T]:
        """Run `job(worker, *args)` on all workers at once, and store rank 0's result."""
        return self.broadcast(partial(_under, self.config, lambda worker: job(worker, *args)))

    def scatter(
        self, job: Callable[..., Iterable[Any]], results: int, parts: Iterable[Any], *args: Any
    ) -> list[list[Ref[Any]]]:
        """Run `job` on each part, as `map` does, and return `results` references for each part."""
        return list(self.map_to_several(job, results, parts, *args))

    def map_to_several(
        self, job: Callable[..., Iterable[Any]], results: int, parts: Iterable[Any], *args: Any
    ) -> Iterator[list[Ref[Any]]]:
        """Do as `scatter`, but yield each part's references once they are ready."""
        parts = list(parts)
        return self.stream(self._keeping(job, *args), results, parts, self._ranks_near(len(parts)))

    def map(
        self,
        job: Callable[Concatenate[Worker, Part, P], T],
        parts: Iterable[Part],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[Ref[T]]:
        """Run `job` on each part on a free worker, and yield its result, in order, once it is ready.

        With `storage=disk`, part i runs on the machine of rank i % size, which stores shard i of each array.
        """
        each = self.map_to_several(lambda worker, part: [job(worker, part, *args, **kwargs)], 1, parts)
        return (result for (result,) in each)

    def map_by_rank(
        self,
        job: Callable[Concatenate[Worker, Part, P], T],
        parts: Iterable[Part],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[Ref[T]]:
        """Run `job` for part i on rank i % size, where `StridedArray` keeps shard i. Return the results."""
        parts = list(parts)
        single = self._keeping(lambda worker, part: [job(worker, part, *args, **kwargs)])
        ranks = [[index % self.size] for index in range(len(parts))]
        return [result for (result,) in self.stream(single, 1, parts, ranks)]

    def run_once(self, job: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs) -> Ref[T]:
        """Run `job` on one worker."""
        (result,) = self.map(lambda worker, _: job(worker, *args, **kwargs), [None])
        return result

    def load(self, store: TensorStore, name: str, index: int | None, kind: Kind = None) -> Ref[Any] | None:
        """Load a record, as `TensorStore.load` does, to where shard number `index` belongs.

        Without an `index`, every machine is to have it. `kind` is as in `Record.value`.
        """
        if not self.on_disk:
            if (record := store.load(name)) is None:
                return None
            if index is None:
                return self.put(record.value(kind))
            ((shard,),) = self.stream(lambda _, part: [part], 1, [record.value(kind)], [[index % self.size]])
            return shard

        def fetch(file: AnyPath) -> FileRef[Any] | None:
            with ThreadPoolExecutor(len(servers)) as pool:
                copies = tuple(pool.map(lambda server: fetch_to(server, file), servers))
            return None if None in copies else self.own(FileRef(tuple(map(str, copies)), kind))

        one_on_each = dict(zip(self.machines, self.servers, strict=True)).values()
        servers = list(one_on_each) if index is None else [self.servers[index % self.size]]
        return store.load_with(name, fetch)

    def _ranks_near(self, count: int) -> list[Sequence[int]]:
        everyone = range(self.size)
        if not self.on_disk:
            return [everyone] * count
        near = [[rank for rank in everyone if self.machines[rank] == machine] for machine in self.machines]
        return [near[index % self.size] for index in range(count)]

    def _keeping(self, job: Callable[..., Iterable[Any]], *args: Any) -> Callable[[Worker, Any], list[Any]]:
        """Wrap `job` so that, with `storage=disk`, each array is written out before the next is computed."""
        on_disk = self.on_disk

        def keep(worker: Worker, part: Any) -> list[Any]:
            if not on_disk:
                return list(job(worker, part, *args))
            results = list(map(worker.disk.keep, job(worker, part, *args)))
            release_freed_memory()
            return results

        return partial(_under, self.config, keep)


def saveable(ref: Ref[Any]) -> Record | FileRef[Any]:
    """Return what `TensorStore.save` takes for a value. One that is in a file is not read."""
    return ref if isinstance(ref, FileRef) else Record.of(ref.get())


class _View(Group):
    def __init__(self, group: Group, config: Config) -> None:
        self.group: Group = group.group if isinstance(group, _View) else group
        self.config, self.spans_machines = config, group.spans_machines
        self.servers, self.machines = group.servers, group.machines

    @property
    def on_progress(self) -> ProgressCallback:
        return self.group.on_progress

    @on_progress.setter
    def on_progress(self, callback: ProgressCallback) -> None:
        self.group.on_progress = callback

    def could_grow(self) -> bool:
        return self.group.could_grow()

    def usage(self) -> Usage | None:
        return self.group.usage()

    def put(self, value: T) -> Ref[T]:
        return self.group.put(value)

    def own(self, file: FileRef[T]) -> FileRef[T]:
        return self.group.own(file)

    def broadcast(self, job: Callable[[Worker], T]) -> Ref[T]:
        return self.group.broadcast(job)

    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: list[Part],
        ranks: Sequence[Sequence[int]],
    ) -> Iterator[list[Ref[T]]]:
        return self.group.stream(job, results, parts, ranks)


def _under(config: Config, job: Callable[..., T], worker: Worker, *args: Any) -> T:
    worker.config = config  # and left so, since a phase's loader goes on reading it between jobs
    return job(worker, *args)


class InProcess(Group):
    """A group of one worker in the driver's process, used for `workers: 0`."""

    def __init__(self, config: Config, make_worker: WorkerFactory) -> None:
        self.config = config
        self.worker = make_worker(config, Ranks())
        self.worker.disk = disk = Disk(config.scratch)
        self.servers, self.machines = [disk], ["here"]
        self.close = weakref.finalize(self, _close, disk)

    def own(self, file: FileRef[T]) -> FileRef[T]:
        SERVERS[str(self.worker.disk.folder.path)] = self.worker.disk
        weakref.finalize(file, self.worker.disk.delete, file.copies)
        return file

    def put(self, value: T) -> Ref[T]:
        return LocalRef(value)

    def broadcast(self, job: Callable[[Worker], T]) -> Ref[T]:
        self.worker.report = self.on_progress
        return LocalRef(job(self.worker))

    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: list[Part],
        ranks: Sequence[Sequence[int]],
    ) -> Iterator[list[Ref[T]]]:
        done = 0
        self.worker.report = lambda fraction, note: self.on_progress((done + fraction) / len(ranks), note)
        while parts:
            yield [
                self.own(each) if isinstance(each, FileRef) else LocalRef(each)
                for each in job(self.worker, parts.pop(0))
            ]
            done += 1
            self.on_progress(done / len(ranks), "")


def _close(disk: Disk) -> None:
    SERVERS.pop(str(disk.folder.path), None)
    disk.close()
