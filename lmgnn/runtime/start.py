"""Starting the group that a config asks for."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lmgnn.config import Config
from lmgnn.errors import UserError
from lmgnn.runtime.group import Group, InProcess
from lmgnn.runtime.loopback import private_ray
from lmgnn.runtime.resources import allot


@contextmanager
def start_group(config: Config) -> Iterator[Group]:
    try:
        with _group(config) as group:
            yield group
    except torch.OutOfMemoryError as error:  # Ray raises a worker's error as a subclass of its own type
        raise UserError(
            "A GPU ran out of memory. For the encoder, lower encoder.micro_batch_size or set "
            "encoder.checkpointing=true. For the GNN, lower gnn.batch_size or gnn.fanout."
        ) from error


@contextmanager
def _group(config: Config) -> Iterator[Group]:
    if config.workers != 0 and cluster_given():
        from lmgnn.runtime.actors import actors_on_cluster

        with actors_on_cluster(config) as group:
            yield group
        return

    config = allot(config, torch.get_num_threads(), torch.cuda.device_count())
    assert config.workers is not None and config.cpus_per_worker is not None
    if config.workers == 0:
        torch.set_num_threads(config.cpus_per_worker)
        yield InProcess(config)
        return

    with private_ray(cpus=config.workers * config.cpus_per_worker) as home:
        from lmgnn.runtime.actors import actors

        with actors(config, rendezvous=home / "rendezvous") as group:
            yield group


def cluster_given() -> bool:
    """Whether RAY_ADDRESS names a cluster, as it does in a Ray job, or the caller has started Ray."""
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local") or bool(ray and ray.is_initialized())
