"""The group as Ray actors, with its arrays in Ray's object store."""

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import ray
import torch
import torch.distributed as dist
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lmgnn.config import Config
from lmgnn.errors import UserError
from lmgnn.runtime.group import Group
from lmgnn.runtime.loopback import restore_home
from lmgnn.runtime.resources import allot
from lmgnn.store import Stored
from lmgnn.training.ranks import Ranks
from lmgnn.training.worker import Worker

T = TypeVar("T")
RESOURCE_TIMEOUT = 300  # seconds; an autoscaler may have to start machines
POLL = 0.25


@dataclass(frozen=True)
class InStore(Generic[T]):
    ref: "ray.ObjectRef[T]"

    def get(self) -> T:
        return ray.get(self.ref)


@ray.remote(concurrency_groups={"progress": 1})  # type: ignore[call-overload]
class WorkerActor:
    def __init__(self, config: Config, ranks: Ranks) -> None:
        restore_home()
        torch.set_num_threads(config.cpus_per_worker or 1)
        self.worker = Worker(config, ranks)
        self.worker.report = self._note
        self.state = 0.0, ""

    def open_rendezvous(self) -> tuple[str, int]:
        """On rank 0. Left to itself, the store would listen on every interface."""
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        host, port = listener.getsockname()
        self.server = dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
        return host, port

    def join(self, rendezvous: Path | tuple[str, int]) -> None:
        ranks, backend = self.worker.ranks, "nccl" if self.worker.device.type == "cuda" else "gloo"
        store = (
            dist.FileStore(str(rendezvous)) if isinstance(rendezvous, Path) else dist.TCPStore(*rendezvous)
        )
        dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)

    def run(self, job: Callable[..., Sequence[Any]], keep: bool, *args: Any) -> Any:
        """The job's results, each an object of its own, then None, which marks the end."""
        self.state = 0.0, ""
        results = job(self.worker, *args)
        self.state = 0.0, ""
        return (*results, None) if keep else None

    @ray.method(concurrency_group="progress")
    def progress(self) -> tuple[float, str]:
        return self.state

    def _note(self, fraction: float, note: str) -> None:
        self.state = fraction, note


class Actors(Group):
    def __init__(self, config: Config, handles: list[Any]) -> None:
        self.config = config
        self.handles = handles

    def put(self, value: T) -> Stored[T]:
        return InStore(ray.put(value))

    def together(self, job: Callable[..., tuple[Any, ...]], results: int, *args: Any) -> list[Stored[Any]]:
        first, *others = self.handles
        *refs, end = first.run.options(num_returns=results + 1).remote(job, True, *args)
        running = [end, *(handle.run.remote(job, False, *args) for handle in others)]
        while running:
            finished, running = ray.wait(running, timeout=POLL)
            if not self._check(finished):
                self.watcher(*ray.get(first.progress.remote()))
        return [InStore(ref) for ref in refs]

    def scatter(
        self, job: Callable[..., Sequence[T]], results: int, parts: Sequence[Any], *args: Any
    ) -> list[list[Stored[T]]]:
        stored: list[list[Stored[T]]] = []
        idle = list(self.handles)
        running: dict[Any, Any] = {}  # each busy worker, by the end mark of its job
        while running or len(stored) < len(parts):
            while idle and len(stored) < len(parts):
                run = idle[-1].run.options(num_returns=results + 1)
                *refs, end = run.remote(job, True, parts[len(stored)], *args)
                stored.append([InStore(ref) for ref in refs])
                running[end] = idle.pop()
            finished, _ = ray.wait(list(running), timeout=POLL)
            idle += [running.pop(end) for end in self._check(finished)]
            busy = [] if finished else ray.get([handle.progress.remote() for handle in running.values()])
            self.watcher((len(stored) - len(running) + sum(done for done, _ in busy)) / len(parts), "")
        return stored

    @staticmethod
    def _check(finished: list[Any]) -> list[Any]:
        ray.get(finished)  # raises what the job raised
        return finished


@contextmanager
def actors(config: Config, rendezvous: Path | None = None) -> Iterator[Actors]:
    """Reserve resources, start the workers and join them, through a file if they share a machine."""
    assert config.workers and config.cpus_per_worker and config.gpus_per_worker is not None
    bundle = {"CPU": float(config.cpus_per_worker), "GPU": float(config.gpus_per_worker)}
    reservation = placement_group([bundle] * config.workers)
    try:
        if not reservation.wait(RESOURCE_TIMEOUT):
            free = {kind: ray.available_resources().get(kind, 0.0) for kind in bundle}
            raise UserError(f"{config.workers} workers need {bundle} each; the cluster has {free} free.")
        handles = [
            WorkerActor.options(  # type: ignore[attr-defined]
                num_cpus=bundle["CPU"],
                num_gpus=bundle["GPU"],
                scheduling_strategy=PlacementGroupSchedulingStrategy(reservation, rank),
            ).remote(config, Ranks(rank, config.workers))
            for rank in range(config.workers)
        ]
        if config.workers > 1:
            place = rendezvous or ray.get(handles[0].open_rendezvous.remote())
            ray.get([handle.join.remote(place) for handle in handles])
        yield Actors(config, handles)
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise
    except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
        raise UserError(f"A worker was lost, often for lack of memory. Ray says: {error}") from error
    finally:
        remove_placement_group(reservation)  # which ends its actors


@contextmanager
def actors_on_cluster(config: Config) -> Iterator[Actors]:
    """Use the user's cluster, and leave it running."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                stack.enter_context(ray.init(logging_level=logging.ERROR))
            except (ConnectionError, ValueError) as error:
                raise UserError(f"Cannot join the Ray cluster at RAY_ADDRESS: {error}") from error
        total = ray.cluster_resources()
        config = allot(config, int(total.get("CPU", 0)), int(total.get("GPU", 0)), shared=True)
        yield stack.enter_context(actors(config))
