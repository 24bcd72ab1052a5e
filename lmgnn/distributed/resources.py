"""The allocation of workers, CPUs and GPUs to a run."""

from collections.abc import Sequence

from lmgnn.config import Config
from lmgnn.errors import UserError


def allot(config: Config, cpus: int, gpus: int, shared: bool = False) -> Config:
    """Return `config` with its unset worker count and resources filled in from `cpus` and `gpus`.

    A `shared` cluster has other users and may still grow, so a run there takes only what it asks for.
    """
    workers = config.workers
    if workers is None:
        workers = 1 if shared or config.gpus_per_worker == 0 else max(gpus, 1)
    count = max(workers, 1)
    cpus_each, gpus_each, _ = divide(config, count, 0 if shared else cpus, gpus)
    if not shared and gpus_each * count > gpus:
        raise UserError(f"The run needs {count} GPUs and this machine has {gpus}. Set gpus_per_worker=0.")
    allotted = {"workers": workers, "cpus_per_worker": cpus_each, "gpus_per_worker": gpus_each}
    return config.model_copy(update=allotted)


def divide(config: Config, workers: int, cpus: int, gpus: int, runs: int = 1) -> tuple[int, int, int]:
    """Return the CPUs and the GPUs of each worker, and how many of `runs` equal runs fit at once."""
    gpus_each = int(gpus >= workers) if config.gpus_per_worker is None else config.gpus_per_worker
    at_once = min(runs, gpus // workers) if gpus_each else runs
    cpus_each = config.cpus_per_worker or max(cpus // (max(at_once, 1) * workers), 1)
    return cpus_each, gpus_each, max(min(at_once, cpus // (workers * cpus_each)), 1)


def visible_gpus(places: Sequence[tuple[str, str]], rank: int) -> str:
    """Return CUDA_VISIBLE_DEVICES for a worker, from each worker's machine and GPU.

    Its own GPU comes first, so that it is the default in every thread. NCCL must see the others on the
    machine to copy between them directly.
    """
    machine, own = places[rank]
    return ",".join([own, *(gpu for other, gpu in places if other == machine and gpu != own)])
