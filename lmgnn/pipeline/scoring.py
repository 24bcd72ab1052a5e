"""The contents of a run's metrics.json. docs/run-folder.md describes them."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from lmgnn.artifacts.phase import Model, Phase
from lmgnn.config.recipes import Settings
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.metrics import roc_curve
from lmgnn.graph.devices import own_random_state
from lmgnn.inference.jobs import describe_device
from lmgnn.nn.backbones.registry import build_network
from lmgnn.pipeline.stages import Stages

MAX_SCORED = 2**23  # logits


def collect_metrics(
    run: Stages, data: Dataset, best: Phase, others: dict[str, Any], identity: Settings
) -> dict[str, Any]:
    """Score the `best` phase. `others` has the scores of the baselines."""
    config, display = run.config, run.display
    digests = {part: identity.get(f"digests.{part}") for part in ("data", "encoder")}
    metrics = {
        **({"rehearsal": True} if config.rehearsal else {}),
        **({"cut_short": True} if run.limit.has_cut else {}),
        "metric": config.metric,
        "valid": best.record.valid,
        "test": run.score(best.logits, data.test),
        "train": run.score(best.logits, data.train.sample(MAX_SCORED // run.target.width)),
        "in_distribution": run.score(best.logits, data.in_distribution) if data.in_distribution else None,
        **_every_score(run, data, best),
        "best": {"name": best.record.name, "round": best.record.round},
        "baselines": others,
        "blend": best.model.blend and best.model.blend.second,
        "phases": [asdict(record) for record in run.records],
        "parameters": _parameters(run, best.model),
        "hardware": f"{run.group.size} x {run.group.run_on_all(describe_device).get()}",
        "stages": dict(display.seconds),
        "digests": digests | {"split": data.split_digest()},
    }
    return metrics | _official_scores(run, data, best)


def _official_scores(run: Stages, data: Dataset, best: Phase) -> dict[str, Any]:
    """Return the scores from a published dataset's own evaluator, if the run has its split and its metric."""
    config, scores = run.config.data, {}
    is_official = config.split_by is None and not (
        config.targets or config.split_shares or run.config.rehearsal
    )
    if not (config.spec.evaluator and is_official and len(data.test)):
        return {}
    for name, part in {"valid": data.valid, "test": data.test}.items():
        if run.target.score(run.config.metric, logits := best.logits.take(part.rows), part.labels) is None:
            return {}
        metric, scores[name] = resolve(config.spec.evaluator)(
            config.name, run.target.in_units(logits), part.labels
        )
        if metric != run.config.metric:
            return {}
    return scores | {"evaluator": f"ogb {version('ogb')}"}


def _parameters(run: Stages, model: Model) -> int:
    """Count the weights of the encoder and of what predicts from it, without the blend."""
    with own_random_state():
        networks = [build_network(each.gnn.shape, each.config) for each in (model, *model.others)]
    count = sum(p.numel() for network in networks for p in network.parameters())
    if model.predictor == "linear" and model.head is not None:
        count = sum(each.size for each in model.head.get().values())
    return count + sum(each.encoder_parameters for each in model.by_embeddings)


def _every_score(run: Stages, data: Dataset, best: Phase) -> dict[str, Any]:
    """Return every applicable metric and the ROC curve, for the validation and test splits.

    A split with over `MAX_SCORED` logits is skipped, since ranking it would take minutes.
    """
    scores, curves = {}, {}
    for name, part in {"valid": data.valid, "test": data.test}.items():
        if 0 < len(part) * run.target.width <= MAX_SCORED:
            logits = best.logits.take(part.rows)
            scores[name] = {
                each: run.target.score(each, logits, part.labels) for each in run.task.metrics(data)
            }
            curves[name] = None if data.regression else roc_curve(logits, part.labels)
    return {"scores": scores, "roc_curve": curves}
