"""The driver, which runs the stages of training from a config to a run folder."""

import math
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.artifacts.folder import RunFolder, claim_folder
from lmgnn.artifacts.outputs import as_begun
from lmgnn.artifacts.phase import Model, Phase
from lmgnn.artifacts.trackers import trackers
from lmgnn.artifacts.writer import write_run
from lmgnn.config import Config, GNNConfig
from lmgnn.config.identity import differences, identity_settings
from lmgnn.config.recipes import Settings
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.tables import Tables
from lmgnn.datasets.published import downloads
from lmgnn.distributed.group import Group
from lmgnn.distributed.start import GroupFactory, check_resources, connect, wrap_memory_errors
from lmgnn.errors import RoomToGrow, UserError, WorkerLost
from lmgnn.graph.devices import own_random_state
from lmgnn.inference.encoding import encoder_files
from lmgnn.io.cache import Cache
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.pretrained import check_name
from lmgnn.pipeline.arrays import RunStorage
from lmgnn.pipeline.evidence import report
from lmgnn.pipeline.rounds import blend, run_rounds
from lmgnn.pipeline.scoring import collect_metrics
from lmgnn.pipeline.search import fetch_further_encoders, search
from lmgnn.pipeline.stages import Stages
from lmgnn.pipeline.time_limit import TimeLimit
from lmgnn.report.console import BASELINES, ConsoleLog
from lmgnn.tasks.loading import load_dataset
from lmgnn.tasks.task import choose_metric
from lmgnn.training.state import TrainerState
from lmgnn.training.worker import Worker

T = TypeVar("T")
REHEARSAL = "A rehearsal: each phase takes two steps, and most texts are not embedded. Scores mean nothing."
MAX_LOSSES = 5  # worker failures in a row, with nothing saved between them


def read_data(config: Config, display: ConsoleLog, tables: Tables | None = None) -> Dataset:
    """Download and load the dataset, or build it from `tables`, and check it against the config."""
    for download in downloads(config):
        with display.stage(f"download {download.path.name}") as watch:
            download.fetch(watch)
    with display.stage("read data"):
        data = load_dataset(config, tables)
    display.say(*data.describe())
    if data.graph.edge_features is not None and not config.reads_edge_features:
        display.say(f"Only gat passes edge features in its messages; {config.gnn.name} leaves them out.")
        graphs = {id(g): replace(g, edge_features=None) for g in (data.graph, *data.messages.values())}
        data = replace(
            data, graph=graphs[id(data.graph)], messages={k: graphs[id(g)] for k, g in data.messages.items()}
        )
    if config.debias.spec.path:
        display.say(*resolve(config.debias.spec.path).check(config.debias.name, data))
    if data.regression and config.scr.weight:
        raise UserError(
            "SCR needs the confidence of a class, so it does not fit regression. Set scr.weight=0."
        )
    return data


def train(
    config: Config, display: ConsoleLog | None = None, score_test: bool = True, tables: Tables | None = None
) -> dict[str, Any]:
    """Train, or resume from the checkpoint in `config.output`. Return the contents of metrics.json.

    Without `score_test`, the test split is emptied. `tables` are used in place of the config's files.
    """
    display = display or ConsoleLog()
    limit = TimeLimit(display, time.monotonic() + (config.time_limit or math.inf))
    check_resources(config)
    if config.encoder.name is not None:
        check_name(config.encoder.name)
    with wrap_memory_errors(), own_random_state(), ExitStack() as stack:
        folder = stack.enter_context(claim_folder(config.output, config.overwrite))
        config, data, identity = _read_for(folder.checkpoint, config, display, tables)
        fetch_further_encoders(config)
        folder.checkpoint.expect(identity)
        resuming = ", resuming its unfinished run" if folder.checkpoint.has_work() else ""
        display.say(f"Output: {config.output}{resuming}", *[REHEARSAL] * config.rehearsal)
        storage = RunStorage(
            folder.checkpoint, Cache(config.cache, display.say).probed() if config.cache else None
        )
        if not score_test:
            data = replace(data, test=data.test.sample(0))
        listeners = stack.enter_context(trackers(config))
        with display.stage("start"):
            form_group = stack.enter_context(connect(config, Worker, data.graph.num_nodes))
        metrics = _with_recovery(
            form_group,
            storage,
            display,
            lambda group: _run(Stages(group, data, storage, display, listeners, limit), data, folder),
        )
        for tracker in listeners:
            tracker.finish(metrics)
    if config.rehearsal:
        display.say(f"\nThe rehearsal has passed. Its model is of no use, so {config.output} can be deleted.")
    else:
        display.summary(metrics, config.output)
    return metrics


