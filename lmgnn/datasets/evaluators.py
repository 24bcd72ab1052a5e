"""The official scores of OGB's datasets, from the evaluators of the `ogb` package.

Each function takes the dataset's name, the outputs [examples, width] in the labels' units, and
`Examples.labels`. It returns OGB's metric, under lmgnn's name for it, and the score.
"""

from typing import Any

import numpy as np
import torch

from lmgnn.data.molecules import import_ogb
from lmgnn.io.sharded import Array

METRICS = {"acc": "accuracy", "rocauc": "roc_auc", "ap": "average_precision"}


def of_nodes(name: str, outputs: Array, labels: Array) -> tuple[str, float]:
    if labels.ndim == 1:
        outputs, labels = outputs.argmax(axis=1)[:, None], labels[:, None]
    return _evaluate(_evaluator("nodeproppred", name), y_pred=outputs, y_true=labels.astype(np.int64))


def of_molecules(name: str, outputs: Array, labels: Array) -> tuple[str, float]:
    if labels.ndim == 1:  # two classes
        outputs, labels = np.diff(outputs.astype(np.float64)), labels[:, None]
    truth = labels if labels.dtype.kind == "f" else np.where(labels < 0, np.nan, labels)
    return _evaluate(_evaluator("graphproppred", name), y_pred=outputs, y_true=truth)


def of_links(name: str, outputs: Array, labels: Array) -> tuple[str, float]:
    evaluator = _evaluator("linkproppred", name)
    positives, negatives = torch.from_numpy(outputs[labels > 0]), torch.from_numpy(outputs[labels == 0])
    if evaluator.eval_metric == "mrr":
        negatives = negatives.view(len(positives), -1)
    return _evaluate(evaluator, y_pred_pos=positives, y_pred_neg=negatives)


def _evaluator(package: str, name: str) -> Any:
    return import_ogb(package).Evaluator(name)


def _evaluate(evaluator: Any, **inputs: object) -> tuple[str, float]:
    metric, scores = evaluator.eval_metric, evaluator.eval(inputs)
    return METRICS.get(metric, metric), float(
        scores["mrr_list"].mean() if metric == "mrr" else scores[metric]
    )
