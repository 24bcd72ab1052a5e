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
    if metric == "roc_auc" and not multilabel:
        logits = torch.tensor(logits).double().log_softmax(1).numpy()
    logits = np.pad(logits, [(0, 0), (0, classes - logits.shape[1])], constant_values=NEVER)
    predicted = logits > 0 if multilabel else logits.argmax(axis=1)
    if metric == "accuracy":  # with several labels, all must be right
        return float((predicted == labels).reshape(len(labels), -1).all(axis=1).mean())

    if metric == "roc_auc":
        return _roc_auc(logits, labels)

    from sklearn.metrics import f1_score  # a second to import

    average = "binary" if classes == 1 else metric.removesuffix("_f1")  # it takes one column for two classes
    return float(f1_score(labels, predicted, average=average, zero_division=0))


def _roc_auc(scores: Array, labels: Array) -> float | None:
    """By the Mann-Whitney statistic, for all labels at once: a call per label would slow every epoch."""
    from scipy.stats import rankdata

    kept = np.flatnonzero(_rankable(truth := _indicators(labels)))
    truth, ranks = truth[:, kept], rankdata(scores[:, kept].astype(np.float64), axis=0)
    positives = truth.sum(axis=0)
    wins = (ranks * truth).sum(axis=0) - positives * (positives + 1) / 2
    return float(np.mean(wins / (positives * (len(truth) - positives)))) if len(kept) else None


def _indicators(labels: Array) -> Array:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(labels.max() + 1)


def _rankable(truth: Array) -> Array:
    """The labels that have both a positive and a negative node. The others are skipped, as OGB does."""
    return np.isin(truth.sum(axis=0), [0, len(truth)], invert=True)
