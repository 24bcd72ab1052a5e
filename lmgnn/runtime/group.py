"""A group of workers, as the driver sees it, and the group of one that needs no Ray."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from lmgnn.config import Config
from lmgnn.store import Held, Stored
from lmgnn.training.ranks import Ranks
from lmgnn.training.worker import Watcher, Worker

P = ParamSpec("P")
Part = TypeVar("Part")
T = TypeVar("T")


class Group(ABC):
    """Runs jobs: functions whose first argument is a `Worker`. The driver owns whatever they return."""

    config: Config  # with the workers and their resources filled in
    watcher: Watcher = staticmethod(lambda fraction, note: None)  # hears how far the current call is

    @abstractmethod
    def put(self, value: T) -> Stored[T]: ...

    @abstractmethod
    def together(self, job: Callable[..., tuple[Any, ...]], results: int, *args: Any) -> list[Stored[Any]]:
        """Run `job` on all workers at once, and store each of rank 0's results."""

    @abstractmethod
    def scatter(
        self, job: Callable[..., Sequence[T]], results: int, parts: Sequence[Any], *args: Any
    ) -> list[list[Stored[T]]]:
        """Run `job` once for each part, on whichever worker is free, and store each of its results."""

    def describe(self) -> str:
        config = self.config
        where = f"Ray workers: {config.workers}, each with" if config.workers else "In this process, with"
        return f"{where} {config.cpus_per_worker} CPU and {config.gpus_per_worker} GPU."

    def map(
        self,
        job: Callable[Concatenate[Worker, Part, P], T],
        parts: Sequence[Part],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[Stored[T]]:
        """`scatter` for a job with one result."""

        def single(worker: Worker, part: Part) -> list[T]:
            return [job(worker, part, *args, **kwargs)]

        return [result for (result,) in self.scatter(single, 1, parts)]


class InProcess(Group):
    """`workers: 0`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.worker = Worker(config, Ranks())

    def put(self, value: T) -> Stored[T]:
        return Held(value)

    def together(self, job: Callable[..., tuple[Any, ...]], results: int, *args: Any) -> list[Stored[Any]]:
        self.worker.report = self.watcher
        return [Held(result) for result in job(self.worker, *args)]

    def scatter(
        self, job: Callable[..., Sequence[T]], results: int, parts: Sequence[Any], *args: Any
    ) -> list[list[Stored[T]]]:
        stored: list[list[Stored[T]]] = []
        self.worker.report = lambda fraction, note: self.watcher((len(stored) + fraction) / len(parts), note)
        for part in parts:
            stored.append([Held(result) for result in job(self.worker, part, *args)])
            self.watcher(len(stored) / len(parts), "")
        return stored
