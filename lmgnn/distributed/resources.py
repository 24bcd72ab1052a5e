"""How many workers a run gets, and what each of them has."""

from lmgnn.config import Config
from lmgnn.errors import UserError


def allot(config: Config, cpus: int, gpus: int, shared: bool = False) -> Config:
    """Fill in what `config` leaves open, from what the machine or cluster has.

    A `shared` cluster is not ours to fill, and may still grow: a run there takes only what it asks for.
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
