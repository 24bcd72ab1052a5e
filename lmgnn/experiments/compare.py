"""`lmgnn compare`: a run for every variant and seed.

The same command resumes, and a wider comparison reuses the runs that it shares with an earlier one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from lmgnn.artifacts.outputs import seed_runs, with_output
from lmgnn.artifacts.summary import read_run
from lmgnn.artifacts.trackers import check_trackers
from lmgnn.config import Config
from lmgnn.config.identity import FILES, INCIDENTAL, result_settings
from lmgnn.config.unread import EMBEDDING
from lmgnn.distributed.trials import attempt, ray_for, run_trials
from lmgnn.errors import UserError
from lmgnn.experiments.grid import Variant
from lmgnn.experiments.seeds import unfinished
from lmgnn.io.digest import digest
from lmgnn.io.paths import AnyPath, names_in, wrap_io_errors
from lmgnn.pipeline import driver
from lmgnn.pipeline.ingest import check_data
from lmgnn.report.console import ConsoleLog

Metrics = dict[str, Any]


def compare(
    variants: Sequence[Variant], seeds: int, folder: AnyPath, display: ConsoleLog
) -> list[list[Metrics] | None]:
    """Train every variant with every seed. Return each one's metrics by seed, or None if a run failed."""
    with wrap_io_errors("read", folder):
        grid = [seed_runs(_placed(variant, folder), seeds) for variant in variants]
    remaining = unfinished([run for runs in zip(*grid, strict=True) for run in runs])
    labels = {run.output: variant.label for variant, runs in zip(variants, grid, strict=True) for run in runs}
    display.say(f"{len(labels)} runs in {folder}, of which {len(labels) - len(remaining)} are finished.")

    for run in {(run.data, run.encoder.name is None, run.trackers): run for run in remaining}.values():
        check_trackers(run)
        check_data(run, ConsoleLog.silent())

    on_ray, failed = any(run.workers != 0 for run in remaining), set()
    each: Any = run_trials if on_ray else _in_turn
    with ray_for(remaining) if on_ray else nullcontext():
        with display.stage("shared work"):
            for _, result in each(driver.fill_cache, _one_for_each_embedding(remaining)):
                if isinstance(result, UserError):
                    raise result
        for number, (run, result) in enumerate(each(_train_quietly, remaining), 1):
            failed |= {run.output} if isinstance(result, UserError) else set()
            outcome = f"failed. {result}" if isinstance(result, UserError) else f"valid {result['valid']:.4f}"
            display.say(f"{number}/{len(remaining)} {labels[run.output]}, seed {run.seed}: {outcome}")
    return [
        None if failed & {run.output for run in runs} else [read_run(run.output)[1] for run in runs]
        for runs in grid
    ]


def _placed(variant: Variant, folder: AnyPath) -> Config:
    """Return the variant's config with its output in a subfolder that ends in the digest of its settings.

    An existing subfolder with that digest is reused. A new one is named after the variant's choices.
    """
    settings = result_settings(variant.config.model_dump(mode="json")) | {"seed": None}
    settings |= {key: value for key, value in variant.choices.items() if key in FILES | INCIDENTAL}
    end = f"-{digest(settings)[:8]}"
    new = re.sub(r"[^\w.=-]+", "_", variant.label, flags=re.ASCII)[-100:] + end
    name = next((name for name in names_in(folder) if name.endswith(end)), new)
    return with_output(variant.config.model_copy(update={"output": folder / name}), "", None)


def _one_for_each_embedding(runs: Sequence[Config]) -> list[Config]:
    """Return one run for each distinct set of pretrained embeddings, to fill the cache with.

    Otherwise runs that start together would each embed the same texts, and only some runs' times would
    include that.
    """
    keys = {"name", *EMBEDDING.split()}
    shared = [run for run in runs if run.cache and run.encoder.name]
    return list({(run.data, *run.encoder.model_dump(include=keys).values()): run for run in shared}.values())


def _in_turn(job: Callable[[Config], Any], runs: Sequence[Config]) -> Iterator[tuple[Config, Any]]:
    return ((run, attempt(job, run)) for run in runs)


def _train_quietly(config: Config) -> Metrics:
    return driver.train(config, ConsoleLog.silent())
