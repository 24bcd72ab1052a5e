"""Scores from logits. Higher is better in all of them."""

import numpy as np
import torch

from lmgnn.config import Metric
from lmgnn.data.dataset import Labelled
from lmgnn.errors import UserError
from lmgnn.store import Array

NEVER = -1e4  # the logit of a class that did not occur in training


def choose_metric(asked: Metric | None, valid: Labelled) -> Metric:
    metric = asked or ("roc_auc" if valid.labels.ndim == 2 else "accuracy")
    if metric == "roc_auc" and not _rankable(_indicators(valid.labels)).any():
        raise UserError("ROC-AUC needs validation nodes with and without some label. Set metric=micro_f1.")
    return metric


def score(metric: Metric, logits: Array, labels: Array) -> float | None:
    """The score of [nodes, classes] logits, or None where it is undefined, as on no nodes."""
    if len(labels) == 0:
        return None
    multilabel = labels.ndim == 2
    classes = labels.shape[1] if multilabel else max(labels.max() + 1, logits.shape[1])
    logits = np.pad(logits, [(0, 0), (0, classes - logits.shape[1])], constant_values=NEVER)
    predicted = logits > 0 if multilabel else logits.argmax(axis=1)
    if metric == "accuracy":  # with several labels, all must be right
        return float((predicted == labels).reshape(len(labels), -1).all(axis=1).mean())

    from sklearn.metrics import f1_score, roc_auc_score  # a second to import

    if metric != "roc_auc":
        return float(f1_score(labels, predicted, average=metric.removesuffix("_f1"), zero_division=0))
    truth = _indicators(labels)
    ranks = logits if multilabel else torch.tensor(logits).double().log_softmax(dim=1).numpy()
    areas = [roc_auc_score(truth[:, label], ranks[:, label]) for label in np.flatnonzero(_rankable(truth))]
    return float(np.mean(areas)) if areas else None


def _indicators(labels: Array) -> Array:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(labels.max() + 1)


def _rankable(truth: Array) -> Array:
    """The labels that have both a positive and a negative node. The others are skipped, as OGB does."""
    return np.isin(truth.sum(axis=0), [0, len(truth)], invert=True)
