"""Training over several seeds in one folder. Finished runs are not repeated."""

from collections.abc import Sequence

from lmgnn.artifacts.folder import claim_folder, is_finished
from lmgnn.artifacts.outputs import as_begun, seed_runs, stored_settings, was_started
from lmgnn.artifacts.summary import read_run
from lmgnn.config import Config, Metric
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.fingerprint import fingerprint
from lmgnn.nn.encoders.pretrained import check_name
from lmgnn.pipeline.driver import train
from lmgnn.pipeline.ingest import check_data
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.task import choose_metric


def train_seeds(config: Config, count: int) -> list[AnyPath]:
    """Train `count` seeds from `config.seed` on, each in `output/seed-N`, and return their folders.

    Finished runs are kept.
    """
    if is_finished(config.output):
        raise UserError(f"{config.output} holds a single run. Choose another output for several seeds.")
    if not config.overwrite:  # all seeds share the defaults that the first began with
        config = as_begun(config, stored_settings(seed_runs(config, 1)[0].output))
    runs = seed_runs(config, count)
    for run in unfinished(runs):
        train(run)
    return [run.output for run in runs]


def unfinished(runs: Sequence[Config]) -> list[Config]:
    """Return the runs that are not finished yet. Check their folders now, so that a taken one fails early."""
    contents: dict[object, tuple[Metric, dict[str, str | None]]] = {}

    def is_done(run: Config) -> bool:
        if run.overwrite or not (is_finished(run.output) and was_started(run)):
            return False
        if (key := (run.data, run.encoder.name, run.metric)) not in contents:
            contents[key] = content_of(run, ConsoleLog.silent())
        (metric, digests), metrics = contents[key], read_run(run.output)[1]
        return bool(metrics["metric"] == metric and digests.items() <= metrics["digests"].items())

    remaining = [run for run in runs if not is_done(run)]
    for run in remaining:
        with claim_folder(run.output, run.overwrite):
            pass
    return remaining


def content_of(config: Config, display: ConsoleLog) -> tuple[Metric, dict[str, str | None]]:
    """Return what the settings do not fix: the metric, and digests of the data and the pretrained encoder."""
    data = check_data(config, display)
    if config.encoder.name is not None:
        check_name(config.encoder.name)
    encoder = fingerprint(Encoder(config.encoder)).content if config.encoder.name else None
    return choose_metric(config, data), {"data": data.digests["data"], "encoder": encoder}
