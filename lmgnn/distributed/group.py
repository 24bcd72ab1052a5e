"""The driver's interface to a group of workers, and an in-process group of one that needs no Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from lmgnn.config import Config
from lmgnn.distributed.ranks import Ranks
from lmgnn.io.sharded import LocalRef, Ref

P = ParamSpec("P")
Part = TypeVar("Part")
Part_co = TypeVar("Part_co", covariant=True)
T = TypeVar("T")
ProgressCallback = Callable[[float, str], None]  # takes the fraction done, and a note
Worker = Any  # whatever the factory builds; a group sets its `report` and reads its `ranks` and `device`
WorkerFactory = Callable[[Config, Ranks], Worker]


class Parts(Protocol[Part_co]):
    """The inputs of a job, one for each call. A part is read only when a worker is free for it."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Part_co]: ...


@dataclass(frozen=True)
class ConsumedList(Generic[T]):
    """A list that drops each part as it is iterated, so the object store can free it after its job."""

    parts: list[T]

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[T]:
        return (self.parts.pop(0) for _ in range(len(self.parts)))


class Group(ABC):
    """A set of workers that run jobs, which are functions whose first argument is a `Worker`.

    The driver owns whatever the jobs return.
    """

    config: Config  # with the workers and their resources filled in
    spans_machines = False  # whether a worker is on another machine than the driver
    on_progress: ProgressCallback = staticmethod(lambda fraction, note: None)  # for the current call

    @abstractmethod
    def put(self, value: T) -> Ref[T]:
        """Store `value` on the driver's machine."""

    @abstractmethod
    def run_on_all(self, job: Callable[..., T], *args: Any) -> Ref[T]:
        """Run `job` on all workers at once, and store rank 0's result."""

    @abstractmethod
    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: Iterable[Part],
        ranks: Sequence[int | None],
    ) -> Iterator[list[Ref[T]]]:
        """Run `job` on each part, and yield references to its `results` values, in the order of `parts`.

        `ranks` gives each part's worker, or None for any free one. Results stay on that worker's machine.
        """

    @property
    def size(self) -> int:
        return self.config.workers or 1

    def could_grow(self) -> bool:
        """Return whether the group is short of workers and the cluster now has room for them."""
        return False

    def using(self, **settings: Any) -> "Group":
        """Return a view of this group whose jobs run with these top-level settings replaced."""
        return _View(self, self.config.model_copy(update=settings))

    def describe(self) -> str:
        config = self.config
        where = f"Ray workers: {config.workers}, each with" if config.workers else "In this process, with"
        return f"{where} {config.cpus_per_worker} CPU and {config.gpus_per_worker} GPU."

    def scatter(
        self, job: Callable[..., Sequence[T]], results: int, parts: Parts[Any], *args: Any
    ) -> list[list[Ref[T]]]:
        """Run `job` on each part on any free worker, and return `results` references for each part."""
        return list(
            self.stream(lambda worker, part: job(worker, part, *args), results, parts, [None] * len(parts))
        )

    def map(
        self,
        job: Callable[Concatenate[Worker, Part, P], T],
        parts: Parts[Part],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[Ref[T]]:
        """Run `job` on each part on any free worker, and yield its result, in order, once it is ready."""
        return self._single(
            lambda worker, part: [job(worker, part, *args, **kwargs)], parts, [None] * len(parts)
        )

    def map_by_rank(
        self,
        job: Callable[Concatenate[Worker, Part, P], T],
        parts: Parts[Part],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[Ref[T]]:
        """Run `job` for part i on rank i % size, where `StridedArray` keeps shard i. Return the results."""
        ranks = [index % self.size for index in range(len(parts))]
        return list(self._single(lambda worker, part: [job(worker, part, *args, **kwargs)], parts, ranks))

    def place(self, index: int, value: T) -> Ref[T]:
        """Store `value` where `map_by_rank` would leave its result number `index`."""
        (stored,) = self._single(lambda worker, part: [part], [value], [index % self.size])
        return stored

    def _single(
        self, job: Callable[[Worker, Part], list[T]], parts: Iterable[Part], ranks: Sequence[int | None]
    ) -> Iterator[Ref[T]]:
        return (result for (result,) in self.stream(job, 1, parts, ranks))


class _View(Group):
    def __init__(self, group: Group, config: Config) -> None:
        self.group: Group = group.group if isinstance(group, _View) else group
        self.config, self.spans_machines = config, group.spans_machines

    @property
    def on_progress(self) -> ProgressCallback:
        return self.group.on_progress

    @on_progress.setter
    def on_progress(self, callback: ProgressCallback) -> None:
        self.group.on_progress = callback

    def could_grow(self) -> bool:
        return self.group.could_grow()

    def put(self, value: T) -> Ref[T]:
        return self.group.put(value)

    def run_on_all(self, job: Callable[..., T], *args: Any) -> Ref[T]:
        return self.group.run_on_all(partial(_under, self.config, job), *args)

    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: Iterable[Part],
        ranks: Sequence[int | None],
    ) -> Iterator[list[Ref[T]]]:
        return self.group.stream(partial(_under, self.config, job), results, parts, ranks)


def _under(config: Config, job: Callable[..., T], worker: Worker, *args: Any) -> T:
    outer, worker.config = worker.config, config
    try:
        return job(worker, *args)
    finally:
        worker.config = outer


class InProcess(Group):
    """A group of one worker in the driver's process, used for `workers: 0`."""

    def __init__(self, config: Config, make_worker: WorkerFactory) -> None:
        self.config = config
        self.worker = make_worker(config, Ranks())

    def put(self, value: T) -> Ref[T]:
        return LocalRef(value)

    def run_on_all(self, job: Callable[..., T], *args: Any) -> Ref[T]:
        self.worker.report = self.on_progress
        return LocalRef(job(self.worker, *args))

    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: Iterable[Part],
        ranks: Sequence[int | None],
    ) -> Iterator[list[Ref[T]]]:
        done = 0
        self.worker.report = lambda fraction, note: self.on_progress((done + fraction) / len(ranks), note)
        for part in parts:
            yield [LocalRef(result) for result in job(self.worker, part)]
            done += 1
            self.on_progress(done / len(ranks), "")