def _read_for(
    checkpoint: Checkpoint, config: Config, display: ConsoleLog, tables: Tables | None
) -> tuple[Config, Dataset, Settings]:
    """Return the config with its metric, the data, and the identity of the run for its checkpoint.

    An unfinished run of an earlier format resumes with that format's defaults, unless it is being replaced.
    """

    def read(config: Config) -> tuple[Config, Dataset, Settings]:
        data = read_data(config, display, tables)
        config = config.model_copy(update={"metric": choose_metric(config, data)})
        own = {"gnn.backbone": config.gnn.backbone.__qualname__} if config.gnn.backbone else {}
        digests = {"digests.data": data.digest(), "digests.split": data.split_digest()}
        return config, data, identity_settings(config.model_dump(mode="json")) | own | digests

    begun = as_begun(config, checkpoint.identity()) if checkpoint.has_work() else config
    found = read(begun)
    is_replaced = config.overwrite and differences(checkpoint.identity(), found[2])
    return read(config) if begun is not config and is_replaced else found


def fill_cache(config: Config) -> None:
    """Tokenise and embed, so that later runs find both in the cache."""
    assert config.cache is not None and config.encoder.name is not None
    check_name(config.encoder.name)
    display = ConsoleLog.silent()
    cache = Cache(config.cache, display.say).probed()
    config = config.model_copy(update={"gnn": GNNConfig(), "method": "frozen"})  # which need nothing more
    with wrap_memory_errors(), TemporaryDirectory(prefix="lmgnn-") as aside:
        data, storage = read_data(config, display), RunStorage(Checkpoint(Path(aside)), cache)
        with connect(config, Worker, data.graph.num_nodes) as form_group:
            _with_recovery(
                form_group, storage, display, lambda group: Stages(group, data, storage, display).pretrained
            )


def _with_recovery(
    form_group: GroupFactory, storage: RunStorage, display: ConsoleLog, work: Callable[[Group], T]
) -> T:
    """Call `work` on a group of workers. If one is lost, call it again on a new group.

    `work` resumes from the checkpoint, just as it would under a new driver.
    """
    losses: list[object] = []  # the storage's state at each loss
    while True:
        try:
            with ExitStack() as stack:
                with display.stage("start workers"):
                    group = stack.enter_context(form_group(bool(losses)))
                display.say(group.describe())
                return work(group)
        except RoomToGrow:
            display.say("The cluster has room for every worker again. Forming a new group.")
        except WorkerLost as lost:
            losses.append(storage.state())
            if losses.count(losses[-1]) == MAX_LOSSES:
                raise UserError(
                    f"Workers were lost {MAX_LOSSES} times without progress, which is often for lack of "
                    f"memory; --dry-run estimates the need. Ray says: {lost}"
                ) from lost
            display.say(f"A worker was lost. Forming a new group. Ray says: {lost}")


def _run(run: Stages, data: Dataset, folder: RunFolder) -> dict[str, Any]:
    """Run the baselines, the phases and the blend. Save the best phase, and return the metrics."""
    config, display, pretrained = run.config, run.display, run.pretrained.vectors
    has_baselines = run.task.has_baselines
    baselines = (
        {"text": run.blender.text, "label_propagation": run.blender.propagation} if has_baselines else {}
    )
    for key, each in baselines.items():
        display.say(f"{BASELINES[key].capitalize()}: valid {config.metric} {each.valid:.4f}")

    result, frozen = run_rounds(run)
    if config.quality == "best" and frozen and run.may_start("the search"):
        searched = blend(run, search(run, result.unblended, frozen.unblended))
        if run.merit(searched.blended.record.valid) >= run.merit(frozen.blended.record.valid):
            result = searched
    best, unblended = result.blended, result.unblended
    others = {
        key: {"valid": each.valid, "test": run.score(each, data.test)} for key, each in baselines.items()
    }
    if frozen and config.method_spec.tunes_encoder:
        others["frozen"] = _scores(run, run.best_of([frozen.blended, frozen.unblended]), data)
    if config.blend:
        others["unblended"] = _scores(run, unblended, data)
        best = run.finish("blend", best.record.round, best.model, best.logits, TrainerState())
        best = run.best_of([best, unblended])

    metrics = collect_metrics(run, data, best, others, folder.checkpoint.identity())
    with display.stage("save"), folder.writing() as files:
        _save(files, run, data, best, metrics)
    if config.report:
        try:
            folder.add_report(report(run, metrics, best, baselines, pretrained))
        except Exception:  # whatever the cause, the run is complete without its report
            display.say(f"The run is saved without its report, which failed:\n{traceback.format_exc()}")
    return metrics


def _scores(run: Stages, phase: Phase, data: Dataset) -> dict[str, float | None]:
    return {"valid": phase.record.valid, "test": run.score(phase.logits, data.test)}


def _save(folder: Path, run: Stages, data: Dataset, best: Phase, metrics: dict[str, Any]) -> None:
    def files(
        model: Model,
    ) -> dict[str, Array]:  # through the store, since a worker may be on another machine
        (stored,) = run.group.using(encoder=model.config.encoder).map_by_rank(encoder_files, [model.encoder])
        return stored.get()

    encoders = map(files, best.model.by_embeddings if run.config.encoder.name else [])
    arrays, predictions = run.task.arrays_to_save(best.model), run.task.prediction_tables(best.logits)
    write_run(folder, run.config, data, best.model, encoders, predictions, arrays, metrics)
