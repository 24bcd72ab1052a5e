"""A group of workers, as the driver sees it, and the group of one that needs no Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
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
    """Each part is asked for only when a worker is free for it."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Part_co]: ...


@dataclass(frozen=True)
class ConsumedList(Generic[T]):
    """Lets go of each part as it is handed out, so that the store can free it once its job is done."""

    parts: list[T]

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[T]:
        return (self.parts.pop(0) for _ in range(len(self.parts)))


class Group(ABC):
    """Runs jobs: functions whose first argument is a `Worker`. The driver owns whatever they return."""

    config: Config  # with the workers and their resources filled in
    on_progress: ProgressCallback = staticmethod(
        lambda fraction, note: None
    )  # hears how far the current call is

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
        """Run `job` for each part on its rank, or for None on any. The results stay on that machine."""

    @property
    def size(self) -> int:
        return self.config.workers or 1

    def could_grow(self) -> bool:
        """Whether the group is short of workers, and the cluster now has room for them."""
        return False

    def describe(self) -> str:
        config = self.config
        where = f"Ray workers: {config.workers}, each with" if config.workers else "In this process, with"
        return f"{where} {config.cpus_per_worker} CPU and {config.gpus_per_worker} GPU."

    def scatter(
        self, job: Callable[..., Sequence[T]], results: int, parts: Parts[Any], *args: Any
    ) -> list[list[Ref[T]]]:
        """A job with several results, for each part, on whichever worker is free."""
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
        """A job with one result, for each part, on whichever worker is free. Each comes once it is ready."""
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
        """The same with part i on rank i % size, where `StridedArray` keeps its shards."""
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


class InProcess(Group):
    """`workers: 0`."""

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
