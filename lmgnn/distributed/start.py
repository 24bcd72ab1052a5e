"""The choice of where workers run: on the user's cluster, on a private Ray instance, or without Ray."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from lmgnn.config import Config
from lmgnn.distributed.group import Group, InProcess, WorkerFactory
from lmgnn.distributed.loopback import private_ray
from lmgnn.distributed.resources import allot
from lmgnn.errors import UserError
from lmgnn.io.scratch import delete_abandoned, scratch_root

MAX_NODES_WITHOUT_RAY = 100_000
ON_A_CPU = "lower encoder.micro_batch_size or set encoder.checkpointing=true, and the run goes on"
ON_A_GPU = "lower encoder.max_length, or tune less of it with encoder.lora_rank or encoder.top_layers"

# Forms a group. Its argument says whether fewer workers than the config's will do.
GroupFactory = Callable[[bool], AbstractContextManager[Group]]


@contextmanager
def connect(
    config: Config, make_worker: WorkerFactory, num_nodes: float = math.inf
) -> Iterator[GroupFactory]:
    """Yield a factory of groups. By default, one worker on a graph of few `num_nodes` needs no Ray."""
    if config.workers != 0 and has_cluster():
        from lmgnn.distributed.cluster import form_group, join_cluster

        with join_cluster(config) as allotted:
            yield partial(form_group, allotted, make_worker, Path.cwd(), None)
        return

    if config.workers is None and num_nodes <= MAX_NODES_WITHOUT_RAY and torch.cuda.device_count() <= 1:
        config = config.model_copy(update={"workers": 0})
    config = allot(config, torch.get_num_threads(), torch.cuda.device_count())
    assert config.workers is not None and config.cpus_per_worker is not None
    if config.workers == 0:
        torch.set_num_threads(config.cpus_per_worker)
        yield lambda may_shrink: closing(InProcess(config, make_worker))
        return

    with private_ray(cpus=config.workers * config.cpus_per_worker) as home:
        from lmgnn.distributed.cluster import form_group

        yield partial(form_group, config, make_worker, Path.cwd(), home)
    delete_abandoned(scratch_root(config.scratch))  # of any worker that was killed


def check_resources(config: Config) -> None:
    """Refuse a run that needs more GPUs than this machine has, before it downloads and reads its data."""
    if config.workers == 0 or not has_cluster():
        allot(config, torch.get_num_threads(), torch.cuda.device_count())


def has_cluster() -> bool:
    """Return whether RAY_ADDRESS names a cluster, as it does in a Ray job, or the caller has started Ray."""
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local") or bool(ray and ray.is_initialized())


@contextmanager
def wrap_memory_errors() -> Iterator[None]:
    """Turn out-of-memory errors into a `UserError` with advice.

    This covers the workers too, since Ray raises a worker's error as a subclass of the error's own type.
    """
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        if not (on_gpu or isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
            raise
        raise UserError(
            f"A {'GPU' if on_gpu else 'machine'} ran out of memory; --dry-run estimates the need. For the "
            f"encoder, {ON_A_GPU if on_gpu else ON_A_CPU}. For the GNN, add workers, or lower gnn.batch_size "
            "or gnn.fanout."
        ) from error
