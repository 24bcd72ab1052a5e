"""The driver: from a config to a run folder."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.sources import downloads, load_dataset
from lmgnn.models.pretrained import check_name
from lmgnn.results.display import Display
from lmgnn.results.folder import claim_folder
from lmgnn.results.phase import Phase
from lmgnn.results.writer import write_run
from lmgnn.runtime.start import start_group
from lmgnn.stages import Stages
from lmgnn.tasks.metrics import choose_metric


def alternate(run: Stages, config: Config) -> Iterator[Phase]:
    """Every method, as its sequence of phases. docs/methods.md describes them."""
    model, pseudo = run.pretrained(), config.pseudo_labels
    if config.method != "finetune":
        yield (phase := run.gnn_phase(0, model, run.gold))
        model = phase.model

    for round in range(1, 1 if config.method == "frozen" else config.rounds + 1):
        labels = run.pseudo_labels(phase, pseudo.weight) if config.method in ("ld", "glem") else run.gold
        hop_labels = run.hop_labels(labels) if config.method == "ld" else None
        yield (phase := run.encoder_phase(round, model, labels, hop_labels))

        labels = run.pseudo_labels(phase, pseudo.gnn_weight) if config.method == "glem" else run.gold
        yield (phase := run.gnn_phase(round, phase.model, labels))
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
    """Train, write the run folder, and return what its metrics.json holds."""
    display = display or Display()
    if config.encoder.name is not None:
        check_name(config.encoder.name)
    with ExitStack() as stack:
        folder = stack.enter_context(claim_folder(config.output, config.overwrite))
        data = read_data(config, display)
        config = config.model_copy(update={"metric": choose_metric(config.metric, data.valid)})

        with display.stage("start workers"):
            group = stack.enter_context(start_group(config))
        display.say(group.describe())
        run = Stages(group, data, display)
        best = max(alternate(run, config), key=lambda phase: phase.record.valid)

        metrics = {
            "metric": config.metric,
            "valid": best.record.valid,
            "test": run.score(best.logits, data.test),
            "best": {"name": best.record.name, "round": best.record.round},
            "phases": [asdict(record) for record in run.records],
            "stages": dict(display.seconds),
        }
        with display.stage("save"):
            write_run(folder, group, data, best, metrics)
    display.summary(metrics, config.output)
    return metrics


def train_seeds(config: Config, count: int) -> list[Path]:
    """One run for each of `count` seeds from `config.seed` on, in `output/seed-N`."""
    folders = {seed: config.output / f"seed-{seed}" for seed in range(config.seed, config.seed + count)}
    for folder in folders.values():
        with claim_folder(folder, config.overwrite):
            pass  # find a taken folder now, not hours in
    for seed, folder in folders.items():
        train(config.model_copy(update={"seed": seed, "output": folder}))
    return list(folders.values())
