"""The contents of a run's metrics.json. docs/run-folder.md describes them."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from lmgnn.artifacts.phase import Model, Phase
from lmgnn.config import Metric
from lmgnn.config.recipes import Settings
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Examples
from lmgnn.data.metrics import roc_curve
from lmgnn.data.targets import Regression, TargetType
from lmgnn.graph.devices import own_random_state
from lmgnn.inference.jobs import describe_device
from lmgnn.inference.scoring import MAX_SCORED, score_split
from lmgnn.io.sharded import LocalRef, Ref, RowSource
from lmgnn.nn.backbones.registry import build_network
from lmgnn.pipeline.stages import Stages
from lmgnn.training.worker import Worker


def collect_metrics(run: Stages, best: Phase, others: dict[str, Any], identity: Settings) -> dict[str, Any]:
    """Score the `best` phase. `others` has the scores of the baselines."""
    config, display, data = run.config, run.display, run.data
    train = data.train.sample(MAX_SCORED // run.target.width)
    digests = {part: identity.get(f"digests.{part}") for part in ("data", "encoder")}
    metrics = {
        **({"rehearsal": True} if config.rehearsal else {}),
        **({"cut_short": True} if run.limit.has_cut else {}),
        "metric": config.metric,
        "valid": best.record.valid,
        "test": run.score(best.logits, "test"),
        "train": score_split(
            run.group, run.target, best.logits, LocalRef(train), len(train), run.arrays.predicted
        ),
        "in_distribution": run.score(best.logits, "in_distribution"),
        **_every_score(run, best),
        "best": {"name": best.record.name, "round": best.record.round},
        "baselines": others,
        "blend": best.model.blend and best.model.blend.second,
        "phases": [asdict(record) for record in run.records],
        "parameters": _parameters(run, best.model),
        "hardware": f"{run.group.size} x {run.group.run_on_all(describe_device).get()}",
        "stages": dict(display.seconds),
        "usage": {name: asdict(each) for name, each in display.usage.items()},
        "digests": digests | {"split": data.digests["split"]},
    }
    return metrics | _official_scores(run, best)


def _official_scores(run: Stages, best: Phase) -> dict[str, Any]:
    """Return the scores from a published dataset's own evaluator, if the run has its split and its metric."""
    config = run.config.data
    is_official = config.split_by is None and not (
        config.targets or config.split_shares or run.config.rehearsal
    )
    if not (config.spec.evaluator and is_official and run.data.sizes["test"]):
        return {}
    scores = {
        name: run.group.run_once(_evaluate, run.target, best.logits, run.arrays.splits[name]).get()
        for name in ("valid", "test")
    }
    return {} if None in scores.values() else scores | {"evaluator": f"ogb {version('ogb')}"}


def _evaluate(worker: Worker, target: TargetType, rows: RowSource, examples: Ref[Examples]) -> float | None:
    config, part = worker.config, examples.get()
    if target.score(config.metric, logits := rows.take(part.rows), part.labels) is None:
        return None
    metric, score = resolve(str(config.data.spec.evaluator))(
        config.data.name, target.in_units(logits), part.labels
    )
    return float(score) if metric == config.metric else None


def _parameters(run: Stages, model: Model) -> int:
    """Count the weights of the encoder and of what predicts from it, without the blend."""
    with own_random_state():
        networks = [build_network(each.gnn.shape, each.config) for each in (model, *model.others)]
    count = sum(p.numel() for network in networks for p in network.parameters())
    if model.predictor == "linear" and model.head is not None:
        count = sum(each.size for each in model.head.get().values())
    return count + sum(each.encoder_parameters for each in model.by_embeddings)


def _every_score(run: Stages, best: Phase) -> dict[str, Any]:
    """Return every applicable metric and the ROC curve, for the validation and test splits.

    A split with over `MAX_SCORED` logits is skipped, since ranking it would take minutes.
    """
    scores, curves, metrics = {}, {}, run.task.metrics(run.data)
    for name in ("valid", "test"):
        if 0 < run.data.sizes[name] * run.target.width <= MAX_SCORED:
            found = run.group.run_once(
                _score_by_all, run.target, best.logits, run.arrays.splits[name], metrics
            )
            scores[name], curves[name] = found.get()
    return {"scores": scores, "roc_curve": curves}


def _score_by_all(
    worker: Worker, target: TargetType, rows: RowSource, examples: Ref[Examples], metrics: list[Metric]
) -> tuple[dict[str, float | None], list[float] | None]:
    logits, labels = rows.take(examples.get().rows), examples.get().labels
    curve = None if isinstance(target, Regression) else roc_curve(logits, labels)
    return {each: target.score(each, logits, labels) for each in metrics}, curve
