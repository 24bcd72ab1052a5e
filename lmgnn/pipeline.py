"""The driver: from a config to a run folder."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.sources import downloads, load_dataset
from lmgnn.errors import UserError, WorkerLost
from lmgnn.models.pretrained import check_name
from lmgnn.results.display import Display
from lmgnn.results.folder import RunFolder, claim_folder, is_finished
from lmgnn.results.outputs import seed_runs, was_started
from lmgnn.results.phase import Phase
from lmgnn.results.settings import decisive
from lmgnn.results.summary import read_run
from lmgnn.results.writer import write_run
from lmgnn.runtime.group import Group
from lmgnn.runtime.start import Former, connect, memory_explained
from lmgnn.stages import Stages
from lmgnn.storage.places import Place
from lmgnn.tasks.metrics import choose_metric

MOST_LOSSES = 5  # of workers, in a row, without a new checkpoint between them


def alternate(run: Stages, config: Config) -> Iterator[Phase]:
    """Every method, as its sequence of phases. docs/methods.md describes them."""
    model, pseudo = run.pretrained(), config.pseudo_labels
    if config.method != "finetune":
        yield (phase := run.gnn_phase(0, model, run.gold))
        model = phase.model

    for round in range(1, 1 if config.method == "frozen" else config.rounds + 1):
        labels = run.pseudo_labels(phase, pseudo.weight) if config.method in ("ld", "glem") else run.gold
        yield (phase := run.encoder_phase(round, model, labels))
        model = phase.model

        labels = run.pseudo_labels(phase, pseudo.gnn_weight) if config.method == "glem" else run.gold
        yield (phase := run.gnn_phase(round, model, labels))
        model = phase.model


def read_data(config: Config, display: Display) -> Dataset:
    for download in downloads(config):
        with display.stage(f"download {download.path.name}") as watch:
            download.fetch(watch)
    with display.stage("read data"):
        data = load_dataset(config)
    display.say(*data.describe())
    if data.graph.edge_features is not None and config.gnn.name != "gat":
        display.say(f"Only gat reads edge features; {config.gnn.name} leaves them out.")
        return replace(data, graph=replace(data.graph, edge_features=None), edge_scaling=None)
    return data


def train(config: Config, display: Display | None = None) -> dict[str, Any]:
    """Train, or go on from the checkpoint in `config.output`. Returns what the run's metrics.json holds."""
    display = display or Display()
    if config.encoder.name is not None:
        check_name(config.encoder.name)
    with memory_explained(), ExitStack() as stack:
        folder = stack.enter_context(claim_folder(config.output, config.overwrite))
        data = read_data(config, display)
        config = config.model_copy(update={"metric": choose_metric(config.metric, data.valid)})
        folder.checkpoint.expect(decisive(config.model_dump(mode="json")) | {"input data": data.digest()})
        resuming = ", resuming its unfinished run" if folder.checkpoint.has_work() else ""
        display.say(f"Output: {config.output}{resuming}")
        with display.stage("start Ray" if config.workers != 0 else "start"):
            form = stack.enter_context(connect(config))
        metrics = _outlive_workers(form, data, folder, display)
    display.summary(metrics, config.output)
    return metrics


def train_seeds(config: Config, count: int) -> list[Place]:
    """One run for each of `count` seeds from `config.seed` on, in `output/seed-N`. Finished ones are kept."""
    runs = seed_runs(config, count)
    remaining = [run for run in runs if run.overwrite or not _is_done(run)]
    for run in remaining:
        with claim_folder(run.output, run.overwrite):
            pass  # find a taken folder now, not hours in
    for run in remaining:
        train(run)
    return [run.output for run in runs]


def _is_done(config: Config) -> bool:
    if not (is_finished(config.output) and was_started(config)):
        return False
    (display := Display()).say(f"{config.output} is finished. Checking that its data is the same.")
    return bool(read_run(config.output)[1]["digests"]["data"] == read_data(config, display).digest())


def _outlive_workers(form: Former, data: Dataset, folder: RunFolder, display: Display) -> dict[str, Any]:
    """After a loss, a new group goes on from the checkpoint, just as a new driver would."""
    losses, saved = 0, None
    while True:
        try:
            with ExitStack() as stack:
                with display.stage("start workers"):
                    group = stack.enter_context(form(losses > 0))
                display.say(group.describe())
                return _run(group, data, folder, display)
        except WorkerLost as lost:
            before, saved = saved, folder.checkpoint.names()
            if (losses := losses + 1 if saved == before else 1) == MOST_LOSSES:
                raise UserError(
                    f"Workers were lost {losses} times in a row without progress, which is often for lack of "
                    f"memory; `lmgnn train --dry-run` estimates the need. Ray says: {lost}"
                ) from lost
            display.say(f"A worker was lost. Forming a new group. Ray says: {lost}")


def _run(group: Group, data: Dataset, folder: RunFolder, display: Display) -> dict[str, Any]:
    run = Stages(group, data, folder.checkpoint, display)
    best = max(alternate(run, group.config), key=lambda phase: phase.record.valid)
    identity = folder.checkpoint.identity()
    metrics = {
        "metric": group.config.metric,
        "valid": best.record.valid,
        "test": run.score(best.logits, data.test),
        "best": {"name": best.record.name, "round": best.record.round},
        "phases": [asdict(record) for record in run.records],
        "stages": dict(display.seconds),
        "digests": {"data": identity["input data"], "encoder": identity.get("pretrained encoder")},
    }
    with display.stage("save"), folder.writing() as files:
        write_run(files, group, data, best, metrics)
    return metrics
