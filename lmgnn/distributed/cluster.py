"""Functions that form a group of actors on a Ray cluster, and tell a lost worker from a failed job."""

import logging
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import psutil
import pyarrow as pa
import ray
import torch
from ray import cloudpickle, exceptions
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy
from torch.distributed import DistError

from lmgnn.config import Config
from lmgnn.distributed.actors import Actors, WorkerActor
from lmgnn.distributed.group import WorkerFactory
from lmgnn.distributed.loopback import REPORTED_ONCE, environment, keeping_sigterm, restore_home
from lmgnn.distributed.ranks import Ranks
from lmgnn.distributed.resources import allot, visible_gpus
from lmgnn.errors import UserError, WorkerLost

T = TypeVar("T")
CONNECT_SECONDS = 10
REPLACEMENT_SECONDS = 30  # how long a group that lost a machine waits for another before it shrinks
PLACEMENT_SECONDS = 3
LOST = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.ActorUnschedulableError, DistError)


@contextmanager
def join_cluster(config: Config) -> Iterator[Config]:
    """Join the user's cluster, and yield the config with its resources filled in. The cluster stays up."""
    with environment(REPORTED_ONCE), ExitStack() as stack:
        if not ray.is_initialized():
            address = os.environ["RAY_ADDRESS"]
            try:
                if place := re.fullmatch(r"([\w.-]+):(\d+)", address):  # Ray would try for many minutes
                    socket.create_connection((place[1], int(place[2])), CONNECT_SECONDS).close()
                with keeping_sigterm():
                    stack.enter_context(ray.init(logging_level=logging.ERROR))
            except (OSError, ValueError, exceptions.AuthenticationError) as error:
                raise UserError(f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error
        total = ray.cluster_resources()
        yield allot(config, int(total.get("CPU", 0)), int(total.get("GPU", 0)), shared=True)


@contextmanager
def form_group(
    config: Config, make_worker: WorkerFactory, folder: Path, shared_folder: Path | None, may_shrink: bool
) -> Iterator[Actors]:
    """Reserve resources, start the workers and join them, through a file if they share a machine.

    `folder` is the one that the driver has started in.
    """
    handles = list[Any]()
    with _reservation(config, may_shrink) as reservation, ExitStack() as stack:
        size, missing = reservation.bundle_count, None
        if lacking := (config.workers or 0) - size:  # an autoscaler sees this, and starts machines for it
            stack.callback(remove_placement_group, missing := placement_group([_bundle(config)] * lacking))
        config = config.model_copy(update={"workers": size})
        if config.gnn.backbone and (module := sys.modules.get(config.gnn.backbone.__module__)):
            cloudpickle.register_pickle_by_value(module)  # the workers may be unable to import it
        try:
            for rank in range(size):
                actor = WorkerActor.options(  # type: ignore[attr-defined]
                    num_cpus=config.cpus_per_worker,
                    num_gpus=config.gpus_per_worker,
                    scheduling_strategy=PlacementGroupSchedulingStrategy(reservation, rank),
                )
                handles.append(actor.remote(config, Ranks(rank, size), make_worker))
            places = ray.get([handle.place.remote() for handle in handles])
            if size > 1:
                meeting = (
                    shared_folder / uuid4().hex
                    if shared_folder
                    else ray.get(handles[0].open_rendezvous.remote())
                )
                ray.get(
                    [
                        each.join.remote(meeting, visible_gpus(places, rank))
                        for rank, each in enumerate(handles)
                    ]
                )
            os.chdir(folder)  # a second Ray node on this machine replaces a job's folder by a new copy
            yield stack.enter_context(closing(Actors(config, handles, missing, [node for node, _ in places])))
        except exceptions.RayError as error:
            raise _translated(error, handles) from error


def run_apart(job: Callable[[], T], on_this_machine: bool) -> T:
    """Run `job` in a new process on the cluster, whose memory is returned when it ends."""

    def run() -> T:
        restore_home()
        torch.set_num_threads(psutil.cpu_count() or 1)
        pa.set_cpu_count(torch.get_num_threads())
        return job()

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Asking for a CPU keeps it off a head node that has none to offer, and little memory or disk.
    elsewhere = {"num_cpus": min(int(ray.available_resources().get("CPU", 0)), 1)}
    options: Any = {"num_cpus": 0, "scheduling_strategy": here} if on_this_machine else elsewhere
    try:
        result: T = ray.get(ray.remote(max_calls=1, max_retries=1, **options)(run).remote())
    except (exceptions.WorkerCrashedError, exceptions.NodeDiedError) as error:
        raise UserError(
            "The process that reads the input was killed twice, which is often for lack of memory. "
            "Tables need the least as Parquet or CSV."
        ) from error
    except exceptions.RayError as error:
        raise _translated(error, []) from error
    return result


def _translated(error: exceptions.RayError, handles: list[Any]) -> BaseException:
    cause = error.cause if isinstance(error, exceptions.RayTaskError) else error
    if isinstance(cause, UserError):
        return cause
    if isinstance(cause, exceptions.OutOfMemoryError | exceptions.ObjectStoreFullError):
        return MemoryError(_first_line(cause))
    if isinstance(cause, exceptions.OutOfDiskError):
        return UserError("Ray's object store is full, and so is the disk that it spills to. Free some of it.")
    try:  # a worker whose peer dies in a collective raises before Ray reports the death
        ray.get([handle.progress.remote() for handle in handles])
    except exceptions.RayActorError as death:
        cause = death
    if getattr(cause, "actor_init_failed", False):
        return UserError(f"A worker cannot start. Is lmgnn installed on every node? Ray says: {cause}")
    if isinstance(cause, LOST) or "gloo/transport" in str(cause):
        return WorkerLost(_first_line(cause))
    return error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


@contextmanager
def _reservation(config: Config, may_shrink: bool) -> Iterator[PlacementGroup]:
    assert config.workers
    bundle = _bundle(config)
    for size, seconds in _tries(config, bundle) if may_shrink else [(config.workers, config.wait_seconds)]:
        reservation = placement_group([bundle] * size)
        try:
            if reservation.wait(seconds):
                yield reservation
                return
        finally:
            remove_placement_group(reservation)  # which ends its actors
    free, total = (
        " and ".join(f"{resources.get(kind, 0):g} {kind}" for kind in bundle)
        for resources in (ray.available_resources(), ray.cluster_resources())
    )
    raise UserError(
        f"No room after {config.wait_seconds:g} s for {size} worker(s) of {config.cpus_per_worker} CPU and "
        f"{config.gpus_per_worker} GPU, each on one machine. The cluster has {total}, with {free} free. "
        "Lower workers, cpus_per_worker or gpus_per_worker, or raise wait_seconds."
    )


def _bundle(config: Config) -> dict[str, float]:
    return {"CPU": float(config.cpus_per_worker or 0), "GPU": float(config.gpus_per_worker or 0)}


def _tries(config: Config, bundle: dict[str, float]) -> Iterator[tuple[int, float]]:
    """Yield group sizes to try, each with a timeout: the full size, smaller sizes that may fit, then 1."""
    assert config.workers
    yield config.workers, min(REPLACEMENT_SECONDS, config.wait_seconds)
    total = ray.cluster_resources()
    most = min(int(total.get(kind, 0) // amount) for kind, amount in bundle.items() if amount)
    yield from ((size, PLACEMENT_SECONDS) for size in range(min(most, config.workers - 1), 1, -1))
    yield 1, config.wait_seconds
