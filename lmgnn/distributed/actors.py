"""A worker group made of Ray actors, with its arrays in Ray's object store."""

import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import psutil
import ray
import torch
import torch.distributed as dist
from ray.util.placement_group import PlacementGroup, placement_group_table

from lmgnn.config import Config
from lmgnn.distributed.group import Group, Part, Worker, WorkerFactory
from lmgnn.distributed.loopback import restore_home
from lmgnn.distributed.ranks import Ranks
from lmgnn.io.sharded import Ref

T = TypeVar("T")
POLL = 0.25


@dataclass(frozen=True)
class RayRef(Generic[T]):
    """A `Ref` to a value in Ray's object store. It is unpickled as a `CachedRef`."""

    ref: "ray.ObjectRef[T]"

    def get(self) -> T:
        return ray.get(self.ref)

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedRef, (self.ref,)


class CachedRef(RayRef[T]):
    """The form of `RayRef` that a job receives.

    It caches its value, since a job may read it at every step.
    """

    def get(self) -> T:
        return self._value

    @cached_property
    def _value(self) -> T:
        return ray.get(self.ref)


@ray.remote(concurrency_groups={"progress": 1})  # type: ignore[call-overload]
class WorkerActor:
    def __init__(self, config: Config, ranks: Ranks, make_worker: WorkerFactory) -> None:
        restore_home()
        torch.set_num_threads(config.cpus_per_worker or 1)
        self.worker = make_worker(config, ranks)
        self.worker.report = self._note
        self.state = 0.0, ""
        self.job: Ref[Any] | None = None  # of the last part

    def open_rendezvous(self) -> tuple[str, int]:
        """Start the TCP store on rank 0, and return its host and port.

        The socket is opened here, because by default the store listens on every interface.
        """
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        host, port = listener.getsockname()
        self.server = dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
        return host, port

    def place(self) -> tuple[str, str]:
        """Return the worker's Ray node, and the GPU that Ray has given it, if any."""
        return ray.get_runtime_context().get_node_id(), os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def join(self, rendezvous: Path | tuple[str, int], gpus: str) -> None:
        if self.worker.device.type == "cuda":
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        ranks, backend = self.worker.ranks, "nccl" if self.worker.device.type == "cuda" else "gloo"
        # By default gloo takes the address of the host's name, which is often a loopback one.
        for interface, addresses in psutil.net_if_addrs().items():
            if ray.util.get_node_ip_address() in (each.address for each in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        store = (
            dist.FileStore(str(rendezvous)) if isinstance(rendezvous, Path) else dist.TCPStore(*rendezvous)
        )
        dist.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size)

    def run(self, job: Callable[..., Sequence[Any]], keep: bool, *args: Any) -> Any:
        """Run `job`. With `keep`, return its results as separate Ray objects, then None as an end marker."""
        self.state = 0.0, ""
        results = job(self.worker, *args)
        self.state = 0.0, ""
        return (*results, None) if keep else None

    def run_part(self, job: Ref[Callable[..., Sequence[Any]]], part: Any) -> Any:
        """Run a stored job. It is unpickled once for all parts, since it may name thousands of shards."""
        if self.job is None or job != self.job:
            self.job = job
        return self.run(self.job.get(), True, part)

    def forget_job(self) -> None:
        self.job = None

    @ray.method(concurrency_group="progress")
    def progress(self) -> tuple[float, str]:
        return self.state

    def _note(self, fraction: float, note: str) -> None:
        self.state = fraction, note


class Actors(Group):
    """A `Group` whose workers are Ray actors."""

    def __init__(
        self, config: Config, handles: list[Any], missing: PlacementGroup | None, spans_machines: bool
    ) -> None:
        self.config, self.spans_machines = config, spans_machines
        self.handles = handles
        self.missing = missing  # a standing request for the workers that the group lacks

    def could_grow(self) -> bool:
        return self.missing is not None and placement_group_table(self.missing)["state"] == "CREATED"

    def put(self, value: T) -> Ref[T]:
        return RayRef(ray.put(value))

    def run_on_all(self, job: Callable[..., T], *args: Any) -> Ref[T]:
        def single(worker: Worker) -> list[T]:
            return [job(worker, *args)]

        first, *others = self.handles
        result, end = first.run.options(num_returns=2).remote(single, True)
        running = [end, *(handle.run.remote(single, False) for handle in others)]
        while running:
            finished, running = ray.wait(running, timeout=POLL)
            if not _checked(finished):
                self.on_progress(*ray.get(first.progress.remote()))
        return RayRef(result)

    def stream(
        self,
        job: Callable[[Worker, Part], Sequence[T]],
        results: int,
        parts: Iterable[Part],
        ranks: Sequence[int | None],
    ) -> Iterator[list[Ref[T]]]:
        unsent, parts, stored = deque(ranks), iter(parts), self.put(job)
        sent: deque[list[Any]] = deque()  # each job's results, then its end mark
        running: dict[Any, int] = {}  # the busy ranks, by end mark
        while unsent or sent:
            idle = [rank for rank in range(self.size) if rank not in running.values()]
            if unsent and (free := [rank for rank in idle if unsent[0] in (rank, None)]):
                run = self.handles[free[0]].run_part.options(num_returns=results + 1)
                sent.append(run.remote(stored, next(parts)))
                running[sent[-1][-1]] = free[0]
                unsent.popleft()
                for handle in () if unsent else self.handles:
                    handle.forget_job.remote()  # or its arrays would stay in the store
            elif sent[0][-1] not in running:
                yield [RayRef(ref) for ref in sent.popleft()[:-1]]
            else:
                finished = _checked(ray.wait(list(running), timeout=POLL)[0])
                running = {end: rank for end, rank in running.items() if end not in finished}
                busy = [] if finished else [self.handles[rank].progress.remote() for rank in running.values()]
                done = len(ranks) - len(unsent) - len(running) + sum(share for share, _ in ray.get(busy))
                self.on_progress(done / len(ranks), "")


def _checked(finished: list[Any]) -> list[Any]:
    ray.get(finished)  # raises what the job raised
    return finished
