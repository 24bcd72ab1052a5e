"""A worker group made of Ray actors, with its arrays in Ray's object store or on their disks."""

import os
import socket
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import psutil
import ray
import torch
import torch.distributed as dist
from ray.exceptions import RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group_table

from lmgnn.config import Config
from lmgnn.distributed.group import Group, Part, Worker, WorkerFactory
from lmgnn.distributed.loopback import restore_home
from lmgnn.distributed.ranks import Ranks
from lmgnn.distributed.usage import Meter, Usage, private_bytes
from lmgnn.errors import UserError
from lmgnn.io.disk import SERVERS, Disk, FileRef, RemoteFileRef, Server, add_servers
from lmgnn.io.sharded import Ref

T = TypeVar("T")
POLL, CLOSE_SECONDS = 0.25, 20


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


@dataclass(frozen=True, eq=False)
class ActorServer:
    """The `Disk` of a `WorkerActor`."""

    handle: Any

    def start(self, method: str, *args: Any) -> Callable[[], Any]:
        return partial(_served, self.handle.serve.remote(method, *args))


def _served(result: Any) -> Any:
    try:
        return ray.get(result)
    except RayTaskError as error:
        if isinstance(error.cause, OSError | UserError):
            raise error.cause from None
        raise


@ray.remote(concurrency_groups={"progress": 1, "files": 4})  # type: ignore[call-overload]
class WorkerActor:
    def __init__(self, config: Config, ranks: Ranks, make_worker: WorkerFactory) -> None:
        restore_home()
        torch.set_num_threads(config.cpus_per_worker or 1)
        self.worker = make_worker(config, ranks)
        self.worker.report, self.worker.disk = self._note, Disk(config.scratch)
        self.state, self.meter = (0.0, ""), Meter()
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

    def folder(self) -> str:
        return str(self.worker.disk.folder.path)

    def meet(self, servers: dict[str, Server]) -> None:
        add_servers(servers)

    @ray.method(concurrency_group="files")
    def serve(self, method: str, *args: Any) -> Any:
        return getattr(self.worker.disk, method)(*args)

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
        """Run `job`. With `keep`, return its results as separate Ray objects, then an end marker.

        The marker has the results that are files, by position.
        """
        self.state = 0.0, ""
        results = job(self.worker, *args)
        self.state = 0.0, ""
        files = {number: each for number, each in enumerate(results) if isinstance(each, FileRef)}
        return (*results, files) if keep else None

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

    @ray.method(concurrency_group="progress")
    def usage(self) -> Usage:
        return self.meter.read()

    def _note(self, fraction: float, note: str) -> None:
        self.state = fraction, note


class Actors(Group):
    """A `Group` whose workers are Ray actors."""

    def __init__(
        self, config: Config, handles: list[Any], missing: PlacementGroup | None, machines: list[str]
    ) -> None:
        self.config, self.handles, self.machines = config, handles, machines
        self.spans_machines = set(machines) != {ray.get_runtime_context().get_node_id()}
        self.servers = [ActorServer(handle) for handle in handles]
        self._by_folder = dict(
            zip(ray.get([each.folder.remote() for each in handles]), self.servers, strict=True)
        )
        add_servers(self._by_folder)
        ray.get([each.meet.remote(self._by_folder) for each in handles])
        self._dropped: deque[str] = deque()  # files; a finaliser may run at any time, so it must not call Ray
        self.missing = missing  # a standing request for the workers that the group lacks

    def could_grow(self) -> bool:
        return self.missing is not None and placement_group_table(self.missing)["state"] == "CREATED"

    def usage(self) -> Usage:
        found = ray.get([handle.usage.remote() for handle in self.handles])
        by_machine = dict(zip(self.machines, found, strict=True))
        return sum(by_machine.values(), Usage(private_bytes(), max(each.worker_memory for each in found)))

    def put(self, value: T) -> Ref[T]:
        return RayRef(ray.put(value))

    def own(self, file: FileRef[T]) -> FileRef[T]:
        owned: FileRef[T] = RemoteFileRef(file.copies, file.kind)
        weakref.finalize(owned, self._dropped.extend, file.copies)
        return owned

    def close(self) -> None:
        """Delete the files of the workers that are still alive."""
        for folder in self._by_folder:
            del SERVERS[folder]
        closing = [handle.serve.remote("close") for handle in self.handles]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)

    def broadcast(self, job: Callable[[Worker], T]) -> Ref[T]:
        def single(worker: Worker) -> list[T]:
            return [job(worker)]

        self._delete_dropped()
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
        parts: list[Part],
        ranks: Sequence[Sequence[int]],
    ) -> Iterator[list[Ref[T]]]:
        unsent, stored = dict(enumerate(parts)), self.put(job)
        parts.clear()
        running: dict[Any, _Call] = {}  # by end marker
        done: dict[int, list[Ref[T]]] = {}
        for number in range(len(ranks)):
            self._send(stored, results, unsent, ranks, running)
            while number not in done:
                ends = ray.wait(list(running), timeout=POLL)[0]
                for end, files in zip(ends, ray.get(ends), strict=True):
                    done[running[end].number] = [
                        self.own(files[place]) if place in files else RayRef(ref)
                        for place, ref in enumerate(running[end].results)
                    ]
                    del running[end]
                self._send(stored, results, unsent, ranks, running)
                busy = (
                    [] if ends else [self.handles[call.rank].progress.remote() for call in running.values()]
                )
                count = len(ranks) - len(unsent) - len(running) + sum(share for share, _ in ray.get(busy))
                self.on_progress(count / len(ranks), "")
            yield done.pop(number)

    def _send(
        self,
        job: Ref[Any],
        results: int,
        unsent: dict[int, Any],
        ranks: Sequence[Sequence[int]],
        running: dict[Any, "_Call"],
    ) -> None:
        """Give each idle worker the first of the `unsent` parts that it may take."""
        self._delete_dropped()
        for rank in sorted(set(range(self.size)) - {call.rank for call in running.values()}):
            number = next((each for each in unsent if rank in ranks[each]), None)
            if number is not None:
                run = self.handles[rank].run_part.options(num_returns=results + 1)
                *refs, end = run.remote(job, part := unsent.pop(number))
                running[end] = _Call(number, rank, refs, part)
                for handle in () if unsent else self.handles:
                    handle.forget_job.remote()  # or its arrays would stay in the store

    def _delete_dropped(self) -> None:
        dropped = sorted(self._dropped.popleft() for _ in range(len(self._dropped)))
        for folder, paths in groupby(dropped, os.path.dirname):
            self._by_folder[folder].start("delete", list(paths))


class _Call(NamedTuple):
    number: int  # of its part
    rank: int
    results: list[Any]
    part: object  # held, so that its files outlive the call


def _checked(finished: list[Any]) -> list[Any]:
    ray.get(finished)  # raises what the job raised
    return finished
