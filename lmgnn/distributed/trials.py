"""Parallel execution of whole runs on Ray."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from lmgnn.config import Config
from lmgnn.distributed.loopback import private_ray, restore_home
from lmgnn.distributed.resources import divide
from lmgnn.distributed.start import has_cluster
from lmgnn.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class TrialResources:
    """The resources of each of several runs, and how many run at once."""

    workers: int
    cpus: int  # of each worker
    gpus: int
    at_once: int

    @classmethod
    def of(cls, config: Config, runs: int, cpus: int, gpus: int) -> "TrialResources":
        workers = config.workers or 1
        return cls(workers, *divide(config, workers, cpus, gpus, runs))

    @property
    def resources(self) -> dict[str, int]:
        """Return the Ray resources of a run's own process.

        A single worker runs inside that process. Several workers reserve a placement group of their own.
        """
        return {"CPU": self.cpus, "GPU": self.gpus} if self.workers == 1 else {"CPU": 0, "GPU": 0}

    def enter(self, config: Config) -> Config:
        """Restore HOME in the run's process, and return `config` with these resources."""
        restore_home()
        workers = 0 if self.workers == 1 else self.workers
        return config.model_copy(
            update={"workers": workers, "cpus_per_worker": self.cpus, "gpus_per_worker": self.gpus}
        )


@contextmanager
def ray_for(configs: Sequence[Config]) -> Iterator[None]:
    """Join the user's cluster, or start a private Ray instance with room for the largest run."""
    if has_cluster():
        from lmgnn.distributed.cluster import join_cluster

        with join_cluster(configs[0]):
            yield
        return
    if any((each.workers or 1) * (each.gpus_per_worker or 0) > torch.cuda.device_count() for each in configs):
        raise UserError("The runs need more GPUs than this machine has. Set gpus_per_worker=0.")
    needs = [(each.workers or 1) * (each.cpus_per_worker or 1) for each in configs]
    with private_ray(cpus=max(torch.get_num_threads(), *needs)):
        yield


def trial_resources(config: Config, runs: int) -> TrialResources:
    import ray

    total = ray.cluster_resources()
    return TrialResources.of(config, runs, int(total.get("CPU", 0)), int(total.get("GPU", 0)))


def run_trials(
    job: Callable[[Config], T], configs: Sequence[Config]
) -> Iterator[tuple[Config, T | UserError]]:
    """Yield each config with its result or error as it finishes. Ray restarts a job whose process dies."""
    import ray

    @ray.remote
    def trial(config: Config, share: TrialResources) -> T | UserError:
        return attempt(job, share.enter(config))

    shares = [trial_resources(config, len(configs)) for config in configs]
    waiting, running = list(zip(configs, shares, strict=True)), dict[Any, Config]()
    while waiting or running:
        while waiting and len(running) < min(share.at_once for share in shares):
            config, share = waiting.pop(0)
            options = {"num_cpus": share.resources["CPU"], "num_gpus": share.resources["GPU"]}
            running[trial.options(**options).remote(config, share)] = config
        (finished,), _ = ray.wait(list(running))
        try:
            yield running[finished], ray.get(finished)
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
            advice = "A higher cpus_per_worker runs fewer at once."
            yield running[finished], UserError(f"Its process kept dying, often for lack of memory. {advice}")
        del running[finished]


def attempt(job: Callable[[Config], T], config: Config) -> T | UserError:
    try:
        return job(config)
    except UserError as error:
        return error
    except Exception:  # one failed run must not stop the others
        return UserError(traceback.format_exc())
