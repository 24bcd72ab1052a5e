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
from lmgnn.artifacts.phase import Phase
from lmgnn.artifacts.trackers import trackers
from lmgnn.config import Config, GNNConfig
from lmgnn.config.identity import differences, identity_settings
from lmgnn.config.recipes import Settings
from lmgnn.data.tables import Tables
from lmgnn.distributed.group import Group
from lmgnn.distributed.recovery import with_recovery
from lmgnn.distributed.start import GroupFactory, check_resources, connect, wrap_memory_errors
from lmgnn.graph.devices import own_random_state
from lmgnn.io.cache import Cache
from lmgnn.nn.encoders.pretrained import check_name
from lmgnn.pipeline.evidence import report
from lmgnn.pipeline.ingest import GraphStore, Source, download, is_large_input, open_data
from lmgnn.pipeline.rounds import blend, run_rounds
from lmgnn.pipeline.saving import save_run
from lmgnn.pipeline.scoring import collect_metrics
from lmgnn.pipeline.search import fetch_further_encoders, search
from lmgnn.pipeline.stages import Stages
from lmgnn.pipeline.storage import RunStorage
from lmgnn.pipeline.time_limit import TimeLimit
from lmgnn.report.console import BASELINES, ConsoleLog
from lmgnn.tasks.task import choose_metric
from lmgnn.training.state import TrainerState
from lmgnn.training.worker import Worker

T = TypeVar("T")
REHEARSAL = "A rehearsal: each phase takes two steps, and most texts are not embedded. Scores mean nothing."
RESOURCES = ("workers", "cpus_per_worker", "gpus_per_worker")  # the settings that a group fills in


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
        storage = RunStorage(folder.checkpoint, _cache(config, display))
        download(config, display)
        workers = _Workers(config, display, stack, tables is None and is_large_input(config))
        config, source, identity = _read_for(storage, config, display, tables, workers.on_ray)
        fetch_further_encoders(config)
        folder.checkpoint.expect(identity)
        folder.checkpoint.keep_only_store(source.files.folder if isinstance(source, GraphStore) else None)
        resuming = ", resuming its unfinished run" if folder.checkpoint.has_work() else ""
        display.say(f"Output: {config.output}{resuming}", *[REHEARSAL] * config.rehearsal)
        if not score_test:
            source = replace(
                source, manifest=replace(source.manifest, sizes=source.manifest.sizes | {"test": 0})
            )
        listeners = stack.enter_context(trackers(config))
        metrics = workers.run(
            config,
            source,
            storage,
            lambda group: _run(Stages(group, source, storage, display, listeners, limit), folder),
        )
        for tracker in listeners:
            tracker.finish(metrics)
    if config.rehearsal:
        display.say(f"\nThe rehearsal has passed. Its model is of no use, so {config.output} can be deleted.")
    else:
        display.summary(metrics, config.output)
    return metrics


def _read_for(
    storage: RunStorage, config: Config, display: ConsoleLog, tables: Tables | None, on_ray: bool
) -> tuple[Config, Source, Settings]:
    """Return the config with its metric, the data, and the identity of the run for its checkpoint.

    An unfinished run of an earlier format resumes with that format's defaults, unless it is being replaced.
    """

    checkpoint = storage.checkpoint

    def read(config: Config) -> tuple[Config, Source, Settings]:
        source = open_data(config, display, checkpoint, storage.cache, tables, on_ray)
        config = config.model_copy(update={"metric": choose_metric(config, source.manifest)})
        own = {"gnn.backbone": config.gnn.backbone.__qualname__} if config.gnn.backbone else {}
        digests = {f"digests.{name}": source.manifest.digests[name] for name in ("data", "split")}
        return config, source, identity_settings(config.model_dump(mode="json")) | own | digests

    begun = as_begun(config, checkpoint.identity()) if checkpoint.has_work() else config
    found = read(begun)
    is_replaced = config.overwrite and differences(checkpoint.identity(), found[2])
    return read(config) if begun is not config and is_replaced else found


def fill_cache(config: Config) -> None:
    """Tokenise and embed, so that later runs find both in the cache."""
    assert config.cache is not None and config.encoder.name is not None
    check_name(config.encoder.name)
    display = ConsoleLog.silent()
    config = config.model_copy(update={"gnn": GNNConfig(), "method": "frozen"})  # which need nothing more
    with wrap_memory_errors(), TemporaryDirectory(prefix="lmgnn-") as aside, ExitStack() as stack:
        storage = RunStorage(Checkpoint(Path(aside)), _cache(config, display))
        source = open_data(config, display, storage.checkpoint, storage.cache)
        workers = _Workers(config, display, stack)
        workers.run(config, source, storage, lambda group: Stages(group, source, storage, display).pretrained)


def _cache(config: Config, display: ConsoleLog) -> Cache | None:
    return Cache(config.cache, display.say, config.cache_limit * 1e9).probed() if config.cache else None


class _Workers:
    """The driver's connection to where its workers run, which for a large input is made before reading."""

    def __init__(self, config: Config, display: ConsoleLog, stack: ExitStack, early: bool = False) -> None:
        self.config, self.display, self.stack = config, display, stack
        self.on_ray = early and config.workers != 0
        self.form_group = self._connect(math.inf) if self.on_ray else None

    def run(self, config: Config, source: Source, storage: RunStorage, work: Callable[[Group], T]) -> T:
        """Call `work` on a group of workers with the settings of `config`, and recover from their loss."""
        settings = {name: value for name, value in config if name not in RESOURCES}
        settings["storage"] = "disk" if isinstance(source, GraphStore) else "memory"
        form_group = self.form_group or self._connect(source.manifest.num_nodes)
        result = with_recovery(
            form_group, self.display, lambda group: work(group.using(**settings)), storage.state
        )
        if storage.cache:
            storage.cache.trim()
        return result

    def _connect(self, num_nodes: float) -> GroupFactory:
        with self.display.stage("start"):
            return self.stack.enter_context(connect(self.config, Worker, num_nodes))


def _run(run: Stages, folder: RunFolder) -> dict[str, Any]:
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
    others = {key: {"valid": each.valid, "test": run.score(each, "test")} for key, each in baselines.items()}
    if frozen and config.method_spec.tunes_encoder:
        others["frozen"] = _scores(run, run.best_of([frozen.blended, frozen.unblended]))
    if config.blend:
        others["unblended"] = _scores(run, unblended)
        best = run.finish("blend", best.record.round, best.model, best.logits, TrainerState())
        best = run.best_of([best, unblended])

    metrics = collect_metrics(run, best, others, folder.checkpoint.identity())
    with run.arrays.stage("save"):
        save_run(run, folder, best, metrics)
    if config.report:
        try:
            folder.add_report(report(run, metrics, best, baselines, pretrained))
        except Exception:  # whatever the cause, the run is complete without its report
            display.say(f"The run is saved without its report, which failed:\n{traceback.format_exc()}")
    return metrics


def _scores(run: Stages, phase: Phase) -> dict[str, float | None]:
    return {"valid": phase.record.valid, "test": run.score(phase.logits, "test")}
