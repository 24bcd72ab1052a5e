"""The allocation of workers, CPUs and GPUs to a run."""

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
    gpus_each = int(gpus >= count) if config.gpus_per_worker is None else config.gpus_per_worker
    if not shared and gpus_each * count > gpus:
        raise UserError(f"The run needs {count} GPUs and this machine has {gpus}. Set gpus_per_worker=0.")
    cpus_each = config.cpus_per_worker or (1 if shared else max(cpus // count, 1))
    allotted = {"workers": workers, "cpus_per_worker": cpus_each, "gpus_per_worker": gpus_each}
    return config.model_copy(update=allotted)
